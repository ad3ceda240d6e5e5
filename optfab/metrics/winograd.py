"""Convolution by Winograd's minimal filtering, which takes a third of the products of a direct sum.

Along one axis, m outputs of a k-tap filter g come from m + k − 1 inputs d as Aᵀ[(G g) ⊙ (Bᵀ d)]. A and G
evaluate polynomials at m + k − 1 points, and B interpolates there. Arrays are [n, y, x, channels].
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

TILE = {1: 1, 3: 4, 5: 4, 7: 6}  # m for each k; longer tiles are faster, but lose digits in float32
CHUNK = 2**19  # elements worked on at a time, so that they stay in a CPU's cache
FEWEST_INPUTS = 48  # with fewer channels, the transforms cost more than they save


def convolution(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """The unpadded, stride-1 convolution with `weight` [outputs, inputs, k_y, k_x].

    It gives whole tiles only, so the output's height and width should be multiples of TILE[k].
    """
    outputs, inputs, *kernel = weight.shape
    (a_y, g_y, b_y), (a_x, g_x, b_x) = (_matrices(taps, weight) for taps in kernel)
    filters = torch.kron(g_y, g_x) @ weight.permute(2, 3, 1, 0).reshape(-1, inputs * outputs)
    filters = filters.view(-1, inputs, outputs)
    tile_y, tile_x = len(a_y), len(a_x)

    def convolve(values: Tensor) -> Tensor:
        tiles = values.unfold(1, len(b_y), tile_y).unfold(2, len(b_x), tile_x)
        count, rows, columns = tiles.shape[:3]
        result = values.new_empty(count, rows, tile_y, columns, tile_x, outputs)
        step = count if values.is_cuda else max(CHUNK // tiles[0].numel(), 1)
        for source, target in zip(tiles.split(step), result.split(step), strict=True):
            points = _transform(b_y, b_x, source.permute(4, 5, 0, 1, 2, 3).contiguous())
            products = _transform(a_y, a_x, torch.bmm(points.view(len(filters), -1, inputs), filters))
            target.permute(2, 4, 0, 1, 3, 5).copy_(products.view(tile_y, tile_x, -1, rows, columns, outputs))
        return result.view(count, rows * tile_y, columns * tile_x, outputs)

    return convolve


def _transform(down: Tensor, across: Tensor, values: Tensor) -> Tensor:
    """Multiply the first axis of `values` by one matrix, and the second by the other."""
    if len(down) > 1:
        values = down @ values.view(down.shape[1], -1)
    if len(across) > 1:
        values = torch.bmm(across.expand(len(down), -1, -1), values.view(len(down), across.shape[1], -1))
    return values


def _matrices(taps: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Aᵀ, G and Bᵀ. The points tan θ are evenly spaced in θ, which keeps all three well conditioned."""
    count = TILE[taps] + taps - 1
    angles = torch.arange(count, dtype=torch.float64)[:, None] * math.pi / count

    def evaluate(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    a, g, b = evaluate(TILE[taps]).T, evaluate(taps), evaluate(count).inverse().T
    return a.to(like).contiguous(), g.to(like), b.to(like).contiguous()
