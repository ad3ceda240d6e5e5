from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

from optfab import design, spec
from optfab.cli import main
from optfab.training.loop import untrained


@pytest.fixture
def optfab_cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def store_design(tmp_path):
    """Puts a small design with random plates in designs/, and returns it."""

    def store(family="optical-gan", name="small"):
        optics = {"wavelength": "1550 nm", "pitch": "775 nm", "pixels": 32, "plates": 2, "gaps": "8 lambda"}
        data = {"name": "mnist-sample", "classes": ["3", "7"]}
        flat = untrained(spec.parse({"name": name, "family": family, "optics": optics, "data": data}))
        random = torch.Generator().manual_seed(0)
        phases = {key: 2 * torch.rand(plates.shape, generator=random) for key, plates in flat.phases.items()}
        made = replace(flat, phases=phases, provenance=design.stamp("test"))
        (tmp_path / "designs").mkdir(exist_ok=True)
        design.save(made, tmp_path / "designs" / f"{name}.npz")
        return made

    return store
