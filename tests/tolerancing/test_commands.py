import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from optfab.cli import main


def optfab(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def test_the_table_of_layers_and_a_replay(stored):
    stored(name="<script>")
    found = optfab(
        "tolerance",
        "--layers",
        "1-2",
        "--shift",
        "0.2",
        "--trials",
        3,
        "--inputs",
        4,
        "--fid",
        "none",
        "--json",
    )
    folder = Path(found["path"])
    assert folder == Path("reports/script-tolerance")
    assert [(row["layers"], row["axis"], row["trials"]) for row in found["rows"]] == [
        (n, a, 3) for n in (1, 2) for a in "xy"
    ]
    assert {"error", "fid", "ssim_mean", "ssim_std", "ssim_paper", "yield"} <= set(found["rows"][0])
    assert found["rows"][0]["magnitude"] == pytest.approx(0.2 * 24 * 775e-9)
    assert "yield" not in found
    assert found["verdict"].startswith("<script> is wrecked by ±3.72 µm (20% = 4.8 px) sideways")
    assert "It does survive about" in found["verdict"] and "left out: spacing" in found["verdict"]
    assert 0 < found["survives"]["limits"]["shift"] < 3.72e-6
    assert "<script> is" not in (folder / "report.html").read_text()
    assert json.loads((folder / "summary.json").read_text())["rows"] == found["rows"]

    line = pd.read_csv(folder / "trials.csv").set_index("trial").loc[11]
    again = optfab("replay", folder, 11, "--json")
    assert again["scores"]["ssim"] == pytest.approx(line["ssim"], rel=1e-5)
    assert again["draws"] == pytest.approx(line[list(again["draws"])].to_dict())
    assert "1 to 12" in optfab("replay", folder, 13, status=2)
    assert "not the design" in optfab("replay", folder, 1, "--design", stored("masks", "other"), status=2)


def test_no_failure_in_twenty_trials_comes_with_its_interval(stored):
    stored("masks", tolerances={"shift": {"x": ["0.01px", "0px"]}, "tilt": "0.1 mrad"})
    found = optfab("tolerance", "--trials", 20, "--json")
    assert (found["yield"], found["yield_interval"]) == (1, [pytest.approx(0.025 ** (1 / 20)), 1])
    assert "100% (83.2–100%)" in found["verdict"]
    trials = pd.read_csv(Path(found["path"], "trials.csv"))
    assert trials["shift_x_1"].abs().between(1e-15, 7.75e-9).all() and not trials["shift_x_2"].any()
    assert len(found["sensitivity"]["ranked"]) == 5


@pytest.mark.parametrize(("family", "flags"), [("classifier", []), ("optical-gan", ["--stack", "discriminator"])])
def test_accuracy_before_and_after_a_compensator(stored, family, flags):
    stored(family)
    options = "--trials", 2, "--inputs", 20, "--compensate", "gains", "--no-sensitivity", "--json"
    rows = optfab("tolerance", "--shift", "0px,1px", *flags, *options)["rows"]
    assert [row["limits"]["shift"] for row in rows] == [0, 775e-9]
    assert (rows[0]["yield_before"], rows[0]["accuracy_before_std"]) == (1, 0)


def test_a_budget_keeps_its_promise(stored):
    stored("masks")
    found = optfab("budget", "--yield", "80%", "--trials", 60, "--json")
    assert list(found["limits"]) == ["shift", "spacing", "tilt", "phase_noise"]
    assert found["yield"] >= 0.8 > found["wider"]["yield"]
    assert found["levels_needed"] in (4, 8, 16)
    units = {"shift": "m", "spacing": "m", "tilt": "rad", "phase_noise": ""}
    flags = [f"--{key.replace('_', '-')}={size}{units[key]}" for key, size in found["limits"].items()]
    check = optfab("tolerance", *flags, "--seed", 5, "--no-sensitivity", "--json")
    assert found["yield_interval"][0] - 0.05 <= check["yield"] <= found["yield_interval"][1] + 0.05


def test_a_comparison_finds_the_sturdier_design(stored):
    designs = stored("masks", "fine"), stored("masks", "coarse", optics={"gaps": "40 lambda"})
    found = optfab("compare", *designs, "--shift", "0.2px,2px", "--trials", 4, "--json")
    assert found["verdict"].startswith("coarse tolerates the most shift")
    assert Path(found["path"], "report.html").is_file()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no [tolerances]"),
        (["--shift", "5"], "unit missing"),
        (["--tilt", "2"], "needs a unit"),
        (["--spacing", "60%"], "too large"),
        (["--shift", "-1px"], "negative"),
        (["--shift", "1px", "--layers", "1-5"], "within 1 to 2"),
        (["--shift", "1px", "--trials", "0"], "--trials"),
        (["--shift", "1px", "--trials", "99999999"], "1,000,000"),
        (["--shift", "1px", "--stack", "generator"], "Unknown stack"),
        (["--shift", "1px", "--out", "designs"], "--force"),
        (["--shift", "1px", "--device", "tpu"], "no device"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(stored, arguments, cause):
    stored("masks")
    assert cause in optfab("tolerance", *arguments, status=2)
    assert not Path("reports").exists()
