"""Data sets as tensors, and the resizing and placing of images in a frame."""

from optfab.data.datasets import DATASETS, load
from optfab.data.images import place, resize, unit_peak
from optfab.data.labelled import Images

__all__ = ["DATASETS", "Images", "load", "place", "resize", "unit_peak"]
