"""Clocks, child processes and Markdown, for both scripts. Imports no torch, so that it weighs on no child."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass
class Clock:
    """Adds up the blocks `with clock(scale):`, each times its scale. `wait` lets a device finish its work."""

    wait: Callable[[], None]
    seconds: float = 0.0

    @contextmanager
    def __call__(self, scale: float = 1.0) -> Iterator[None]:
        self.wait()
        start = time.perf_counter()
        yield
        self.wait()
        self.seconds += scale * (time.perf_counter() - start)


def in_child(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` in a fork, which has this process's imports and a peak memory of its own.

    Threads don't survive a fork, so the caller must never compute with torch itself.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def machine(packages: Sequence[str]) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}, Python {platform.python_version()}, {versions}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)) + "\n"
