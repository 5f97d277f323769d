"""Golden-angle radial undersampling, and the gridded images that a scanner makes of it."""

import math
from typing import Any

import finufft
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cinesr.kspace.fourier import Shape

GOLDEN_ANGLE = math.pi * (math.sqrt(5) - 1) / 2
"""111.246 degrees (Winkelmann et al., IEEE Transactions on Medical Imaging 2007)."""
OVERSAMPLING = 2
"""Along each spoke, as scanners read it."""
_NUFFT: dict[str, Any] = {"eps": 1e-4, "nthreads": 1}  # threads add up in a varying order


def undersample(frames: Tensor, spokes: int, first_spoke: int = 0) -> Tensor:
    """Real (count, rows, columns) to magnitude images of `spokes` each. The angle runs on."""
    rows, columns = frames.shape[1:]
    gridded = []
    for number, frame in enumerate(frames.numpy().astype(np.complex64)):
        angles = GOLDEN_ANGLE * (first_spoke + number * spokes + np.arange(spokes))
        (y, x), areas = trajectory(angles, (rows, columns))
        measured = finufft.nufft2d2(y, x, frame, isign=-1, **_NUFFT)
        gridded.append(finufft.nufft2d1(y, x, measured * areas, frame.shape, isign=1, **_NUFFT))
    return torch.from_numpy(np.stack(gridded)).abs()


def trajectory(
    angles: NDArray[np.floating[Any]], shape: Shape
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The (2, samples) places in radians a pixel, and the share of k-space that each stands for.

    That share compensates for density. It grows with the radius, and with the gaps to the
    neighbouring spokes, which golden angles leave uneven.
    """
    count = OVERSAMPLING * max(shape)
    steps = np.arange(count) - count // 2
    directions = np.stack([np.sin(angles), np.cos(angles)])
    points = directions[..., None] * (2 * np.pi * steps / count)

    order = np.argsort(angles % np.pi)
    gaps = np.diff(angles[order] % np.pi, append=angles[order[0]] % np.pi + np.pi)
    wedges = np.empty_like(angles)
    wedges[order] = (gaps + np.roll(gaps, 1)) / 2
    # A sixth at the centre is the trapezoidal rule's end correction, which keeps the mean right.
    areas = wedges[:, None] * np.maximum(np.abs(steps), 1 / 6) / count**2
    return points.reshape(2, -1).astype(np.float32), areas.ravel().astype(np.float32)
