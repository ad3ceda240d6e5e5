import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from optfab.data import place, resize, unit_peak

sizes = st.tuples(st.integers(1, 12), st.integers(1, 12))


def test_enlarging_is_bilinear_between_pixel_centres():
    image = np.random.default_rng(0).random((5, 7))
    expected = ndimage.zoom(image, (12 / 5, 2), order=1, mode="nearest", grid_mode=True)
    assert np.allclose(resize(torch.from_numpy(image), (12, 14)), expected)


@pytest.mark.parametrize("size", [(20, 20), (13, 29), (20, 90)])
def test_a_shrunk_checkerboard_is_grey(size):
    board = ((torch.arange(60)[:, None] + torch.arange(60)) % 2).float()
    assert (resize(board.expand(2, 3, 60, 60), size) - 0.5).abs().max() < 0.07


@given(frame=sizes, size=sizes)
def test_cropping_undoes_padding(frame, size):
    small, large = tuple(map(min, frame, size)), tuple(map(max, frame, size))
    images = 1j * torch.arange(1, 2 * small[0] * small[1] + 1).view(2, *small)
    placed = place(images, large)
    assert placed.shape == (2, *large)
    assert placed.count_nonzero() == images.numel()
    assert torch.equal(place(placed, small), images)


def test_an_odd_margin_is_smaller_at_the_top_and_left():
    assert place(torch.arange(1.0, 5)[None], (1, 3)).tolist() == [[1, 2, 3]]
    assert place(torch.arange(1.0, 6)[None], (2, 3)).tolist() == [[2, 3, 4], [0, 0, 0]]


def test_unit_peak_leaves_black_alone_with_a_finite_gradient():
    images = torch.tensor([[[0.0, 0.0]], [[1e-12, 4e-12]]], requires_grad=True)
    scaled = unit_peak(images)
    assert scaled.tolist() == [[[0, 0]], [[0.25, 1]]]
    assert torch.autograd.grad(scaled.sum(), images)[0].isfinite().all()
