"""The widest limits at which a wanted share of builds passes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from optfab import evaluation
from optfab.error_kinds import KINDS
from optfab.errors import Build, draw
from optfab.levels import quantize
from optfab.problems import UserError
from optfab.spec import amend
from optfab.spec.magnitudes import Limits, ceiling
from optfab.tolerancing.rig import Rig
from optfab.tolerancing.rules import Rule, parse_rule
from optfab.tolerancing.studies import yield_of
from optfab.tolerancing.sweep import Sweep

WIDER = 1.5  # the limits are also tried this many times wider, to show that they can't be
_SHARING, _SCALING, _CONFIRMING = 1, 2, 3  # each step of the search draws builds of its own
_PILOT = 8  # trials that an error's mean loss is taken from
_ROOM = 0.8  # the mean loss that the search starts at: a little too wide, as narrowing reruns only the failures
_HEADROOM = 0.6  # limits stay within this share of where an error's model ends
_FIRST_GUESS = {"offset": 0.01, "distance": 0.05, "angle": 0.03, "phase": 0.002, "wavelength": 0.01}


@dataclass(frozen=True)
class Search:
    sweep: Sweep
    rule: Rule
    seed: int
    distribution: str

    def builds(self, limits: Limits, stream: int, trials: Sequence[int]) -> Iterator[Build]:
        spec = self.sweep.rig.built.spec
        return (draw(spec, limits, (self.seed, trial, stream), self.distribution) for trial in trials)

    def run(self, task: str, limits: Limits, stream: int, trials: Sequence[int]) -> pd.DataFrame:
        return self.sweep.run(task, self.builds(limits, stream, trials), len(trials))

    def widest_allowed(self, error: str) -> float:
        rig = self.sweep.rig
        most = ceiling(rig.built.spec, rig.stacks[0], KINDS[error])
        return _HEADROOM * most if math.isfinite(most) else 0.0

    def limits(self, sizes: dict[str, float], scale: float = 1) -> Limits:
        """The same magnitude on every plate and axis."""
        plates = self.sweep.rig.built.spec.stacks[self.sweep.rig.stacks[0]].plates
        shapes = {error: (plates if KINDS[error].per_plate else 1, len(KINDS[error].axes)) for error in sizes}
        return {e: np.full(shapes[e], min(size * scale, self.widest_allowed(e))) for e, size in sizes.items()}


def equal_shares(search: Search, errors: Sequence[str]) -> dict[str, float]:
    """For each error, the limit at which it alone costs an equal share of the loss that the rule allows."""
    if not search.rule.passes(pd.DataFrame([search.sweep.rig.nominal]))[0]:
        raise UserError(f"The error-free build already fails {search.rule}. Ease --pass.")
    goal, sizes = _ROOM / len(errors), {}
    for error in errors:
        most = search.widest_allowed(error)
        size = most * _FIRST_GUESS.get(KINDS[error].quantity, 0.03)
        for _ in range(7):
            scores = search.run(f"sharing: {KINDS[error].name}", search.limits({error: size}), _SHARING, range(_PILOT))
            # Near a trained optimum, the loss grows with the square of the error.
            factor = float(np.clip(math.sqrt(goal / max(search.rule.loss(scores).mean(), 1e-9)), 0.2, 5))
            size = min(size * factor, most)
            if abs(factor - 1) < 0.12 or size == most:
                break
        sizes[error] = size
    return sizes


def widest_scale(
    search: Search, sizes: dict[str, float], wanted: float, trials: int
) -> tuple[float, list[list[float]]]:
    """The largest factor on `sizes` at which `wanted` of the builds pass, and the [factor, yield] pairs on the way.

    The same builds are scaled up and down. One that passes is taken to pass at any smaller scale, and one that
    fails to fail at any larger, so that each step reruns only those in doubt.
    """
    passes_at, fails_at = np.zeros(trials), np.full(trials, math.inf)
    low, high, scale, curve = 0.0, math.inf, 1.0, []
    largest = max((search.widest_allowed(error) / size for error, size in sizes.items() if size), default=1)
    while high > 1.03 * low and low < largest and high > 1e-4:
        if len(doubtful := np.flatnonzero((passes_at < scale) & (scale < fails_at))):
            good = search.rule.passes(search.run("scaling", search.limits(sizes, scale), _SCALING, doubtful.tolist()))
            passes_at[doubtful[good]], fails_at[doubtful[~good]] = scale, scale
        curve.append([scale, share := float((passes_at >= scale).mean())])
        low, high = (scale, high) if share >= wanted else (low, scale)
        scale = min(low * 1.4, largest) if high == math.inf else math.sqrt(low * high) or high * 0.7
    return low, sorted(curve)


def confirmed(
    search: Search, sizes: dict[str, float], scale: float, wanted: float, trials: int
) -> tuple[Limits, pd.DataFrame, dict[str, Any]]:
    """Rounded limits that reach the wanted yield on fresh builds, those builds' draws and scores, and the figures.

    Limits that fall short are narrowed by a tenth, and tried on other builds again.
    """
    for attempt in range(4):
        narrowed = scale * 0.9**attempt
        rounded = {error: round_down(float(size.max())) for error, size in search.limits(sizes, narrowed).items()}
        limits, stream = search.limits(rounded), _CONFIRMING + attempt
        scores = search.run("confirming", limits, stream, range(trials))
        if (passed := search.rule.passes(scores)).mean() >= wanted:
            break
    wider = search.run("trying wider", search.limits(rounded, WIDER), stream, range(math.ceil(trials / 4)))
    capped = [error for error, size in sizes.items() if size * narrowed >= search.widest_allowed(error)]
    figures = yield_of(passed) | {"wider": yield_of(search.rule.passes(wider)), "scale": narrowed}
    draws = pd.DataFrame(build.columns() for build in search.builds(limits, stream, range(trials)))
    return limits, draws.join(scores).rename(lambda number: number + 1), figures | {"at_model_limit": capped}


def round_down(size: float) -> float:
    """To two digits, as a technician would quote it."""
    if size <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(size)) - 1)
    return float(f"{math.floor(size / unit + 1e-9) * unit:.2g}")


def levels_needed(rig: Rig, rule: str | None) -> dict[str, Any]:
    """Scores against the continuous design at 2, 4, ... 256 levels, and the fewest from which on they pass."""
    reference = evaluation.observe(rig.ideal, rig.probe)
    smooth = replace(rig, reference=reference, with_fid=False)
    test = parse_rule(rule, evaluation.trial_scores(reference, reference))
    rows, needed = [], None
    for count in (2**power for power in range(1, 9)):
        scores = smooth.scores(quantize(replace(rig.ideal, spec=amend(rig.ideal.spec, {"process.levels": count}))))
        good = bool(test.passes(pd.DataFrame([scores]))[0])
        needed = (needed or count) if good else None
        rows.append({"levels": count, "passes": good, **scores})
    return {"levels_needed": needed, "by_levels": rows}
