"""The kinds of NumPy array that hold pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Stored = NDArray[np.integer[Any]]
"""Pixel values as a DICOM file holds them."""
Signal = NDArray[np.float32]
"""Pixels in real units; brighter is more signal."""
Mask = NDArray[np.bool_]
