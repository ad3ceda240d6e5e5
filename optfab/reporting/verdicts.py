"""The phrases that tolerance, budget and comparison reports share."""

from collections.abc import Mapping, Sequence
from typing import Any

from optfab.error_kinds import KINDS
from optfab.reporting.document import Block, Section
from optfab.reporting.scores import caveats, footnotes, score_table, shown
from optfab.spec import Spec

Record = Mapping[str, Any]

DRAWS = {
    "normal": "normal, with the limit at 2σ and cut off there",
    "uniform": "uniform within the limit",
    "limits": "at the limit, with either sign",
}


def listed(parts: Sequence[str]) -> str:
    """a, b and c."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def within(words: Mapping[str, str]) -> str:
    """Limits as a technician would read them: `±775 nm (0.5% = 1 px) sideways and ±2 mrad in tilt`."""
    parts = []
    for error, text in words.items():
        kind, ways = KINDS[error], text.removeprefix("up to ").split(" = ")
        first = ways.pop(0 if kind.sigma else -1)
        others = f" ({' = '.join(ways)})" if ways else ""
        parts.append(
            f"{'up to ' * text.startswith('up to ')}{'σ ' if kind.sigma else '±'}{first}{others} {kind.phrase}"
        )
    return listed(parts)


def share(record: Record, suffix: str = "") -> str:
    """A yield, never without its interval: `92% (87–95%)`."""
    low, high = record[f"yield_interval{suffix}"]
    return f"{100 * record[f'yield{suffix}']:.3g}% ({100 * low:.3g}–{100 * high:.3g}%)"


def quality(nominal: Record) -> str:
    """The error-free build's worth, which a yield means nothing without: a blurry design is tolerant for free."""
    names = {"accuracy": "accuracy", "fid": "FID", "efficiency": "efficiency"}
    if nominal.get("pcc_against") == "the paired targets":
        names["pcc"] = "PCC"
    parts = [f"{name} {shown(nominal, key)}" for key, name in names.items() if nominal.get(key) is not None]
    if "neighbours" in nominal:
        parts.append(f"{nominal['neighbours']} different nearest test images in {nominal['inputs']} pictures")
    return f"The error-free build has {listed(parts)}."


def left_out(summary: Record) -> str:
    names = summary["errors_left_out"]
    return f"Errors left out: {', '.join(names)}." if names else "No error is left out."


def nominal_section(summary: Record, spec: Spec) -> Section:
    nominal = summary["nominal"]
    caption = f"As built at {summary['levels']} levels, with no errors, on {nominal['inputs']:,} fixed inputs."
    blocks: list[Block] = [score_table(nominal, caption), *caveats(nominal, spec), *footnotes(nominal)]
    return Section("The error-free build", blocks)


def method(summary: Record) -> str:
    """What was studied, and what a good build is."""
    fixes = summary["compensators"]
    state = (
        f"Each build is adjusted ({', '.join(fixes)}) on inputs apart from those scored"
        if fixes
        else "The design is frozen"
    )
    draws = f" Draws are {DRAWS[summary['distribution']]}, on each axis." if summary.get("distribution") else ""
    common = " Its units share one device, and so one set of errors." if len(summary["stacks"]) > 1 else ""
    return (
        f"Errors fall on the stack {listed(summary['stacks'])}, as built, with oversampling {summary['oversample']}."
        f"{common} {state}.{draws} A good build has {summary['pass']}. A yield's range is its exact 95% confidence "
        "interval."
    )
