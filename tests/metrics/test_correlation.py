import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from optfab.data import load, resize
from optfab.metrics import correlation
from optfab.metrics.correlation import diversity, pcc

NOISE = torch.rand(40, 7, 9, generator=torch.Generator().manual_seed(0))


@given(exponent=st.integers(-30, 30))
def test_pcc_is_pearsons_at_any_brightness(exponent):
    expected = np.corrcoef(NOISE[:5].flatten(1))
    assert np.allclose(pcc(NOISE[:5, None] * 10.0**exponent, NOISE[:5]), expected, atol=1e-6)


@pytest.mark.parametrize("level", [0.0, 0.1, 1e6])
def test_a_constant_picture_scores_zero_with_no_gradient(level):
    flat = torch.full((7, 9), level, requires_grad=True)
    scores = pcc(flat, NOISE)
    assert not scores.any()
    assert not torch.autograd.grad(scores.sum(), flat)[0].any()


def test_the_gradient_matches_finite_differences():
    assert torch.autograd.gradcheck(pcc, (NOISE[:2].double().requires_grad_(), NOISE[2].double()))


def test_diversity_matches_a_direct_search_across_chunks(monkeypatch):
    monkeypatch.setattr(correlation, "CHUNK", 200)
    table = np.corrcoef(NOISE.flatten(1))
    found = diversity(NOISE[:10], NOISE[10:20], NOISE[20:])
    assert found.neighbours == len(set(table[:10, 10:20].argmax(1)))
    assert found.real_neighbours == len(set(table[20:30, 10:20].argmax(1)))
    assert found.nearest_train_pcc == pytest.approx(table[:10, 20:].max(1).mean(), abs=1e-6)
    assert found.real_nearest_train_pcc == pytest.approx(table[10:20, 20:].max(1).mean(), abs=1e-6)


def test_resampled_training_images_are_copies_and_new_digits_are_not():
    train, test = (load("mnist-sample", split, classes=["3"]).pixels / 255 for split in ("train", "test"))
    copies = diversity(resize(resize(train[:9], (56, 56)), (28, 28)).repeat(11, 1, 1), test[:200], train)
    assert copies.near_copies == 1
    assert copies.neighbours <= 9 < copies.real_neighbours
    assert diversity(test[200:500], test[:200], train).near_copies < 0.02
