"""The tolerance report, and the page of one replayed trial."""

from optfab.design import Design
from optfab.error_kinds import KINDS
from optfab.errors import Build
from optfab.reporting import tolerance_figures as figures
from optfab.reporting.document import Block, Command, Document, Section, Table
from optfab.reporting.verdicts import Record, left_out, method, nominal_section, quality, share, within
from optfab.spec.magnitudes import describe
from optfab.tolerancing.analysis import WANTED_YIELD, Findings
from optfab.tolerancing.rig import BEFORE, Rig
from optfab.tolerancing.rules import headline

_AXES = {"x": "horizontal", "y": "vertical", "z": "along z", None: ""}
_ROWS_PICTURED = 4


def verdict(findings: Findings) -> str:
    """Whether it will work, and if not, what it does survive."""
    summary, rows = findings.summary, findings.summary["rows"]
    name, weakest = summary["design"], min(rows, key=lambda row: row["yield"])
    failing = [row for row in rows if row["yield"] < WANTED_YIELD]
    answer = "is wrecked by" if weakest["yield"] < 0.1 else "does not reliably survive" if failing else "survives"
    errors, passing = within(weakest["words"]), f"{share(weakest)} of {weakest['trials']} builds pass"
    if not findings.study.by_layers:
        said = [f"{name} {answer} {errors} on every plate: {passing}."]
    else:
        count = weakest["layers"]
        plates = "" if count is None else f" on {count} plate{'s' * (count > 1)}"
        said = [f"{name} {answer} {errors}{plates}: {passing}."]
    if len(rows) > 1:
        said.append(
            f"That is its weakest row; {len(rows) - len(failing)} of {len(rows)} rows reach {WANTED_YIELD:.0%}."
        )
    if "yield_before" in weakest:
        said.append(f"That is after compensating; before, {share(weakest, BEFORE)} pass.")
    if survives := summary.get("survives"):
        said.append(
            f"It does survive about {within(survives['words'])} on every plate, in {WANTED_YIELD:.0%} of builds."
        )
    elif survives is not None:
        said.append(f"Even the error-free build fails {summary['pass']}.")
    return " ".join([*said, quality(summary["nominal"]), left_out(summary)])


def results_table(summary: Record) -> Table:
    """Paper A's Table 1, with the yield beside it."""
    rows, nominal = summary["rows"], summary["nominal"]
    metric, layered = headline(nominal), summary["distribution"] is None
    name = "SSIM" if metric == "ssim" else "Accuracy"
    no_fid = "not available (see below)" if "fid_note" in nominal else "not taken"

    def number(row: Record, key: str, style: str, missing: str = "") -> str:
        return missing if row.get(key) is None else format(row[key], style)

    def spread(row: Record, key: str) -> str:
        return f"{row[f'{key}_mean']:.4f} ± {row[f'{key}_std']:.4f}"

    def errors(row: Record) -> str:
        return "; ".join(f"{KINDS[error].name} {words}" for error, words in row["words"].items())

    realistic, compensated = "ssim_paper" in nominal, "yield_before" in rows[0]
    columns = {  # each heading: whether it is shown, its cell for the error-free build, and its cell for a row
        "Misaligned plates": (layered, "0", lambda row: str(row["layers"] or "all")),
        "Error" if layered else "Limits": (True, "none", errors),
        "Axis": (layered, "", lambda row: _AXES[row["axis"]]),
        "FID": (
            realistic,
            number(nominal, "fid", ".1f", no_fid),
            lambda row: number(row, "fid", ".1f", no_fid),
        ),
        f"{name} before": (compensated, "", lambda row: spread(row, metric + BEFORE)),
        f"{name} (mean ± std)": (True, f"{nominal.get('accuracy', 1):.4f}", lambda row: spread(row, metric)),
        "Paper's SSIM": (
            realistic,
            number(nominal, "ssim_paper", ".4f"),
            lambda row: number(row, "ssim_paper", ".4f"),
        ),
        "Efficiency": (True, f"{nominal['efficiency']:.1%}", lambda row: f"{row['efficiency_mean']:.1%}"),
        "Yield before": (compensated, "", lambda row: share(row, BEFORE)),
        "Yield": (True, "", share),
    }
    kept = {heading: cells for heading, (wanted, *cells) in columns.items() if wanted}
    caption = f"{rows[0]['trials']} trials a row."
    if metric == "ssim":
        caption += " SSIM compares the window with the error-free build's."
    if realistic:
        caption += (
            " FID and the paper's SSIM, of the whole frame against a real image, are those of the row's median "
            f"trial. A black frame has a paper's SSIM of {nominal['ssim_paper_black']:.4f}."
        )
    body = [[cell(row) for _, cell in kept.values()] for row in rows]  # type: ignore[operator]
    return Table(caption, list(kept), [[str(first) for first, _ in kept.values()], *body])


def document(findings: Findings) -> Document:
    summary, rig, study = findings.summary, findings.rig, findings.study
    metric, rows = headline(rig.nominal), summary["rows"]
    names = [", ".join(filter(None, _label(row))) for row in rows]
    results: list[Block] = [results_table(summary), method(summary)]
    if study.by_layers:
        results.append("Each trial draws which plates are off, and each one's sign, at exactly the magnitude shown.")
    if summary.get("survives"):
        results.append(
            f"The limit that it survives is an estimate from {summary['survives']['trials']} builds with every plate "
            "drawn within it. `optfab budget` finds limits and confirms them."
        )
    trends = figures.trends(rows, metric, study.by_layers) if len(rows) > 1 else []
    shares = list(rows[0][f"{metric}_percentiles"])
    percentiles = Table(
        f"Percentiles of {metric}.",
        ["Row", *(f"{value}%" for value in shares)],
        [
            [name, *(f"{v:.4f}" for v in row[f"{metric}_percentiles"].values())]
            for name, row in zip(names, rows, strict=True)
        ],
    )
    by_mean = sorted(range(len(rows)), key=lambda number: -rows[number][f"{metric}_mean"])
    shown = by_mean if len(rows) <= _ROWS_PICTURED else [by_mean[0], by_mean[len(rows) // 2], by_mean[-1]]
    samples = {names[n]: findings.scores[metric][n * study.trials :][: study.trials] for n in shown}
    pictures: list[Block] = []
    for number in shown:
        builds = {"Error-free": rig.built}
        for which in ("median", "worst"):
            trial = rows[number][f"{which}_trial"]
            build = study.build(study.rows[number], (trial - 1) % study.trials)
            builds[f"{which.capitalize()}\n(trial {trial})"] = rig.assemble(build)
        pictures.append(figures.side_by_side(rig, builds, f"row-{number + 1}", f"{names[number]}."))
    pictures += [
        "Any line of trials.csv can be run again and shown:",
        Command("optfab replay REPORT_FOLDER TRIAL"),
    ]
    sections = [
        Section("Results", results + trends),
        Section("Error-free, median and worst builds", pictures),
        Section("The spread of the trials", [figures.spread(samples, metric, findings.rule), percentiles]),
        *([_sensitivity(summary)] if summary.get("sensitivity") else []),
        nominal_section(summary, rig.built.spec),
    ]
    return Document(f"Tolerances of {summary['design']}", summary["verdict"], sections)


def replay_document(rig: Rig, assembled: Design, build: Build, summary: Record) -> Document:
    spec, scores = rig.built.spec, summary["scores"]
    said = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
    draws = [
        [name, describe(spec, rig.stacks[0], KINDS[error], value)]
        for error, values in build.values.items()
        for name, value in Build({error: values}).columns().items()
    ]
    title = f"Trial {summary['trial']}"
    chart = figures.side_by_side(rig, {"Error-free": rig.built, title: assembled}, "trial", "")
    blocks: list[Block] = [
        chart,
        Table("The errors of this build, by axis and plate.", ["Error", "Value"], draws),
    ]
    return Document(f"{title} of {summary['design']}", f"This build has {said}.", [Section("The build", blocks)])


def _label(row: Record) -> list[str]:
    plates = f"{row['layers']} plate{'s' * (row['layers'] > 1)}" if row["layers"] else ""
    return [plates, figures.brief(row["words"]), _AXES[row["axis"]]]


def _sensitivity(summary: Record) -> Section:
    found, row = summary["sensitivity"], min(summary["rows"], key=lambda row: row["yield"])
    metric = found["metric"]
    estimates = [
        ["Error-free", f"{summary['nominal'].get('accuracy', 1):.4f}"],
        ["Root-sum-square of the single changes", f"{found['root_sum_square']:.4f}"],
        ["Monte-Carlo mean", f"{row[f'{metric}_mean']:.4f}"],
        ["Monte-Carlo 10th percentile", f"{row[f'{metric}_percentiles']['10']:.4f}"],
    ]
    note = (
        "Root-sum-square suits changes that are linear in the error. At a trained optimum both signs of an error "
        "cost, and the costs add, so trust the Monte-Carlo figures where the two differ."
    )
    table = Table(f"Estimates of {metric} within {within(row['words'])}.", ["Estimate", metric], estimates)
    return Section("Worst offenders", [figures.offenders(found), table, note])
