"""The noise of a cine, from the change between frames in tissue that does not move."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from skimage.filters import gaussian
from torch import Tensor

from cinesr.kspace.fourier import resample

FRAME_LAG = 2
"""The frames between two that are compared.

Gating and view sharing make neighbours share about half of their noise.
"""


@dataclass(frozen=True)
class StaticTissue:
    """A mask of tissue that does not move, chosen on the original and then read in every image."""

    mask: NDArray[np.bool_]
    bright: float

    @classmethod
    def of(cls, original: Tensor) -> "StaticTissue | None":
        """The half of the tissue that moves least. None for a blank or very short loop."""
        pixels = original.numpy()
        mean = pixels.mean(0)
        bright = float(np.percentile(mean, 99.5))
        if len(pixels) <= FRAME_LAG or bright <= 0:
            return None
        # Smoothed, so that the choice does not follow the original's noise.
        tissue, motion = gaussian(mean, 2) > bright / 10, gaussian(pixels.std(0), 3)
        return cls(tissue & (motion <= np.median(motion[tissue])), bright) if tissue.any() else None

    def noise_percent(self, frames: Tensor) -> float:
        """Its standard deviation on the original's matrix, as a share of bright tissue."""
        values = resample(frames, (len(self.mask), self.mask.shape[1])).numpy()[:, self.mask]
        return (
            100 * float((values[FRAME_LAG:] - values[:-FRAME_LAG]).std() / np.sqrt(2)) / self.bright
        )
