import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import sqrtm

from optfab.metrics.frechet import frechet_distance


def draw(count, width, seed):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(seed))


@pytest.mark.filterwarnings("ignore:Matrix is")
@pytest.mark.parametrize("counts", [(200, 300), (10, 12), (10, 300)])
def test_the_distance_is_the_usual_formula(counts):
    a, b = draw(counts[0], 24, 0), draw(counts[1], 24, 1) @ draw(24, 24, 2) + 1
    spread_a, spread_b = np.cov(a.T), np.cov(b.T)
    trace = np.trace(spread_a + spread_b - 2 * sqrtm(spread_a @ spread_b).real)
    assert frechet_distance(a, b) == pytest.approx(float((a.mean(0) - b.mean(0)).square().sum()) + trace, rel=1e-5)


@given(count=st.integers(1, 50), width=st.sampled_from([1, 8, 2048]))
def test_a_set_is_at_no_distance_from_itself(count, width):
    features = draw(count, width, 0)
    assert 0 <= frechet_distance(features, features) < 1e-8


def test_equal_pictures_are_as_far_apart_as_their_means():
    assert frechet_distance(torch.zeros(50, 2048), torch.full((50, 2048), 0.5)) == 512


def test_features_that_are_not_finite_give_nan():
    assert math.isnan(frechet_distance(torch.full((3, 4), math.nan), draw(3, 4, 0)))
