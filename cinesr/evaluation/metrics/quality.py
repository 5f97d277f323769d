"""How close each frame comes to the original: PSNR, SSIM and flicker."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity
from torch import Tensor

from cinesr.kspace.fourier import resample

SCORED_SIDE_PIXELS = 128
"""The side of the square that is scored. The air around a patient would flatter every method."""
_TINY = 1e-12  # keeps the scores of a blank frame finite


@dataclass(frozen=True)
class FrameScores:
    """The scores of each frame of a slice."""

    psnr_db: NDArray[np.float64]
    ssim: NDArray[np.float64]
    flicker: NDArray[np.float64]
    """The mean squared error of each change from one frame to the next."""


@dataclass(frozen=True)
class Quality:
    """Means over frames. Gain, improvement and flicker are relative to zero-filling."""

    frames: int
    psnr_db: float
    gain_db: float
    ssim: float
    improved_percent: float
    flicker_ratio: float


def score_frames(original: Tensor, frames: Tensor, cyclic: bool) -> FrameScores:
    """Scores each frame against the original's.

    Both are (count, rows, columns) over one field of view; the original's grid is used.
    """
    rows, columns = original.shape[1:]
    top, left = max(rows - SCORED_SIDE_PIXELS, 0) // 2, max(columns - SCORED_SIDE_PIXELS, 0) // 2
    truth, estimate = (
        each[:, top : top + SCORED_SIDE_PIXELS, left : left + SCORED_SIDE_PIXELS]
        .abs()
        .double()
        .numpy()
        for each in (original, resample(frames, (rows, columns)))
    )
    peaks, error = truth.max((1, 2)) + _TINY, estimate - truth
    ssim = [
        structural_similarity(*pair, data_range=peak)
        for *pair, peak in zip(truth, estimate, peaks, strict=True)
    ]
    change = np.diff(np.concatenate([error, error[:1]]) if cyclic else error, axis=0)
    return FrameScores(
        psnr_db=10 * np.log10(peaks**2 / ((error**2).mean((1, 2)) + _TINY**2)),
        ssim=np.array(ssim),
        flicker=(change**2).mean((1, 2)) + _TINY**2,
    )


def summarise_quality(
    slices: Sequence[FrameScores], baseline: Sequence[FrameScores]
) -> Quality | None:
    if not slices:
        return None
    ours, theirs = _joined(slices), _joined(baseline)
    return Quality(
        frames=len(ours.ssim),
        psnr_db=float(ours.psnr_db.mean()),
        gain_db=float((ours.psnr_db - theirs.psnr_db).mean()),
        ssim=float(ours.ssim.mean()),
        improved_percent=100 * float((ours.ssim > theirs.ssim).mean()),
        flicker_ratio=float(np.sqrt(ours.flicker.mean() / theirs.flicker.mean())),
    )


def _joined(slices: Sequence[FrameScores]) -> FrameScores:
    return FrameScores(
        np.concatenate([each.psnr_db for each in slices]),
        np.concatenate([each.ssim for each in slices]),
        np.concatenate([each.flicker for each in slices]),
    )
