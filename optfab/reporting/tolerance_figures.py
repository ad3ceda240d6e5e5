"""The figures of tolerance and budget reports."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from optfab import evaluation
from optfab.design import Design
from optfab.error_kinds import KINDS
from optfab.reporting.document import Block, Chart
from optfab.reporting.figures import COLOURS, INK, picture_grid, plots
from optfab.reporting.verdicts import Record
from optfab.tolerancing.rig import Rig
from optfab.tolerancing.rules import Rule

_NAMES = {"ssim": "SSIM against the error-free build", "accuracy": "Accuracy"}
_PICTURES, _OFFENDERS = 9, 15


def brief(words: Mapping[str, str]) -> str:
    """Magnitudes in few words, for a legend."""
    return ", ".join(
        f"{KINDS[error].name} {text.split(' = ')[0 if KINDS[error].sigma else -1]}" for error, text in words.items()
    )


def trends(rows: Sequence[Record], metric: str, by_layers: bool) -> list[Block]:
    """Score, yield and FID from row to row: against the number of plates that are off, or against the limits."""
    with_fid = all(row["fid"] is not None for row in rows)
    figure, panels = plots(1, 2 + with_fid, height=3.6)
    series: dict[str, list[tuple[int, Record]]] = defaultdict(list)
    for number, row in enumerate(rows):
        name = f"{brief(row['words'])} {row['axis'] or ''}" if by_layers else ""
        series[name].append(((row["layers"] or 0) if by_layers else number, row))
    for name, points in series.items():
        x, found = [point[0] for point in points], [point[1] for point in points]
        means, spreads = ([row[f"{metric}_{which}"] for row in found] for which in ("mean", "std"))
        panels[0].errorbar(x, means, spreads, marker="o", capsize=3, label=name)
        ranges = abs(np.array([np.subtract(row["yield_interval"], row["yield"]) for row in found]).T)
        panels[1].errorbar(x, [row["yield"] for row in found], ranges, marker="o", capsize=3)
        if with_fid:
            panels[2].plot(x, [row["fid"] for row in found], marker="o")
    for axes, label in zip(panels, (_NAMES[metric], "Yield", "FID of the median trial"), strict=False):
        axes.set(ylabel=label, xlabel="Misaligned plates" if by_layers else "")
        if by_layers:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        elif len(rows) <= 12:
            axes.set_xticks(range(len(rows)), [brief(row["words"]) for row in rows], rotation=30, ha="right")
        else:
            axes.set_xlabel("Row of the table, from 0")
    panels[1].set_ylim(-0.03, 1.03)
    panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    if by_layers:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return [Chart("trends", "Bars show one standard deviation of the score, and the yield's 95% interval.", figure)]


def spread(samples: Mapping[str, pd.Series], metric: str, rule: Rule) -> Chart:
    """Histograms, and the yield that any other threshold would give."""
    figure, (counts, curve) = plots(1, 2, height=3.4)
    edges = np.histogram_bin_edges(np.concatenate(list(samples.values())), 30)
    for name, values in samples.items():
        counts.hist(values, edges, alpha=0.6, label=name)
        shares = np.linspace(0, 1, min(len(values), 500) + 1)
        curve.step(np.quantile(values, shares, method="inverted_cdf"), 1 - shares, where="post")
    for clause in rule.clauses:
        if clause.metric == metric:
            counts.axvline(clause.threshold, color=INK, linestyle="--", label="pass mark")
            curve.axvline(clause.threshold, color=INK, linestyle="--")
    counts.set(xlabel=_NAMES[metric], ylabel="Builds")
    curve.set(xlabel=_NAMES[metric], ylabel="Builds at least this good", ylim=(-0.03, 1.03))
    curve.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=1 if max(map(len, samples)) > 45 else 2, frameon=False, fontsize=9)
    return Chart("spread", "The histogram of the trials, and their yield curve.", figure)


def offenders(sensitivity: Record) -> Chart:
    worst = sensitivity["ranked"][:_OFFENDERS]
    figure, [axes] = plots(height=1.2 + 0.28 * len(worst))
    places = np.arange(len(worst))
    for side, key, colour in ((-0.2, "minus", COLOURS[0]), (0.2, "plus", COLOURS[1])):
        changes = [item[f"change_at_{key}"] for item in worst]
        axes.barh(places + side, changes, 0.4, color=colour, label=f"at the {key} limit")

    def name(item: Record) -> str:
        where = [f"{part} {item[part]}" for part in ("plate", "mask") if item[part]]
        return ", ".join([*where, f"{item['error']} {item['axis'] or ''}".strip(), item["words"].split(" = ")[-1]])

    axes.set_yticks(places, map(name, worst))
    axes.invert_yaxis()
    axes.set_xlabel(f"Change in {sensitivity['metric']}")
    axes.legend(frameon=False, fontsize=9)
    caption = f"The worst {len(worst)} of {len(sensitivity['ranked'])} single errors, each alone at its limit."
    return Chart("offenders", caption, figure)


def side_by_side(rig: Rig, builds: Mapping[str, Design], name: str, caption: str) -> Chart:
    """The same inputs through several builds: their pictures, or a classifier's confusion matrices."""
    seen = [evaluation.observe(build, rig.probe) for build in builds.values()]
    if rig.probe.classes:
        figure, panels = plots(1, len(seen), height=3.2)
        for axes, label, counts in zip(panels, builds, map(evaluation.confusion, seen), strict=True):
            axes.imshow(counts / counts.sum(1, keepdim=True).clamp_min(1), cmap="Blues", vmin=0, vmax=1)
            axes.grid(False)
            axes.set_title(f"{label.replace(chr(10), ' ')}: {counts.trace() / counts.sum():.1%}", fontsize=10)
            axes.set(xlabel="Named class, by number", ylabel="True class, by number")
        return Chart(name, f"{caption} Darker squares hold more of a true class's inputs.".strip(), figure)
    pictures = [first_pictures(observation.pictures) for observation in seen]
    figure = picture_grid(pictures, list(builds), pitch=rig.built.spec.optics.pitch)
    return Chart(name, f"{caption} Each picture is scaled to its own peak.".strip(), figure)


def first_pictures(pictures: torch.Tensor | None) -> list[np.ndarray]:
    assert pictures is not None
    return list(pictures[:_PICTURES].cpu().numpy())
