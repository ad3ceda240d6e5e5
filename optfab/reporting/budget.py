"""The budget report."""

import pandas as pd
from matplotlib.ticker import PercentFormatter

from optfab.error_kinds import KINDS
from optfab.reporting import tolerance_figures
from optfab.reporting.document import Block, Chart, Command, Document, Section, Table
from optfab.reporting.figures import INK, plots
from optfab.reporting.verdicts import Record, left_out, method, nominal_section, quality, share, within
from optfab.tolerancing.budget import WIDER
from optfab.tolerancing.rig import Rig
from optfab.tolerancing.rules import Rule, headline

_SI = {"offset": "m", "distance": "m", "size": "m", "wavelength": "m", "angle": "rad", "kelvin": "K"}


def verdict(summary: Record) -> str:
    passing = f"{share(summary)} of {summary['trials']} fresh builds pass"
    said = [f"Hold each plate of {summary['design']} within {within(summary['words'])}: then {passing}."]
    if summary["yield"] < summary["wanted_yield"]:
        said.append(f"That falls short of the {summary['wanted_yield']:.0%} wanted.")
    said.append(f"At {WIDER} times these limits, {share(summary['wider'])} pass.")
    needed = summary["levels_needed"]
    said.append(f"It needs {needed} levels." if needed else "No number of levels up to 256 matches the ideal design.")
    return " ".join([*said, quality(summary["nominal"]), left_out(summary)])


def limits_table(summary: Record) -> Table:
    def note(error: str) -> str:
        return "the widest that the model covers" if error in summary["at_model_limit"] else ""

    rows = [
        [KINDS[error].name, ("σ " if KINDS[error].sigma else "± ") + words, note(error)]
        for error, words in summary["words"].items()
    ]
    width = 3 if summary["at_model_limit"] else 2
    caption = "For every plate and axis, all at once. Each error takes an equal share of the loss."
    return Table(caption, ["Error", "Limit", "Note"][:width], [row[:width] for row in rows])


def document(rig: Rig, rule: Rule, scores: pd.DataFrame, summary: Record) -> Document:
    metric = headline(rig.nominal)
    flags = [f"--{KINDS[e].name} {size:g}{_SI.get(KINDS[e].quantity, '')}" for e, size in summary["limits"].items()]
    limits: list[Block] = [limits_table(summary), method(summary), "To study the design at these limits:"]
    limits.append(Command(" ".join(["optfab tolerance DESIGN", *flags])))
    checks = [_curve(summary), tolerance_figures.spread({"fresh builds": scores[metric]}, metric, rule)]
    levels = Table(
        "The error-free build at each number of levels, against the design's own unquantized phases.",
        ["Levels", metric, "efficiency", "Passes"],
        [
            [
                str(row["levels"]),
                f"{row[metric]:.4f}",
                f"{row['efficiency']:.1%}",
                "yes" if row["passes"] else "no",
            ]
            for row in summary["by_levels"]
        ],
    )
    sections = [Section("Limits", limits), Section("Yield", checks), Section("Levels", [levels])]
    sections.append(nominal_section(summary, rig.built.spec))
    return Document(f"Error budget of {summary['design']}", summary["verdict"], sections)


def _curve(summary: Record) -> Chart:
    figure, [axes] = plots(height=3.4)
    curve = summary["yield_curve"]
    axes.plot([point[0] for point in curve], [point[1] for point in curve], marker=".", label="the search's builds")
    fresh = [summary, summary["wider"]]
    ranges = [[abs(check["yield_interval"][side] - check["yield"]) for check in fresh] for side in (0, 1)]
    axes.errorbar([1, WIDER], [check["yield"] for check in fresh], ranges, fmt="o", capsize=4, label="fresh builds")
    axes.axhline(summary["wanted_yield"], color=INK, linestyle="--", label="wanted")
    axes.set(xlabel="All limits, as a multiple of those above", ylabel="Yield", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize=9)
    return Chart("yield-curve", "Yield as the limits are scaled together. Bars are 95% intervals.", figure)
