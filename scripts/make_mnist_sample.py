"""Make the MNIST sample that ships in the package: python scripts/make_mnist_sample.py FOLDER_OF_IDX_FILES"""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np

from optfab.data import load
from optfab.data.idx import UNSIGNED_BYTES
from optfab.data.mnist import MNIST, SAMPLE

WHOLE_DIGIT = 3
OF_OTHER_DIGITS = {"train": 500, "test": 100}


def write_idx(path: Path, array: np.ndarray) -> None:
    header = UNSIGNED_BYTES + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder with MNIST's four IDX files")
    parser.add_argument("--out", type=Path, default=SAMPLE, help="default: the package's own sample")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for split, count in OF_OTHER_DIGITS.items():
        whole = load("mnist", split, path=arguments.source)
        labels = whole.labels.numpy()
        keep = labels == WHOLE_DIGIT
        for digit in range(10):
            keep[np.flatnonzero(labels == digit)[:count]] = True
        for name, array in zip(MNIST.file_names(split), (whole.pixels.numpy(), labels), strict=True):
            write_idx(arguments.out / f"{name}.gz", array[keep])
        print(f"{split}: {keep.sum()} images")


if __name__ == "__main__":
    main()
