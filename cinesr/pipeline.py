"""One slice in, one checked slice out. The workers and `cinesr enhance` both come through here."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cinesr.arrays import Stored
from cinesr.dicom.cine.decoding import DecodedSlice
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.errors import InputError
from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError, FidelityError, MismatchError
from cinesr.fidelity import find_inconsistency
from cinesr.kspace.band import measure_band
from cinesr.models.base import SrRequest
from cinesr.models.devices import to_device, to_host
from cinesr.models.inference import Model, load_model
from cinesr.models.strength import DEFAULT_DENOISE, applied_denoise

OnWarning = Callable[[CinesrError], None]
MAX_UNSPLIT_FRAMES, MAX_FRAMES_A_PART = 64, 28
"""A loop longer than the first, as in real time, goes in parts of up to the second: about a beat.
Else memory would grow by twenty times each frame."""


def enhance_slice(
    loop: CineLoop,
    model: Model,
    scale: float = 2.0,
    on_warning: OnWarning | None = None,
    *,
    denoise: float = DEFAULT_DENOISE,
) -> CineLoop:
    """Takes the share `denoise` of the noise out of a loop and sharpens it, in its own units.

    A model that does not suit the loop raises MismatchError, and a result that departs from the
    measurement FidelityError. For research, `on_warning` is given these errors instead.
    """
    request, grid = _request_and_grid(loop, model, scale, denoise, on_warning)
    pixels = np.empty((len(loop.pixels), *grid.shape), np.float32)
    for part, sharp in _super_resolve(loop, model, request, None, on_warning):
        pixels[part] = to_host(sharp)
    return replace(loop, pixels=pixels, grid=grid, acquired_matrix=request.acquired)


def enhance_stored(
    source: DecodedSlice,
    model: Model,
    scale: float = 2.0,
    on_batch: Callable[[int], None] | None = None,
    on_warning: OnWarning | None = None,
    *,
    denoise: float = DEFAULT_DENOISE,
) -> Stored:
    """Enhances a slice and rounds it on the device, so that only stored values come back.

    `on_batch` is told how many more frames are done.
    """
    request, grid = _request_and_grid(source.loop, model, scale, denoise, on_warning)
    stored = np.empty((len(source.rescales), *grid.shape), _stored_dtype(source))
    for part, sharp in _super_resolve(source.loop, model, request, on_batch, on_warning):
        stored[part] = round_to_stored(sharp, source, part)
    return stored


@torch.inference_mode()
def round_to_stored(signal: Tensor, source: DecodedSlice, part: slice = slice(None)) -> Stored:
    """Rounds to each source frame's own units: clipped, never wrapped. `signal` is overwritten."""
    # Ringing must not turn a magnitude negative, even where the stored range has room.
    floor = min(0.0, float(source.loop.pixels.min()))
    for frame, rescale in zip(signal, source.rescales[part], strict=True):
        frame.clamp_(min=floor).sub_(rescale.intercept).div_(rescale.slope)
        frame.round_().clamp_(*rescale.pixel_format.range)
    return to_host(signal.to(getattr(torch, _stored_dtype(source).name)))


def _stored_dtype(source: DecodedSlice) -> np.dtype[Any]:
    return np.result_type(*{rescale.pixel_format.dtype for rescale in source.rescales})


def _request_and_grid(
    loop: CineLoop, model: Model, scale: float, denoise: float, on_warning: OnWarning | None
) -> tuple[SrRequest, Grid]:
    """What to ask of the network, and the grid of its result."""
    acquired, nominal = measure_band(loop.pixels, loop.acquired_matrix)
    grid = loop.output_grid(nominal, scale)
    strength = applied_denoise(model.checkpoint.card.architecture, denoise)
    request = SrRequest(acquired, grid.shape, loop.radial, strength or 0.0)
    if mismatch := model.network.mismatch(request):
        warn = on_warning or _raise
        warn(MismatchError(f"the model {model.checkpoint.name} does not suit it: {mismatch}"))
    return request, grid


def _super_resolve(
    loop: CineLoop,
    model: Model,
    request: SrRequest,
    on_batch: Callable[[int], None] | None,
    on_warning: OnWarning | None,
) -> Iterator[tuple[slice, Tensor]]:
    """Each part of the loop with its checked result, which is still on the device."""
    frames, warn = to_device(loop.pixels, model.device), on_warning or _raise
    count = len(frames)
    parts = 1 if count <= MAX_UNSPLIT_FRAMES else math.ceil(count / MAX_FRAMES_A_PART)
    for start, stop in pairwise(count * number // parts for number in range(parts + 1)):
        part = slice(start, stop)
        sharp = model.super_resolve(frames, request, loop.cyclic, on_batch, part)
        if inconsistency := find_inconsistency(
            frames[part], sharp, request.acquired, loop.radial, start
        ):
            warn(FidelityError(f"the result failed the fidelity check: {inconsistency}"))
        yield part, sharp


def _raise(error: CinesrError) -> None:
    raise error


def enhance_array(
    frames: ArrayLike,
    *,
    acquired_matrix: tuple[int, int] | None = None,
    scale: float = 2.0,
    denoise: float = DEFAULT_DENOISE,
    wraps: bool = True,
    model: str | Path = "default",
    device: str = "auto",
) -> NDArray[np.float32]:
    """Sharpens one slice's (frames, rows, columns) magnitude images, which have square pixels.

    The result has the same units and field of view. `acquired_matrix` is the k-space samples
    along (rows, columns); without it the spectrum decides. `wraps` says that the last frame
    flanks the first. `denoise` is the share of the noise to take out.
    """
    try:
        pixels = np.asarray(frames).astype(np.float32, order="C", casting="same_kind")
    except (TypeError, ValueError):
        raise InputError("the frames must be one array of real numbers, not complex ones") from None
    if pixels.ndim != 3 or not pixels.size:
        raise InputError(f"the array must be (frames, rows, columns), not {pixels.shape}")
    if not np.isfinite(pixels).all():
        raise InputError("the frames hold a value that is not finite")
    if acquired_matrix is not None:
        if np.shape(acquired_matrix) != (2,) or not min(acquired_matrix) >= 1:
            raise InputError(f"the acquired matrix must be two counts, not {acquired_matrix}")
        acquired_matrix = round(acquired_matrix[0]), round(acquired_matrix[1])
    loop = CineLoop(pixels, Grid(pixels.shape[1:], (1.0, 1.0)), acquired_matrix, wraps)
    return enhance_slice(loop, load_model(model, device), scale, denoise=denoise).pixels
