import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from optfab import UserError
from optfab.families.base import images
from optfab.families.speckle.assignment import arrange
from optfab.metrics.correlation import pcc


@given(st.integers(1, 9), st.integers(1, 20), st.integers(0, 99))
def test_every_point_gets_a_position_of_its_own_even_with_ties(rows, columns, seed):
    points = torch.randint(4, (rows * columns, 2), generator=torch.Generator().manual_seed(seed)).float()
    assert sorted(arrange(points, (rows, columns)).tolist()) == list(range(rows * columns))


def test_a_shuffled_and_stretched_grid_is_put_back():
    points = torch.cartesian_prod(torch.arange(5.0), torch.arange(7.0)).flip(1).exp()
    shuffled = points[torch.randperm(35, generator=torch.Generator().manual_seed(0))]
    assert torch.equal(shuffled[arrange(shuffled, (5, 7))], points)


def test_the_vae_gives_neighbours_similar_images_and_uses_each_once(small):
    likeness = {}
    for kind in ("vae", "random"):
        design = small(assignment=kind, positions=14, vae_steps=150)
        assigned = design.weights["images"]
        assert torch.equal(assigned.unique(dim=0), images(design.spec, "train").pixels[:196].unique(dim=0))
        grid = assigned.float().view(14, 14, 28, 28)
        likeness[kind] = pcc(grid[1:], grid[:-1]).mean()
    assert likeness["vae"] > likeness["random"] + 0.15


def test_more_positions_than_images_are_refused(small):
    with pytest.raises(UserError, match=r"speckle\.positions=70"):
        small(positions=80, step="1 um")
