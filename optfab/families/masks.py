"""Masks without a task, such as a hologram: the source goes in, and the whole frame is the picture."""

from collections.abc import Sequence

from torch import Tensor

from optfab.design import Design
from optfab.families import readout, sources
from optfab.families.base import Family, Observation, Probe, Purpose, Stage
from optfab.optics.modes import Inputs
from optfab.problems import UserError


def _probe(design: Design, stack: str, purpose: Purpose, count: int | None, seed: int) -> Probe:
    """The source is fixed, so every purpose gets the same inputs."""
    if design.spec.source.kind == "array":
        raise UserError(
            "Only an optical GAN learns an array's amplitudes. Set source.kind to plane, gaussian or beams."
        )
    single = design.spec.source.kind in ("plane", "gaussian")
    light = sources.fixed(design, 1 if single else count)

    def inputs(build: Design) -> Inputs:
        return sources.shine(build, *light)

    def observe(builds: Sequence[Design], whole: bool) -> list[Observation]:
        return readout.photograph(builds, stack, inputs(builds[0]), design.spec.optics.pixels, whole)

    def first(build: Design) -> Tensor:
        lit = inputs(build)
        return lit.fields(lit.weights[:1])[0]

    return Probe(len(light[0]), observe, first)


def _stages(design: Design) -> list[Stage]:
    raise UserError("The family 'masks' has no task to train for. Bring masks in with `optfab import`.")


FAMILY = Family(_probe, _stages)
