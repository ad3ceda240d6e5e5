"""Phases to the levels of a staircase, and back."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optfab.design import Design
from optfab.spec.process import Staircase

LevelMaps = Mapping[str, NDArray[np.int32]]
"""For each stack, levels [plates, y, x], with row 0 on top as seen from the source."""

_OFFSETS = 64  # global phase offsets tried within one step


def nearest_levels(phases: Tensor, staircase: Staircase) -> Tensor:
    """The nearest level to each of `phases` [plates, y, x], on the circle, as int32.

    Each plate first gets the global offset, of at most half a step, that leaves the least squared rounding error.
    Phases that sit on levels keep those levels.
    """
    period = math.tau / staircase.phase
    steps = (phases.detach().double() / staircase.phase).remainder(period)
    bins = (steps * _OFFSETS).round().long().remainder(_OFFSETS).flatten(1)
    histogram = torch.stack([torch.bincount(plate, minlength=_OFFSETS) for plate in bins]).double()
    grid = torch.arange(_OFFSETS, dtype=torch.float64, device=phases.device) / _OFFSETS
    apart = grid[:, None] - grid
    best = grid[(histogram @ (apart - apart.round()).square()).argmin(1)]
    steps = (steps - (best - best.round())[:, None, None]).remainder(period)
    top = staircase.count - 1
    return torch.where(steps > (top + period) / 2, 0, steps.round().clamp(max=top)).int()


def quantize(design: Design) -> Design:
    """The design as built: wrapped and quantized. Gradients pass straight through."""
    if design.built:
        return design
    staircase = design.spec.staircase
    phases = {
        name: nearest_levels(ideal, staircase).to(ideal.dtype) * staircase.phase + (ideal - ideal.detach())
        for name, ideal in design.phases.items()
    }
    return replace(design, phases=phases, built=True)


def level_maps(design: Design) -> dict[str, NDArray[np.int32]]:
    """The levels of every stack."""
    staircase = design.spec.staircase
    return {name: nearest_levels(phases, staircase).cpu().numpy() for name, phases in design.phases.items()}


def with_levels(design: Design, maps: LevelMaps) -> Design:
    """The design as built from these levels, such as those read back from an export."""
    step = design.spec.staircase.phase
    phases = {
        name: torch.from_numpy(levels).to(design.device).float() * step for name, levels in maps.items()
    }
    built = quantize(design)
    return replace(built, phases={**built.phases, **phases})
