"""`optfab replay`."""

from typing import Any

import click

from optfab.cli import options, output


@click.command("replay")
@click.argument("report")
@click.argument("trial", type=int)
@click.option("--design", help="The report's design, if it has moved.")
@options.out
@options.force
@options.device
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Run one trial of a tolerance report again, and show it.

    REPORT is the report's folder, and TRIAL a number from the first column of its trials.csv.
    """
    from optfab.jobs.replay import replay

    result = replay(**given)
    rows = [(name, f"{value:.4f}") for name, value in result.summary["scores"].items()]
    table = output.table([*rows, ("passed", "yes" if result.summary["passed"] else "no")])
    output.finish(as_json, result.summary, table, f"Report: {result.path / 'report.html'}")
