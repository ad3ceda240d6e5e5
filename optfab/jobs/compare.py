"""Several designs side by side: quality against the shift that each tolerates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optfab import files
from optfab.design import Design, choose_device, load
from optfab.files import REPORTS
from optfab.jobs.tolerance import Report
from optfab.problems import UserError
from optfab.progress import Progress, silent
from optfab.records import to_json
from optfab.reporting import comparison
from optfab.reporting.render import write_report
from optfab.spec import Overrides
from optfab.tolerancing import analysis
from optfab.tolerancing.budget import Search
from optfab.tolerancing.rig import set_up
from optfab.tolerancing.rules import parse_rule
from optfab.tolerancing.studies import plan
from optfab.tolerancing.sweep import sweeping


def compare(
    designs: Sequence[str | Path | Design],
    *,
    shift: str | Sequence[str] = "0.5px,1px,2px,3px",
    trials: int = 40,
    pass_rule: str | None = None,
    fid: bool = True,
    inputs: int | None = None,
    scheduler: str | None = None,
    out: Path | str | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> Report:
    """Each design's scores as built, its yield at each ± `shift` of every plate, and the shift that it tolerates."""
    if len(designs) < 2:
        raise UserError("Name two or more designs to compare.")
    loaded = [load(design, overrides).to(choose_device(device)) for design in designs]
    studies = [plan(d.spec, d.spec.working[0], {"shift": shift}, None, trials, seed, "normal") for d in loaded]
    place = files.target(REPORTS / "comparison", out, force, folder=True)
    rigs = [set_up(design, ["shift"], inputs=inputs) for design in loaded]
    if len({bool(rig.probe.classes) for rig in rigs}) > 1:
        raise UserError("A classifier and a design that makes pictures share no score. Compare like with like.")
    entries: list[dict[str, Any]] = []
    for rig, study in zip(rigs, studies, strict=True):
        rule = parse_rule(pass_rule, rig.nominal)
        with sweeping(rig, place.path.parent, scheduler, progress) as sweep:
            scores = sweep.run(rig.built.name, study.builds(), study.trials * len(study.rows))
            entry = analysis.basis(rig, rule, ["shift"], fid) | {"pitch": rig.built.spec.optics.pitch}
            entry["rows"] = analysis.summarise(sweep, study, rule, scores, fid=False)
            widest = max((row.limits for row in study.rows), key=lambda limits: limits["shift"].max())
            entries.append(entry | {"survives": analysis.survivable(Search(sweep, rule, seed, "normal"), widest)})
    summary = {"designs": entries, "verdict": comparison.verdict(entries)}

    def write(folder: Path) -> None:
        write_report(comparison.document(rigs, entries), folder)
        (folder / "summary.json").write_text(to_json(summary), "utf-8")

    path = place.publish(write)
    return Report(path, {"path": path, **summary})
