"""`optfab evaluate`."""

from typing import Any

import click

from optfab.cli import options, output


@click.command("evaluate")
@options.design
@click.option("--ideal", is_flag=True, help="Score the continuous phases, with no levels and no absorption.")
@click.option("--inputs", type=int, metavar="N", help="Score this many inputs.  [default: all the fixed ones]")
@click.option("--fid/--no-fid", default=True, help="Take FID, which is the slow score.  [default: fid]")
@click.option(
    "--fid-protocol",
    type=click.Choice(["frame", "window"], case_sensitive=False),
    default="frame",
    show_default=True,
    help="Give Inception the whole frame, padded, or the window, resized.",
)
@click.option("--stack", help="The stack to score, such as discriminator.  [default: the working one]")
@options.overrides
@options.seed
@options.device
@options.as_json
def command(design: str | None, as_json: bool, **given: Any) -> None:
    """Score a design as built, beside baselines.

    As built means quantized, with absorption, at the spec's oversampling.
    """
    from optfab.jobs.evaluate import evaluate
    from optfab.reporting import scores

    result = evaluate(design, **given)
    summary = result.summary
    state = "with ideal phases" if summary["ideal"] else f"as built at {summary['levels']} levels"
    caption = f"{summary['design']}, {state}. Inputs: {summary['inputs']:,}. Oversampling: {summary['oversample']}."
    table = scores.score_table(summary, caption)
    notes = [*scores.caveats(summary, result.spec), *scores.footnotes(summary)]
    output.finish(as_json, summary, caption, output.table(table.rows, table.columns), *notes)
