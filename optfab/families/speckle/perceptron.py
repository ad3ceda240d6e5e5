"""Small digital networks as plain arrays, which a design can store."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu


def initial(widths: Sequence[int], generator: torch.Generator) -> list[Tensor]:
    """Random layers [inputs + 1, outputs], whose last row is the bias."""
    return [
        torch.randn(inputs + 1, outputs, generator=generator) / math.sqrt(inputs)
        for inputs, outputs in pairwise(widths)
    ]


def apply(layers: Sequence[Tensor], values: Tensor) -> Tensor:
    """[n, inputs] to [n, outputs], with a leaky rectifier between layers."""
    for number, layer in enumerate(layers):
        matrix, bias = layer.split(len(layer) - 1)
        values = torch.addmm(bias, leaky_relu(values, 0.1) if number else values, matrix)
    return values
