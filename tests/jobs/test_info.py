import json
import subprocess
import sys
from pathlib import Path

import pytest

from optfab.jobs.info import info


def test_the_latest_design_is_described_in_si(optfab_cli, stored):
    stored(name="second")
    latest = stored("classifier", "first")
    result = optfab_cli("info", "--json", "--set", "process.levels=4", "--set", "process.index=1.5")
    summary = json.loads(result.stdout)
    assert "designs/first.npz" in result.stderr and summary["family"] == "classifier"
    assert summary["stacks"]["main"]["gaps"] == pytest.approx([12.4e-6] * 3)
    assert summary["step_height"] == pytest.approx(1550e-9 / (4 * 0.5))
    assert info(latest).summary["provenance"] == summary["provenance"]


def test_info_needs_no_heavy_library(stored, tmp_path):
    stored()
    script = (
        "import sys; from optfab.cli import main; main(['info'], standalone_mode=False);"
        "assert not {'torch', 'scipy', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, encoding="utf-8")
    assert "2 plates of 24 × 24 px = 18.6 µm × 18.6 µm; gaps 12.4 µm" in printed


def test_no_design_and_a_damaged_one(optfab_cli):
    assert "optfab train" in optfab_cli("info", status=2).stderr
    Path("broken.npz").write_text("PK")
    assert "broken.npz is damaged" in optfab_cli("info", "broken.npz", status=2).stderr
