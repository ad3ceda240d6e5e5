"""Measure the speckle GAN's comparisons, and print them as Markdown tables.

Every variant is trained from scratch on one schedule, and scored as built on its held-out positions.
"""

from pathlib import Path

import click
import numpy as np

import optfab
from optfab import errors, evaluation, spec
from optfab.families import FAMILIES
from optfab.levels import quantize
from optfab.spec.magnitudes import spec_limits
from optfab.training import loop

REFERENCE = Path(__file__).parent.parent / "designs/reference/speckle-cascaded.npz"
SCHEDULES = {"short": ["training.warm_steps=300", "training.steps=25"], "full": []}
FID_PICTURES = 100
VARIANTS = {
    "cascaded": [],
    "random assignment": ["speckle.assignment=random"],
    "parallel": ["speckle.architecture=parallel"],
    "cascaded, digital readout": ["speckle.readout=digital"],
    "parallel, digital readout": ["speckle.architecture=parallel", "speckle.readout=digital"],
    "1 unit": ["speckle.units=1"],
    "2 units": ["speckle.units=2"],
    "3 units": ["speckle.units=3"],
    "Fashion-MNIST": ["data.name=fashion-mnist"],
    "Fashion-MNIST, digital readout": ["data.name=fashion-mnist", "speckle.readout=digital"],
}
ERRORS = {"shift": "0.5px", "spacing": "3%", "depth": "10%", "phase_noise": "0.3"}
BUILDS, BUILD_INPUTS = 2, 40
FAULTS = ["shift=0.3px", "spacing=3%", "depth=10%", "pointing=0.1mrad"]
ADAPTATION = {"short": {"positions": 1000, "steps": 300}, "full": {}}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def shown(fid: float | None) -> str:
    return "–" if fid is None else f"{fid:.0f}"


def fid_of(built: optfab.Design) -> str:
    return shown(evaluation.realism(built, evaluation.fixed_inputs(built, FID_PICTURES))["fid"])


def train(overrides: list[str]) -> optfab.Design:
    """The design as built, without the files and the report that `optfab.train` would add."""
    flat = loop.untrained(spec.read("speckle-cascaded", overrides))
    stages = FAMILIES[flat.spec.family].stages(flat)
    return quantize(loop.run(flat, stages, loop.State.starting_at(flat), loop.as_specified(flat.spec)))


def variants(schedule: str) -> dict[str, optfab.Design]:
    columns = "PCC", f"FID of {FID_PICTURES}", "optical weights", "digital weights", "PCC without optics"
    header(f"Variants, on the {schedule} schedule", "variant", *columns)
    designs = {}
    for name, overrides in VARIANTS.items():
        built = designs[name] = train(SCHEDULES[schedule] + overrides)
        seen = evaluation.observe(built, evaluation.fixed_inputs(built))
        extras = FAMILIES[built.spec.family].extras(built)
        weights = (f"{extras[f'{kind}_weights']:,.0f}" for kind in ("optical", "digital"))
        pcc = evaluation.trial_scores(seen, seen)["pcc"]
        row(name, f"{pcc:.3f}", fid_of(built), *weights, f"{extras['pcc_without_optics']:.3f}")
    return designs


def fragility(designs: dict[str, optfab.Design]) -> None:
    """Every unit has the same errors, at exactly these sizes, with drawn signs."""
    title = f"Errors common to all units: means of {BUILDS} builds on {BUILD_INPUTS} positions"
    header(title, "error", "design", "PCC lost", "SSIM", f"FID of {FID_PICTURES}, first build")
    cases = {f"{key} {size}": {key: size} for key, size in ERRORS.items()} | {"all four": ERRORS}
    for label, sizes in cases.items():
        for name in ("cascaded", "parallel"):
            built = optfab.load(designs[name], {f"tolerances.{key}": size for key, size in sizes.items()})
            limits = {key: size for key, size in spec_limits(built.spec, "unit1").items() if key in sizes}
            builds = [
                errors.perturb(built, errors.draw(built.spec, limits, (0, number), "limits"))
                for number in range(BUILDS)
            ]
            probe = evaluation.fixed_inputs(built, BUILD_INPUTS)
            seen = [evaluation.observe(build, probe) for build in (built, *builds)]
            clean, *faulty = (evaluation.trial_scores(one, seen[0]) for one in seen)
            pcc, ssim = (np.mean([scores[key] for scores in faulty]) for key in ("pcc", "ssim"))
            fid = fid_of(builds[0]) if sizes is ERRORS else ""
            row(label, name, f"{clean['pcc'] - pcc:.3f}", f"{ssim:.3f}", fid)


def adaptation(schedule: str) -> None:
    summary = optfab.adapt(REFERENCE, faults=FAULTS, inputs=FID_PICTURES, **ADAPTATION[schedule]).summary
    title = f"Adapting the reference design to a bench with {', '.join(FAULTS)}"
    header(title, "bench", f"PCC of {FID_PICTURES}", f"FID of {FID_PICTURES}")
    for key in ("error_free", "before", "after"):
        row(key.replace("_", "-"), f"{summary[key]['pcc']:.3f}", shown(summary[key]["fid"]))


@click.command(help=__doc__)
@click.option("--schedule", type=click.Choice(list(SCHEDULES)), default="short", help="full is the preset's.")
def main(schedule: str) -> None:
    fragility(variants(schedule))
    adaptation(schedule)


if __name__ == "__main__":
    main()
