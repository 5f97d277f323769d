"""The little of one slice that the report's pictures need."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cinesr.dicom.geometry import Grid
from cinesr.evaluation.metrics.sampling import (
    OVERSAMPLING,
    ContinuousImage,
    Points,
    Values,
    lattice,
)
from cinesr.kspace.fourier import resample

SIDE_MM = 120.0
STEP_MM = 0.4


@dataclass(frozen=True)
class HeartView:
    """The heart in one slice: an image, an x-t profile and a spectrum."""

    image: Values
    """The heart in the first frame."""
    profile: Values
    """(frames, places) along the line across the middle of `image`."""
    cycles_per_mm: Values
    power: Values
    """The spectrum of `image`, averaged over directions."""


def heart_view(frames: Tensor, grid: Grid, centre: Points) -> HeartView:
    points = lattice(centre - SIDE_MM / 2, centre + SIDE_MM / 2, STEP_MM)
    image = ContinuousImage.of(frames[0], grid).at(points)
    # Enlarging only the row that is wanted spares a fine image for every frame.
    down, across = (OVERSAMPLING * size for size in grid.shape)
    row = min(int(centre[0] / grid.field_of_view_mm[0] * down), down - 1)
    weights = resample(torch.eye(frames.shape[1]), (down, frames.shape[1]))[row : row + 1]
    lines = resample(weights @ frames, (1, across))
    line = points[:1] * (0, 1) + (0.5, 0)
    size_mm = 1.0, grid.field_of_view_mm[1]
    profile = np.concatenate([ContinuousImage(each, size_mm).at(line) for each in lines])

    rows, columns = image.shape
    windowed = image * np.outer(np.hanning(rows), np.hanning(columns))
    radius = np.hypot(np.fft.fftfreq(rows, STEP_MM)[:, None], np.fft.fftfreq(columns, STEP_MM))
    rings = np.rint(radius * SIDE_MM).astype(int).ravel()
    power = np.bincount(rings, np.abs(np.fft.fft2(windowed)).ravel() ** 2) / np.bincount(rings)
    shown = np.arange(min(round(SIDE_MM / max(grid.spacing_mm)), len(power)))
    return HeartView(image, profile, shown / SIDE_MM, power[shown])
