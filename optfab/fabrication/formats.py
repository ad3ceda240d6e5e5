"""The table of export formats, and the contract that each meets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optfab.design import Design
from optfab.fabrication import layout
from optfab.fabrication.manifest import Manifest
from optfab.levels import LevelMaps


@dataclass(frozen=True)
class Format:
    """One way to write plates to files.

    `write(design, maps, folder)` writes the stacks in `maps`, which may be only some of the design's, and returns
    its entries for the top level of the manifest, as plain JSON values. The same input gives the same bytes.
    `read(folder, manifest)` gets the same maps back from the files and the manifest alone, or raises `UserError`.
    `notes(manifest)` gives the names and values that the process sheet shows under `title`.
    """

    title: str
    write: Callable[[Design, LevelMaps, Path], Mapping[str, Any]]
    read: Callable[[Path, Manifest], LevelMaps]
    notes: Callable[[Manifest], Mapping[str, str]]


FORMATS: dict[str, Format] = {
    "gds": Format("GDSII layout", layout.write_gds, layout.read_gds, layout.gds_notes),
    "oas": Format("OASIS layout", layout.write_oas, layout.read_oas, layout.oas_notes),
}
"""Each format by its flag: `--gds` is "gds"."""
