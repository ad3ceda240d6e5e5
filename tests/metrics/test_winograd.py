import pytest
import torch

from optfab.metrics import winograd


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 7), (7, 1), (1, 3), (3, 1)])
def test_the_result_is_the_direct_convolution(kernel, monkeypatch):
    monkeypatch.setattr(winograd, "CHUNK", 2000)
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(5, 4, *kernel, generator=generator)
    values = torch.randn(3, 4, 11 + kernel[0], 23 + kernel[1], generator=generator)
    found = winograd.convolution(weight)(values.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    expected = torch.conv2d(values, weight)
    assert (found - expected).norm() < 1e-5 * expected.norm()
