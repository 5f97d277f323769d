"""One slice's frames, as the network sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cinesr.dicom import limits
from cinesr.dicom.geometry import Grid


@dataclass(frozen=True)
class CineLoop:
    """One slice's frames in time order, with their geometry and how they were acquired."""

    pixels: NDArray[np.float32]
    """(frames, rows, columns) in time order and real units; brighter is more signal."""
    grid: Grid
    acquired_matrix: tuple[int, int] | None
    """The k-space samples across the stored field of view, if the header claims any."""
    cyclic: bool
    """Whether the last frame leads into the first."""
    radial: bool = False
    """Whether the header says that k-space was sampled along spokes."""
    nominal_matrix: tuple[int, int] | None = None
    """What its stack's output is sized for, in place of its own acquired matrix."""

    def output_grid(self, acquired: tuple[int, int], scale: float) -> Grid:
        """The result's grid. Raises `LimitError` if the loop would be too large on it."""
        grid = self.grid.refined(self.nominal_matrix or acquired, scale)
        megapixels = len(self.pixels) * grid.shape[0] * grid.shape[1] / 1e6
        limits.check_limit(
            "the result's size in megapixels", megapixels, limits.MAX_OUTPUT_MEGAPIXELS_PER_SLICE
        )
        return grid
