"""Band-limited resampling. Every grid covers the same field of view, edge to edge."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

Shape = tuple[int, int]


@dataclass(frozen=True)
class Taper:
    """A filter along one axis: whole up to `start` cycles, and nothing beyond `end`."""

    start: float
    end: float


UNTAPERED = Taper(math.inf, math.inf)


@dataclass(frozen=True)
class KSpace:
    """The k-space of real images, transformed once for all the grids that they are wanted on."""

    half: Tensor
    shape: Shape
    tapers: tuple[Taper, Taper]


def frequencies(size: int, device: torch.device | None = None) -> Tensor:
    """Cycles across the field of view of each bin of a `size`-point transform."""
    return torch.fft.ifftshift(torch.arange(size, device=device) - size // 2)  # type: ignore[no-any-return]


def resample(images: Tensor, shape: Shape) -> Tensor:
    """Zero-fills or truncates k-space: real (..., rows, columns) to real (..., *shape).

    Intensities are kept, and so is the centre of the image, not the first pixel.
    """
    return images if images.shape[-2:] == shape else to_images(shape, to_kspace(images))


def to_kspace(images: Tensor, down: Taper = UNTAPERED, across: Taper = UNTAPERED) -> KSpace:
    half = torch.fft.rfft2(images, norm="forward")
    return KSpace(half, (images.shape[-2], images.shape[-1]), (down, across))


def to_images(shape: Shape, *parts: KSpace) -> Tensor:
    """The sum of the parts' images, on a grid of `shape`."""
    total = parts[0].half.new_zeros(*parts[0].half.shape[:-2], shape[0], shape[1] // 2 + 1)
    for part in parts:
        upper, lower = _weights(part.shape, shape, part.tapers, total.device)
        for rows, weights in (slice(len(upper)), upper), (slice(-len(lower), None), lower):
            if len(weights):
                window = ..., rows, slice(weights.shape[1])
                total[window].addcmul_(part.half[window], weights)
    return torch.fft.irfft2(total, shape, norm="forward")  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=16)
@torch.inference_mode(False)  # a cached tensor must be usable in training too
def _weights(
    old: Shape, new: Shape, tapers: tuple[Taper, Taper], device: torch.device
) -> tuple[Tensor, Tensor]:
    """The weights of the bins that both grids hold: rows from frequency 0 up, and those below."""
    down, across = map(_axis_weights, old, new, tapers)
    if 2 * (len(across) - 1) == new[1]:
        across[-1] *= 2  # half a spectrum leaves out the negative frequency, which shares its bin
    upper, lower = (each[:, None] * across for each in (down, down[1:].flip(0).conj()))
    return upper.to(device, torch.complex64), lower.to(device, torch.complex64)


def _axis_weights(old: int, new: int, taper: Taper) -> Tensor:
    """The filter, and the phase that moves the first pixel's centre to its new place."""
    cycles = torch.arange(min(old, new) // 2 + 1, dtype=torch.float64)
    along = ((cycles - taper.start) / (taper.end - taper.start)).clamp(max=1)
    gain = torch.where(cycles <= taper.start, 1, (1 + (along * math.pi).cos()) / 2)
    gain[2 * cycles == old] /= 2  # that bin stands for both signs of its frequency
    return gain * torch.exp(1j * math.pi * cycles * (1 / new - 1 / old))
