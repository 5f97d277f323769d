"""Reads images of any matrix at the same places in the patient."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cinesr.dicom.geometry import Grid
from cinesr.kspace.fourier import resample

OVERSAMPLING = 4
"""Times the original matrix: so fine that straight lines between pixels blur next to nothing."""

Values = NDArray[np.float64]
Points = NDArray[np.float64]
"""(..., 2): millimetres down and across from the outer corner of the field of view."""


@dataclass(frozen=True)
class ContinuousImage:
    """An image as a function of position."""

    pixels: Tensor
    size_mm: tuple[float, float]

    @classmethod
    def of(cls, frame: Tensor, grid: Grid) -> "ContinuousImage":
        """Zero-fills `frame` to one fine matrix, so that no method's own matrix counts."""
        return cls(
            resample(frame, (OVERSAMPLING * grid.shape[0], OVERSAMPLING * grid.shape[1])),
            grid.field_of_view_mm,
        )

    def at(self, points: Points) -> Values:
        """The image's (a, b) values at (a, b, 2) points."""
        places = torch.tensor(2 * points / self.size_mm - 1).flip(-1).float()
        values = functional.grid_sample(self.pixels[None, None], places[None], align_corners=False)
        return values[0, 0].double().numpy()


def lattice(start: Points, stop: Points, step_mm: float) -> Points:
    """The (rows, columns, 2) points that fill a rectangle."""
    down, across = (np.arange(*ends, step_mm) for ends in zip(start, stop, strict=True))
    return np.stack(np.meshgrid(down, across, indexing="ij"), -1)
