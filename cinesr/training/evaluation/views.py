"""The little of one slice that the report's pictures need."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cinesr.dicom.geometry import Grid
from cinesr.kspace.fourier import resample
from cinesr.training.evaluation.sampling import Field, Points, Values, lattice

SIDE_MM = 120.0
STEP_MM = 0.4


@dataclass(frozen=True)
class View:
    image: Values
    """The heart in the first frame."""
    error: Values
    """Its difference from the original, within the original's matrix."""
    profile: Values
    """(frames, places) along the line across the middle of `image`."""
    cycles_per_mm: Values
    power: Values
    """The spectrum of `image`, averaged over directions."""


def view_of(frames: Tensor, original: Tensor, grid: Grid, centre: Points) -> View:
    points = lattice(centre - SIDE_MM / 2, centre + SIDE_MM / 2, STEP_MM)
    image = Field.of(frames[0], grid).at(points)
    error = Field.of(resample(frames[0], grid.shape) - original[0], grid).at(points)
    line = points[len(points) // 2][None]
    profile = np.concatenate([Field.of(frame, grid).at(line) for frame in frames])

    rows, columns = image.shape
    windowed = image * np.outer(np.hanning(rows), np.hanning(columns))
    radius = np.hypot(np.fft.fftfreq(rows, STEP_MM)[:, None], np.fft.fftfreq(columns, STEP_MM))
    rings = np.rint(radius * SIDE_MM).astype(int).ravel()
    power = np.bincount(rings, np.abs(np.fft.fft2(windowed)).ravel() ** 2) / np.bincount(rings)
    shown = np.arange(min(round(SIDE_MM / max(grid.spacing_mm)), len(power)))
    return View(image, error, profile, shown / SIDE_MM, power[shown])
