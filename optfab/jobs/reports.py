"""A report's folder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from optfab.files import Target
from optfab.jobs.results import Written
from optfab.records import to_json
from optfab.reporting import render
from optfab.reporting.document import Document


def publish(
    place: Target, document: Document, summary: Mapping[str, Any], **tables: Callable[[Path], object]
) -> Written:
    """Write the pages and `summary.json`. Each of `tables` writes the CSV file of its name."""

    def write(folder: Path) -> None:
        for name, table in tables.items():
            table(folder / f"{name}.csv")
        render.write_report(document, folder)
        (folder / "summary.json").write_text(to_json(summary) + "\n", "utf-8")

    path = place.publish(write)
    return Written(path, {"path": path, **summary})
