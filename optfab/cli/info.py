"""`optfab info`."""

import click

from optfab.cli import options, output


@click.command("info")
@options.design
@options.overrides
@options.as_json
def command(design: str | None, overrides: tuple[str, ...], as_json: bool) -> None:
    """Show a design's geometry, process and provenance."""
    from optfab.jobs.info import info
    from optfab.reporting.facts import design_table

    result = info(design, overrides=overrides)
    facts = design_table(result.spec, result.summary["provenance"])
    output.finish(as_json, result.summary, output.table([("File", result.path), *facts.rows]))
