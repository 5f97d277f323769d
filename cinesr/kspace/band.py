"""The rectangle of k-space that a scanner measured."""

import numpy as np
from numpy.typing import NDArray


def acquired_band(pixels: NDArray[np.float32], claimed: tuple[int, int] | None) -> tuple[int, int]:
    """The samples measured along (rows, columns) of (frames, rows, columns) `pixels`."""
    rows, columns = pixels.shape[-2:]
    return (min(claimed[0], rows), min(claimed[1], columns)) if claimed else (rows, columns)
