"""One slice's frames, as the network sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cinesr.dicom.geometry import Grid


@dataclass(frozen=True)
class CineLoop:
    pixels: NDArray[np.float32]
    """(frames, rows, columns) in time order and real units; brighter is more signal."""
    grid: Grid
    acquired_matrix: tuple[int, int] | None
    """The k-space samples across the stored field of view, if the header claims any."""
    wraps: bool
    """Whether the last frame flanks the first."""
