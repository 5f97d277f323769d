"""One slice in, one checked slice out. The workers and `cinesr enhance` both come through here."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from cinesr.dicom.errors import InputError
from cinesr.dicom.geometry import Grid
from cinesr.dicom.loop import CineLoop
from cinesr.kspace.band import acquired_band
from cinesr.models.inference import Model, load_model
from cinesr.models.network import Task


def enhance_slice(
    loop: CineLoop, model: Model, scale: float = 2.0, on_batch: Callable[[int], None] | None = None
) -> CineLoop:
    """Raises FidelityError rather than return a result that departs from the measurement."""
    acquired = acquired_band(loop.pixels, loop.acquired_matrix)
    grid = loop.grid.refined(acquired, scale)
    frames = torch.tensor(loop.pixels, device=model.device)
    sharp = model.super_resolve(frames, Task(acquired, grid.shape), loop.wraps, on_batch)
    return replace(loop, pixels=sharp.cpu().numpy(), grid=grid, acquired_matrix=acquired)


def enhance_array(
    frames: ArrayLike,
    *,
    acquired_matrix: tuple[int, int] | None = None,
    scale: float = 2.0,
    wraps: bool = True,
    model: str | Path = "default",
    device: str = "auto",
) -> NDArray[np.float32]:
    """Sharpens one slice's (frames, rows, columns) magnitude images, which have square pixels.

    The result has the same units and field of view. `acquired_matrix` is the k-space samples
    along (rows, columns); without it the spectrum decides. `wraps` says that the last frame
    flanks the first.
    """
    if np.iscomplexobj(frames):
        raise InputError("the frames are complex; pass their magnitude")
    pixels = np.ascontiguousarray(frames, np.float32)
    if pixels.ndim != 3 or not pixels.size:
        raise InputError(f"the array must be (frames, rows, columns), not {pixels.shape}")
    if not np.isfinite(pixels).all():
        raise InputError("the frames hold a value that is not finite")
    loop = CineLoop(pixels, Grid(pixels.shape[1:], (1.0, 1.0)), acquired_matrix, wraps)
    return enhance_slice(loop, load_model(model, device), scale).pixels
