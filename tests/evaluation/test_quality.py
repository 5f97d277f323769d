import pytest
import torch

from cinesr.evaluation.metrics.quality import score_frames, summarise_quality
from cinesr.kspace.fourier import resample

ORIGINAL = torch.full((4, 160, 160), 100.0)


def quality(frames, baseline, cyclic=True, original=ORIGINAL):
    return summarise_quality(
        *([score_frames(original, each, cyclic)] for each in (frames, baseline))
    )


def test_half_the_error_gains_six_decibels_on_any_matrix():
    error = torch.tensor([1.0, -1, 1, -1])[:, None, None]
    found = quality(resample(ORIGINAL + error, (320, 320)), ORIGINAL + 2 * error)
    assert (found.psnr_db, found.gain_db) == pytest.approx((40, 6.02), abs=0.01)
    assert (found.improved_percent, found.flicker_ratio) == pytest.approx((100, 0.5), abs=1e-3)


def test_only_the_middle_counts():
    frames = ORIGINAL + 1
    frames[:, :16] = frames[:, :, -16:] = 0
    assert quality(frames, ORIGINAL + 1).gain_db == 0


def test_the_last_frame_flickers_against_the_first_only_in_a_loop():
    drift = torch.arange(4.0)[:, None, None]
    frames, baseline = ORIGINAL + drift, ORIGINAL + drift % 2
    assert quality(frames, baseline, cyclic=False).flicker_ratio == pytest.approx(1)
    assert quality(frames, baseline, cyclic=True).flicker_ratio == pytest.approx(3**0.5)


def test_a_blank_slice_neither_gains_nor_loses():
    blank = torch.zeros(3, 16, 16)
    found = quality(blank, blank, original=blank)
    assert (found.gain_db, found.ssim, found.flicker_ratio) == pytest.approx((0, 1, 1))
