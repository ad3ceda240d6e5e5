import json

import pytest
from click.testing import CliRunner

from optfab.cli import main
from optfab.design import save


@pytest.fixture
def optfab():
    """Runs a command line, and gives its JSON object or else all that it printed."""

    def run(line, *more, status=0):
        arguments = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


@pytest.fixture
def stored(small_design, tmp_path, monkeypatch):
    """Stores a small design as the latest in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "designs").mkdir()

    def store(family="optical-gan", name="small", **tables):
        save(small_design(family, **tables), tmp_path / "designs" / f"{name}.npz")
        return tmp_path / "designs" / f"{name}.npz"

    return store
