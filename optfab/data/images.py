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


def window(frame: tuple[int, int], size: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns of `frame` that an image of `size` covers once it is placed."""
    top, left = _corner(frame, size)
    return (
        slice(max(top, 0), min(top + size[0], frame[0])),
        slice(max(left, 0), min(left + size[1], frame[1])),
    )


def place(images: Tensor, frame: tuple[int, int]) -> Tensor:
    """Real or complex images [..., h, w] centred in `frame`: padded with zeros, or cropped to it."""
    height, width = images.shape[-2:]
    top, left = _corner(frame, (height, width))
    return functional.pad(images, (left, frame[1] - width - left, top, frame[0] - height - top))


def unit_peak(images: Tensor) -> Tensor:
    """Each image [..., y, x] over its own peak. Black stays black."""
    peak = images.amax(dim=(-2, -1), keepdim=True)
    return images / torch.where(peak > 0, peak, 1)


def _corner(frame: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """The row and column of a centred image's first pixel; negative where it overhangs."""
    return (frame[0] - size[0]) // 2, (frame[1] - size[1]) // 2
