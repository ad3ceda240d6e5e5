"""The classifier: an image goes in as amplitude, and the brightest detector names its class."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from optfab import data
from optfab.design import Design
from optfab.families import readout
from optfab.families.base import Family, Objective, Observation, Probe, Purpose, Stage, Step, images, pick
from optfab.optics.modes import Inputs
from optfab.problems import UserError
from optfab.spec import Spec

_TUNING = 500


def _weights(spec: Spec, pixels: Tensor) -> Tensor:
    """Images [n, h, w] as weights of their own pixels, scaled so that each enlarged image has unit power."""
    rows, columns = pixels.shape[1:]
    down = data.resize(torch.eye(rows), (spec.data.size[0], rows))
    across = data.resize(torch.eye(columns), (columns, spec.data.size[1]))
    values = pixels.float()
    power = (values * (down.T @ down @ values @ (across @ across.T))).sum((1, 2), keepdim=True)
    return values / power.clamp_min(1e-20).sqrt()


def _inputs(design: Design, weights: Tensor) -> Inputs:
    spec = design.spec

    def fields(flat: Tensor) -> Tensor:
        enlarged = data.resize(flat.unflatten(1, weights.shape[1:]), spec.data.size)
        return design.on_grid(data.place(enlarged, spec.optics.pixels))

    return Inputs(weights.flatten(1).to(design.device), fields)


def _corners(spec: Spec, classes: int) -> readout.Corners:
    pixels = spec.optics.pixels
    corners = spec.detectors.corners or readout.ring(pixels, spec.detectors.size, classes, 0.2 * min(pixels))
    if len(corners) != classes or classes < 2:
        raise UserError(
            f"The data has {classes} classes and there are {len(corners)} detectors. A classifier needs two or more, "
            "and one detector for each: change detectors.corners or data.classes."
        )
    return corners


def _observe(
    corners: readout.Corners, weights: Tensor, labels: Tensor, design: Design, whole: bool = False
) -> Observation:
    return readout.sort(design, "main", _inputs(design, weights), corners, labels.to(design.device))


def _probe(design: Design, stack: str, purpose: Purpose, count: int | None, seed: int) -> Probe:
    found = images(design.spec, "train" if purpose == "tune" else "test")
    chosen = torch.arange(len(found.labels))[:count]
    if purpose != "score":
        chosen = pick(
            np.random.default_rng(seed), len(found.labels), count or min(_TUNING, len(found.labels))
        )
    weights = _weights(design.spec, found.pixels[chosen])
    observe = partial(_observe, _corners(design.spec, len(found.classes)), weights, found.labels[chosen])

    def first(build: Design) -> Tensor:
        inputs = _inputs(build, weights[:1])
        return inputs.fields(inputs.weights)[0]

    return Probe(len(chosen), observe, first, found.classes)


def _stages(design: Design) -> list[Stage]:
    spec, training, train = design.spec, design.spec.training, images(design.spec, "train")
    corners = _corners(spec, len(train.classes))

    def loss(build: Design, step: Step) -> tuple[Tensor, dict[str, float]]:
        chosen = pick(step.random, len(train.labels), training.batch)
        seen = _observe(corners, _weights(spec, train.pixels[chosen]), train.labels[chosen], build)
        assert seen.signals is not None and seen.labels is not None
        shares = seen.signals / (seen.signals.sum(1, keepdim=True) + 1e-12)
        error = cross_entropy(shares / training.temperature, seen.labels)
        right = (shares.argmax(1) == seen.labels).float().mean()
        log = {"loss": error.item(), "accuracy": right.item(), "efficiency": seen.efficiency.mean().item()}
        return error - training.light * (seen.efficiency + 1e-12).log().mean(), log

    return [
        Stage(
            "warm start",
            training.warm_steps,
            [Objective(("main",), loss, training.warm_rate, decay=True)],
            warm=True,
        ),
        Stage("training", training.steps, [Objective(("main",), loss, training.rate, decay=True)]),
    ]


FAMILY = Family(_probe, _stages)
