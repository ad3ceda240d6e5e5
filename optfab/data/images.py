"""Resizing, placing and scaling of images [..., y, x]. All of it is differentiable."""

import torch
from torch import Tensor
from torch.nn import functional


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Float images [..., h, w] at `size`: bilinear between pixel centres, antialiased where they shrink."""
    height, width = images.shape[-2:]
    if (height, width) == tuple(size):
        return images
    resized = functional.interpolate(
        images.reshape(-1, 1, height, width),
        size=tuple(size),
        mode="bilinear",
        align_corners=False,
        antialias=size[0] < height or size[1] < width,
    )
    return resized.reshape(*images.shape[:-2], *size)


def place(images: Tensor, frame: tuple[int, int]) -> Tensor:
    """Real or complex images [..., h, w] centred in `frame`: padded with zeros, or cropped to it.

    An odd margin is smaller at the top and left, so that cropping undoes padding.
    """
    height, width = images.shape[-2:]
    top, left = int((frame[0] - height) / 2), int((frame[1] - width) / 2)
    return functional.pad(images, (left, frame[1] - width - left, top, frame[0] - height - top))


def unit_peak(images: Tensor) -> Tensor:
    """Each image [..., y, x] over its own peak. Black stays black."""
    peak = images.amax(dim=(-2, -1), keepdim=True)
    return images / torch.where(peak > 0, peak, 1)
