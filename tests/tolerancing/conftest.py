import json

import pytest


@pytest.fixture
def optfab(optfab_cli):
    """Runs a command line, and gives its JSON object or else all that it printed."""

    def run(line, *more, status=0):
        result = optfab_cli(*line.split(), *more, status=status)
        return json.loads(result.stdout) if "--json" in (*line.split(), *more) else result.output

    return run
