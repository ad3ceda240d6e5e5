from optfab import spec
from optfab.reporting.scores import caveats, footnotes, score_table


def test_scores_stand_beside_their_baselines_and_unknown_ones_are_kept():
    scores = {"inputs": 9, "fid": 37.04, "fid_floor": 5.0, "fid_black": 343.0, "speckle_contrast": 0.98765}
    assert score_table(scores, "").rows == [
        ["FID (lower is better)", "37.0", "real against real: 5.0; a black frame: 343.0"],
        ["speckle_contrast", "0.9877", ""],
    ]


def test_copies_and_few_beams_are_stated():
    beams, array = (spec.parse({}, {"name": "x", "source.kind": kind}) for kind in ("beams", "array"))
    copies, variety = caveats({"neighbours": 9, "near_copies": 0.5}, beams)
    assert "50.0% of the pictures are near-copies" in copies and "about 9 different" in variety
    assert caveats({"neighbours": 300, "near_copies": 0.0}, array) == []


def test_empty_scores_are_called_empty():
    constant = {"discriminator_accuracy_real": 1.0, "discriminator_accuracy_fake": 0.02}
    assert "same answer" in footnotes(constant)[0]
    assert "black frame" in footnotes({"ssim_paper": 0.95, "ssim_paper_black": 0.966})[0]
    assert footnotes({"ssim_paper": 0.97, "ssim_paper_black": 0.966}) == []
