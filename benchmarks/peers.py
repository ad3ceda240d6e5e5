"""One gap in each library, in its fastest setting that is right, and the chunk of fields that suits it."""

import contextlib
import math
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import svetlanna
import torch
import torchoptics
from scipy.fft import next_fast_len
from torch import Tensor
from torch.fft import fft2, fftfreq, fftshift, ifft2

with tempfile.TemporaryDirectory() as _away, contextlib.chdir(_away):  # it opens a log where it is imported
    import odak.learn.wave

PLAIN = "plain PyTorch"

Carry = Callable[[Tensor], Tensor]
"""Takes fields [n, y, x] across one gap."""


@dataclass(frozen=True)
class Gap:
    """Metres. `offset` is the (x, y) of the receiving plane's centre, less the sending plane's."""

    shape: tuple[int, int]
    wavelength: float
    pitch: float
    distance: float
    offset: tuple[float, float] = (0.0, 0.0)


def _transfer(gap: Gap, device: torch.device) -> Tensor:
    """The spectrum of the Rayleigh-Sommerfeld kernel, sampled on a 2N grid."""
    y, x = (
        fftfreq(2 * size, 1 / (2 * size), dtype=torch.float64, device=device) * gap.pitch + offset
        for size, offset in zip(gap.shape, gap.offset[::-1], strict=True)
    )
    k, r = math.tau / gap.wavelength, (y[:, None] ** 2 + x**2 + gap.distance**2).sqrt()
    kernel = torch.polar(gap.pitch**2 * gap.distance / (math.tau * r**2), k * r) * (1 / r - 1j * k)
    return fft2(kernel.to(torch.complex64))


def _plain(gap: Gap, device: torch.device) -> Carry:
    """The kernel carries the inverse transform's scale, which saves a pass."""
    transfer, (rows, columns) = _transfer(gap, device) / (4 * math.prod(gap.shape)), gap.shape
    return lambda fields: ifft2(fft2(fields, s=transfer.shape) * transfer, norm="forward")[:, :rows, :columns]


def _torchoptics(gap: Gap, device: torch.device) -> Carry:
    """Direct integration in float32. Its first axis is our y."""
    torchoptics.set_default_dtype(torch.float32)

    def carry(fields: Tensor) -> Tensor:
        field = torchoptics.Field(fields, gap.wavelength, spacing=gap.pitch).to(device)
        return field.propagate(gap.shape, gap.distance, gap.pitch, gap.offset[::-1], propagation_method="DIM").data

    return carry


def _svetlanna(gap: Gap, device: torch.device) -> Carry:
    """RSC on a grid that we pad to an odd size: only then does its kernel lie on the field's own samples.

    It has no offsets, so the window moves within the padding, by whole pixels.
    """
    (rows, columns), (right, down) = gap.shape, (round(offset / gap.pitch) for offset in gap.offset)
    tall, wide = _odd_fast_length(2 * (rows + abs(down)) - 1), _odd_fast_length(2 * (columns + abs(right)) - 1)
    grid = svetlanna.SimulationParameters(
        x=torch.arange(wide) * gap.pitch, y=torch.arange(tall) * gap.pitch, wavelength=gap.wavelength
    )
    with warnings.catch_warnings(action="ignore"):  # of aliasing in the padding, which is cropped
        space = svetlanna.elements.FreeSpace(grid, gap.distance, "RSC").to(device)
    top, left = max(-down, 0), max(-right, 0)

    def carry(fields: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(fields, (left, wide - columns - left, top, tall - rows - top))
        arrived = space(svetlanna.Wavefront(padded)).as_subclass(Tensor)
        window = arrived[:, top + down : top + down + rows, left + right : left + right + columns]
        return window.roll(len(fields) // 2, 0)  # its ifftshift also rolls the batch

    return carry


def _odd_fast_length(least: int) -> int:
    length = next_fast_len(least)
    return length if length % 2 else _odd_fast_length(length + 1)


def _odak(gap: Gap, device: torch.device) -> Carry:
    """Its own kernels are paraxial, or NaN at these pitches, so it is given the plain script's, cached."""
    kernel, k = fftshift(_transfer(gap, device)), math.tau / gap.wavelength
    kernel /= ifft2(torch.ones_like(kernel))[0, 0]  # 1, but on several threads MKL scales a 2048×2048 one twice
    return lambda fields: odak.learn.wave.propagate_beam(
        fields, k, gap.distance, gap.pitch, gap.wavelength, propagation_type="custom", kernel=kernel
    )


LIBRARIES = {"TorchOptics": _torchoptics, "SVETlANNa": _svetlanna, "Odak": _odak, PLAIN: _plain}
_REBUILD_KERNELS = ("TorchOptics", "SVETlANNa")
_LARGEST_TUNED = 2**19  # samples a plane


class Network:
    """A library's gaps, with thin plates between them."""

    def __init__(self, library: str, gaps: Sequence[Gap], device: torch.device) -> None:
        made = {gap: LIBRARIES[library](gap, device) for gap in set(gaps)}
        self._gaps = [made[gap] for gap in gaps]

    def __call__(self, fields: Tensor, masks: Sequence[Tensor]) -> Tensor:
        fields = self._gaps[0](fields)
        for mask, gap in zip(masks, self._gaps[1:], strict=True):
            fields = gap(fields * mask)
        return fields

    def descend(self, fields: Tensor, phases: Tensor, chunk: int, back: Callable[[Tensor, slice], None]) -> None:
        """Add to `phases.grad`, with `back(output, part)` starting each chunk's backward pass."""
        whole = masks_of(phases)
        masks = [mask.detach().requires_grad_() for mask in whole]
        for part in parts(len(fields), chunk):
            back(self(fields[part], masks), part)
        whole.backward(torch.stack([mask.grad for mask in masks if mask.grad is not None]))


def masks_of(phases: Tensor) -> Tensor:
    return torch.complex(phases.cos(), phases.sin())


def parts(count: int, chunk: int) -> list[slice]:
    return [slice(start, start + chunk) for start in range(0, count, chunk)]


def best_chunk(library: str, gaps: Sequence[Gap], count: int, backward: bool, device: torch.device) -> int:
    """The number of fields, of at most `count`, that the library takes at once in the least time a field.

    A large field fills the caches alone, so there a chunk serves only to share a kernel that is built on every call.
    """
    if math.prod(gaps[0].shape) > _LARGEST_TUNED and device.type == "cpu":
        return count if library in _REBUILD_KERNELS else 1
    network = Network(library, gaps, device)
    masks = [torch.ones(gap.shape, dtype=torch.complex64, device=device, requires_grad=backward) for gap in gaps[1:]]

    def each(chunk: int) -> float:
        fields = torch.randn(chunk, *gaps[0].shape, dtype=torch.complex64, device=device)
        start = time.perf_counter()
        output = network(fields, masks)
        if backward:
            output.backward(fields)
        (output if masks[0].grad is None else masks[0].grad).flatten()[0].item()  # waits for a GPU
        return (time.perf_counter() - start) / chunk

    chunk, costs = 1, dict[int, float]()
    while chunk <= count:
        costs[chunk] = min(each(chunk), each(chunk))
        if costs[chunk] > 1.15 * min(costs.values()):
            break
        chunk *= 2
    return min(costs, key=costs.__getitem__)
