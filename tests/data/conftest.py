import gzip
import struct

import av
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTFAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def write_idx():
    """Writes both splits of an IDX data set with these labels, and returns their images."""

    def write(folder, labels, prefixes=("train", "t10k"), ending=".gz", joint="-", zipped=True):
        folder.mkdir(parents=True, exist_ok=True)
        labels = np.asarray(labels, np.uint8)
        pixels = np.random.default_rng(0).integers(0, 256, (len(labels), 28, 28), np.uint8)
        for prefix in prefixes:
            for kind, array in (("images", pixels), ("labels", labels)):
                content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
                name = f"{prefix}-{kind}{joint}idx{array.ndim}-ubyte{ending}"
                (folder / name).write_bytes(gzip.compress(content) if zipped else content)
        return pixels

    return write


@pytest.fixture
def write_clip():
    """Writes a clip with a dark 40×16 runner that starts at each of `columns`; None is an empty frame."""

    def write(folder, person, columns, ground=150):
        folder.mkdir(parents=True, exist_ok=True)
        with av.open(str(folder / f"person{person:02}_running_d1_uncomp.avi"), "w") as container:
            stream = container.add_stream("mpeg4", rate=25)
            stream.width, stream.height, stream.bit_rate = 160, 120, 4_000_000
            for column in columns:
                frame = np.full((120, 160), ground, np.uint8)
                if column is not None:
                    frame[60:100, max(column, 0) : column + 16] = 20
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
            container.mux(stream.encode())

    return write
