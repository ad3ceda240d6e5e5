"""Run a study, and gather what its report shows."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from optfab import evaluation
from optfab.error_kinds import KINDS
from optfab.spec.magnitudes import Limits, spell
from optfab.tolerancing.budget import Search, equal_shares, round_down, widest_scale
from optfab.tolerancing.rig import Rig
from optfab.tolerancing.rules import Rule
from optfab.tolerancing.studies import Study, statistics
from optfab.tolerancing.sweep import Sweep

WANTED_YIELD = 0.9
_SURVIVAL_TRIALS = 40


@dataclass(frozen=True)
class Findings:
    """`scores` has a row for each trial, in the study's order. `summary` is what summary.json holds."""

    rig: Rig
    study: Study
    rule: Rule
    scores: pd.DataFrame
    summary: dict[str, Any]


def basis(rig: Rig, rule: Rule, errors: list[str], fid: bool) -> dict[str, Any]:
    """What every study states: the design's own quality, the rule, and the errors left out."""
    spec = rig.built.spec
    return {
        "design": rig.built.name,
        "stacks": rig.stacks,
        "levels": spec.staircase.count,
        "oversample": spec.optics.oversample,
        "pass": str(rule),
        "compensators": rig.tuning.names if rig.tuning else (),
        "errors_left_out": [kind.name for key, kind in KINDS.items() if key not in errors],
        "nominal": evaluation.evaluate(rig.built, rig.ideal, rig.probe, fid=fid),
    }


def summarise(sweep: Sweep, study: Study, rule: Rule, scores: pd.DataFrame, fid: bool) -> list[dict[str, Any]]:
    """One record for each row. The slow scores are those of its median trial. Trials count from 1."""
    rig, records = sweep.rig, []
    for number, row in enumerate(study.rows):
        found = statistics(scores[number * study.trials :][: study.trials], rule)
        record = {**study.label(row), "fid": None, "ssim_paper": None, **found}
        if rig.with_fid:
            record |= scores.loc[found["median_trial"], ["fid", "ssim_paper"]].to_dict()
        elif evaluation.has_realism(rig.built, rig.probe):
            median = rig.assemble(study.build(row, found["median_trial"] % study.trials))
            record |= evaluation.realism(median, rig.probe, fid=fid)
            sweep.progress("scoring median trials", number + 1, len(study.rows))
        records.append(record | {key: found[key] + 1 for key in ("median_trial", "worst_trial")})
    return records


def survivable(search: Search, failing: Limits) -> dict[str, Any]:
    """Roughly the widest limits, in the proportions of the `failing` ones, that the wanted share of builds passes."""
    rig = search.sweep.rig
    if not search.rule.passes(pd.DataFrame([rig.nominal]))[0]:
        return {}
    sizes = {error: float(values.max()) for error, values in failing.items() if values.any()}
    if len(sizes) == 1:
        sizes = equal_shares(search, list(sizes))
    scale, _ = widest_scale(search, sizes, WANTED_YIELD, _SURVIVAL_TRIALS)
    found = {error: round_down(size * scale) for error, size in sizes.items()}
    return {"trials": _SURVIVAL_TRIALS, **quoted(rig, search.limits(found))}


def quoted(rig: Rig, limits: Limits) -> dict[str, Any]:
    """Limits in SI units and in words."""
    return {
        "limits": {error: float(sizes.max()) for error, sizes in limits.items()},
        "words": {error: spell(rig.built.spec, rig.stacks[0], error, sizes) for error, sizes in limits.items()},
    }
