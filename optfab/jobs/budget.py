"""The widest limits that still give a wanted yield."""

import math
from collections.abc import Sequence
from pathlib import Path

from optfab import files, limits
from optfab.design import Design, choose_device, load
from optfab.error_kinds import MAIN_ERRORS, kind_of
from optfab.errors import DISTRIBUTIONS
from optfab.files import REPORTS
from optfab.jobs.tolerance import Report
from optfab.problems import UserError, unknown
from optfab.progress import Progress, silent
from optfab.records import to_json
from optfab.reporting import budget as report
from optfab.reporting.render import write_report
from optfab.spec import Overrides
from optfab.tolerancing import analysis
from optfab.tolerancing.budget import Search, confirmed, equal_shares, levels_needed, widest_scale
from optfab.tolerancing.rig import set_up
from optfab.tolerancing.rules import parse_rule
from optfab.tolerancing.sweep import sweeping


def budget(
    design: str | Path | Design | None = None,
    *,
    errors: Sequence[str] = (),
    wanted_yield: float = analysis.WANTED_YIELD,
    trials: int | None = None,
    distribution: str = "normal",
    pass_rule: str | None = None,
    fid: bool = True,
    stack: str | None = None,
    inputs: int | None = None,
    compensate: Sequence[str] = (),
    retrain_steps: int = 100,
    scheduler: str | None = None,
    resume: bool = True,
    out: Path | str | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> Report:
    """Give each of `errors` an equal share of the loss, scale them together, and confirm the result on fresh trials.

    With no errors named they are shift, spacing, tilt and phase noise. The search and its check each take `trials`
    builds: by default, enough to expect ten failures.
    """
    keys = list(dict.fromkeys(kind_of(name).key for name in errors or MAIN_ERRORS))
    if not 0 < wanted_yield < 1:
        raise UserError(f"--yield is a share above 0 and below 1, such as 0.9, not {wanted_yield:g}.")
    if distribution not in DISTRIBUTIONS:
        raise unknown("distribution", distribution, DISTRIBUTIONS)
    trials = max(100, round(10 / (1 - wanted_yield))) if trials is None else trials
    if not 1 <= trials <= limits.TRIALS:
        raise UserError(
            f"A budget takes from 1 to {limits.TRIALS:,} trials, not {trials:,}. Change --trials or --yield."
        )
    loaded = load(design, overrides).to(choose_device(device))
    place = files.target(REPORTS / f"{files.safe_name(loaded.name)}-budget", out, force, folder=True)
    rig = set_up(loaded, keys, stack=stack, inputs=inputs, compensators=compensate, retrain_steps=retrain_steps)
    rule = parse_rule(pass_rule, rig.nominal)

    with sweeping(rig, place.path.parent, scheduler, progress, resume) as sweep:
        search = Search(sweep, rule, seed, distribution)
        shares = equal_shares(search, keys)
        # Aim one standard error high, so that luck in the search seldom leaves the limits too wide.
        aim = min(wanted_yield + math.sqrt(wanted_yield * (1 - wanted_yield) / trials), 1)
        scale, curve = widest_scale(search, shares, aim, trials)
        found, scores, checks = confirmed(search, shares, scale, wanted_yield, trials)
        summary = analysis.basis(rig, rule, keys, fid) | analysis.quoted(rig, found) | checks
        summary |= {"wanted_yield": wanted_yield, "distribution": distribution, "seed": seed}
        summary |= {"yield_curve": [[step / checks["scale"], share] for step, share in curve if checks["scale"]]}
        summary |= levels_needed(rig, pass_rule)
        summary["verdict"] = report.verdict(summary)

        def write(folder: Path) -> None:
            scores.assign(passed=rule.passes(scores).astype(int)).to_csv(folder / "trials.csv", index_label="trial")
            write_report(report.document(rig, rule, scores, summary), folder)
            (folder / "summary.json").write_text(to_json(summary), "utf-8")

        path = place.publish(write)
    return Report(path, {"path": path, **summary})
