"""The ways of enlarging a scan that are compared: two interpolations, and any models."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cinesr.dicom.cine.loop import CineLoop
from cinesr.errors import CinesrError
from cinesr.kspace.fourier import resample
from cinesr.models.inference import Model
from cinesr.models.strength import DEFAULT_DENOISE
from cinesr.pipeline import enhance_slice

ORIGINAL, ZERO_FILLING, BICUBIC = "original", "zero-filling", "bicubic"


@dataclass(frozen=True)
class ModelSettings:
    """The node's settings that shape a model's result."""

    scale: float = 2.0
    denoise: float = DEFAULT_DENOISE


@dataclass(frozen=True)
class Enlarged:
    """One method's result for one slice."""

    frames: Tensor
    """(count, rows, columns) over the scan's field of view."""
    seconds: float = 0.0
    held: str | None = None
    """Why the node would not send this result."""


def label(model: str) -> str:
    """A model's name or path as the user gave it, unless that would pass for another method."""
    return f"./{model}" if model in (ORIGINAL, ZERO_FILLING, BICUBIC) else model


def enlarge(scan: CineLoop, models: Mapping[str, Model], how: ModelSettings) -> dict[str, Enlarged]:
    """Every method's result by its name, zero-filling first."""
    acquired = scan.acquired_matrix or scan.grid.shape
    shape = scan.grid.refined(acquired, how.scale).shape
    frames = torch.tensor(scan.pixels)

    started = time.perf_counter()
    results = {ZERO_FILLING: Enlarged(resample(frames, shape), time.perf_counter() - started)}

    measured = resample(frames, acquired)[None]
    started = time.perf_counter()
    bicubic = functional.interpolate(measured, shape, mode="bicubic")[0]
    results[BICUBIC] = Enlarged(bicubic, time.perf_counter() - started)

    for name, model in models.items():
        check_failures: list[CinesrError] = []
        started = time.perf_counter()
        sharp = torch.from_numpy(
            enhance_slice(scan, model, how.scale, check_failures.append, denoise=how.denoise).pixels
        )
        seconds = time.perf_counter() - started
        # A pixel that is not finite would spoil every mean, so such a result counts as black.
        scored = sharp if sharp.isfinite().all() else torch.zeros(sharp.shape)
        results[name] = Enlarged(scored, seconds, "; ".join(map(str, check_failures)) or None)
    return results
