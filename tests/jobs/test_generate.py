from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from optfab.jobs import generate as job


def test_arrays_hold_fresh_pictures_in_every_batch(optfab_cli, stored, monkeypatch):
    monkeypatch.setattr(job, "_PIXELS_AT_ONCE", 3 * 24 * 24)
    design = stored()
    first, again, other = (
        np.load(job.generate(design, count=7, seed=seed, out=f"{name}.npy").path)
        for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    )
    assert (first.shape, first.dtype) == ((7, 24, 24), np.float32)
    assert len(np.unique(first, axis=0)) == 7 and np.allclose(first.max((1, 2)), 1)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_sheet_shows_the_same_pictures(optfab_cli, stored):
    stored()
    optfab_cli("generate", "--count", 5, "--window")
    optfab_cli("generate", "--count", 5, "--window", "--out", "pictures.NPY")
    sheet, pictures = np.asarray(Image.open("reports/small-pictures.png")), np.load("pictures.NPY")
    assert sheet.shape == (26, 40) and pictures.shape == (5, 12, 12)
    np.testing.assert_allclose(sheet[14:, 14:26] / 255, pictures[4], atol=0.51 / 255)
    assert "small-pictures-2.png" in optfab_cli("generate").stdout


def test_a_fixed_source_makes_one_picture(optfab_cli, stored):
    stored("masks")
    assert "fixed" in optfab_cli("generate", "--out", "one.npy").stderr
    assert np.load("one.npy").shape == (1, 24, 24)


@pytest.mark.parametrize(
    ("family", "arguments", "cause"),
    [
        ("classifier", [], "optfab evaluate"),
        ("optical-gan", ["--count", 0], "--count"),
        ("optical-gan", ["--count", 10**9], "--count"),
        ("optical-gan", ["--out", "pictures.jpg"], ".npy"),
    ],
)
def test_mistakes(optfab_cli, stored, family, arguments, cause):
    stored(family)
    assert cause in optfab_cli("generate", *arguments, status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["designs"]
