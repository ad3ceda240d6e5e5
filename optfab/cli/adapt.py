"""`optfab adapt`."""

from typing import Any

import click

from optfab.cli import options, output

ROWS = {"error_free": "error-free bench", "before": "before", "after": "after"}


@click.command("adapt")
@options.design
@click.option("--frames", metavar="FOLDER", help="Your bench's camera frames: unit1.npy, unit2.npy and so on.")
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="ERROR=SIZE",
    help="Simulate a faulty bench instead: shift=2px.",
)
@click.option("--units", type=int, help="The units recorded.  [default: those in FOLDER, or all but the last]")
@click.option("--positions", type=int, help="Training positions that a simulated bench records.  [default: all]")
@click.option("--save-frames", metavar="FOLDER", help="Keep the simulated frames, as --frames reads them.")
@click.option("--steps", type=int, default=600, show_default=True, help="Training steps.")
@click.option("--inputs", type=int, help="Held-out positions to score.  [default: all]")
@click.option("--fid/--no-fid", default=True, help="Report FID beside PCC.")
@options.writing
def command(design: str | None, as_json: bool, **given: Any) -> None:
    """Fine-tune a speckle GAN to its bench.

    Camera frames recorded behind the first units take their place, and the later units and the readout are
    retrained on them. The result is a new design.
    """
    from optfab.jobs.adapt import adapt

    with output.progress() as progress:
        result = adapt(design, progress=progress, **given)
    summary = result.summary
    rows = [
        (
            label,
            f"{summary[key]['pcc']:.3f}",
            "–" if (fid := summary[key].get("fid")) is None else f"{fid:.1f}",
        )
        for key, label in ROWS.items()
    ]
    where = "on the simulated bench" if summary["simulated"] else "from your frames, with later units simulated"
    output.finish(
        as_json,
        summary,
        f"Retrained {', '.join(summary['retrained'])} on {summary['positions']:,} recorded positions.",
        output.table(rows, ("", "PCC", "FID")),
        f"Scored on {summary['inputs']:,} held-out positions, {where}.",
        *([summary["after"]["fid_note"]] if "fid_note" in summary["after"] else []),
        *([f"Wrote the frames to {summary['frames']}."] if "frames" in summary else []),
        f"Wrote {result.path}.",
    )
