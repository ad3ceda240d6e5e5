import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from optfab import evaluation
from optfab.errors import Build
from optfab.problems import UserError
from optfab.tolerancing.budget import Search, equal_shares, widest_scale
from optfab.tolerancing.compensators import COMPENSATORS
from optfab.tolerancing.rig import Rig, set_up
from optfab.tolerancing.rules import parse_rule
from optfab.tolerancing.sensitivity import sensitivity
from optfab.tolerancing.studies import plan
from optfab.tolerancing.sweep import sweeping


@pytest.fixture(scope="module")
def rig(small_design):
    return set_up(small_design(), ["shift"], inputs=4)


def study_of(rig, trials=12, errors=None, layers=None):
    return plan(
        rig.built.spec,
        "generator",
        errors or {"shift": "1px", "phase-noise": 0.1},
        layers,
        trials,
        0,
        "normal",
    )


def run(rig, folder, study, **options):
    with sweeping(rig, folder, **options) as sweep:
        return sweep.run("trials", study.builds(), study.trials * len(study.rows))


def test_layers_count_the_plates_that_are_off_by_exactly_the_magnitude(small_design):
    spec = small_design(optics={"plates": 5}).spec
    study = plan(spec, "generator", {"shift": "0.05,0.1", "spacing": "1%"}, "1,3", 40, 0, "normal")
    labels = [study.label(row) for row in study.rows]
    assert [(label["error"], label["layers"], label["axis"]) for label in labels] == [
        *[("shift", count, axis) for count in (1, 3) for axis in "xyxy"],
        *[("spacing", count, "z") for count in (1, 3)],
    ]
    draws = np.array([study.build(study.rows[5], trial).values["shift"][:, 0] for trial in range(40)])
    assert not draws[..., 0].any()
    assert ((draws[..., 1] != 0).sum(1) == 3).all()
    np.testing.assert_allclose(np.unique(draws), [-0.93e-6, 0, 0.93e-6])
    assert (draws[..., 1] != 0).any(0).all()


def test_a_sweep_leaves_the_design_unchanged_and_any_trial_can_be_replayed(rig, tmp_path):
    before, study = rig.built.phases["generator"].clone(), study_of(rig)
    scores = run(rig, tmp_path, study)
    assert torch.equal(rig.built.phases["generator"], before)
    assert rig.scores(rig.built) == rig.nominal
    assert rig.trial(study.build(study.rows[0], 7)) == pytest.approx(scores.loc[7].to_dict(), rel=1e-5)
    assert scores["ssim"].nunique() == 12
    assert not list(tmp_path.iterdir())


def test_an_interrupted_sweep_keeps_its_trials(rig, tmp_path, monkeypatch):
    def interrupt(task, done, total, note=""):
        if done == 5:
            raise KeyboardInterrupt

    study = study_of(rig)
    unbroken = run(rig, tmp_path, study)
    with pytest.raises(KeyboardInterrupt, match="kept"):
        run(rig, tmp_path, study, progress=interrupt)
    with next(tmp_path.iterdir()).open("a") as journal:
        journal.write('\n["torn", {"ssim": 0.')
    ran, trial = [], Rig.trial
    monkeypatch.setattr(Rig, "trial", lambda self, build: ran.append(build) or trial(self, build))
    pd.testing.assert_frame_equal(run(rig, tmp_path, study), unbroken)
    assert len(ran) == 7


def test_a_cluster_that_loses_a_worker_gives_the_local_results(rig, tmp_path):
    from distributed import Client

    def start(*arguments):
        process = subprocess.Popen([Path(sys.executable).with_name("dask"), *arguments], stderr=subprocess.DEVNULL)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        return process

    def kill_one(task, done, total, note=""):
        if done == 20:
            workers[0].kill()

    card, study = tmp_path / "scheduler.json", study_of(rig, 120)
    shared = [
        "--scheduler-file",
        str(card),
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    with ExitStack() as cleanup:
        start("scheduler", "--port", "0", *shared)
        workers = [start("worker", "--no-nanny", "--nthreads", "1", *shared) for _ in range(2)]
        for _ in range(600):
            if card.exists():
                break
            time.sleep(0.1)
        with Client(scheduler_file=str(card), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            client.run(exec, "import optfab.tolerancing.sweep")
            remote = run(rig, tmp_path, study, scheduler=client.scheduler.address, progress=kill_one)
            assert len(client.nthreads()) == 1
    pd.testing.assert_frame_equal(remote, run(rig, tmp_path, study), rtol=1e-5)


def test_sensitivity_finds_the_one_plate_that_matters(small_design, tmp_path):
    design = small_design("masks", source={"waist": "3px"})
    design.phases["main"][0] = 0
    with sweeping(set_up(design, ["shift"]), tmp_path) as sweep:
        found = sensitivity(sweep, {"shift": np.full((2, 2), 0.5e-6)}, 0)
    assert [item["plate"] for item in found["ranked"]] == [2, 2, 1, 1]
    changes = np.array([[item["change_at_minus"], item["change_at_plus"]] for item in found["ranked"]])
    assert found["root_sum_square"] == pytest.approx(1 - np.sqrt((changes**2).sum() / 2))


def test_errors_get_equal_shares_and_the_search_finds_the_wanted_yield(rig, tmp_path):
    with sweeping(rig, tmp_path) as sweep:
        search = Search(sweep, parse_rule(None, rig.nominal), 0, "normal")
        sizes = equal_shares(search, ["shift", "phase_noise"])
        losses = [search.rule.loss(search.run("", search.limits({e: sizes[e]}), 9, range(40))).mean() for e in sizes]
        scale, _ = widest_scale(search, sizes, 0.8, 60)
        fresh = [
            search.rule.passes(search.run("", search.limits(sizes, scale * k), 9, range(150))).mean() for k in (1, 1.5)
        ]
    assert losses[0] == pytest.approx(losses[1], rel=0.35)
    assert fresh[0] == pytest.approx(0.8, abs=0.12)
    assert fresh[1] < 0.5


@pytest.mark.parametrize("name", COMPENSATORS)
def test_a_compensator_wins_back_on_inputs_that_it_was_not_tuned_on(small_design, name):
    family = "classifier" if name in ("gains", "retrain") else "optical-gan"
    design = small_design(family, training={"warm_rate": 0.1})
    tuned = set_up(design, ["shift"], inputs=150, compensators=[name], retrain_steps=25)
    error = {"spacing": np.full((2, 1, 1), 3e-6)} if name == "refocus" else {"shift": np.full((2, 1, 2), 1e-6)}
    scores, metric = tuned.trial(Build(error)), "accuracy" if family == "classifier" else "ssim"
    assert scores[metric] > scores[f"{metric}_before"] + 0.03
    tuning_inputs = evaluation.observe(tuned.built, tuned.tuning.probe).efficiency
    assert not torch.isin(tuning_inputs, tuned.reference.efficiency).any()


def test_a_compensator_that_does_not_suit_is_refused(small_design):
    with pytest.raises(UserError, match="detector gains"):
        set_up(small_design(), ["shift"], compensators=["gains"])
