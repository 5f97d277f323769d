"""Band-limited resampling. Every grid covers the same field of view, edge to edge."""

import functools
import math

import torch
from torch import Tensor

Shape = tuple[int, int]


def frequencies(size: int, device: torch.device | None = None) -> Tensor:
    """Cycles across the field of view of each bin of a `size`-point transform."""
    return torch.fft.ifftshift(torch.arange(size, device=device) - size // 2)  # type: ignore[no-any-return]


def resample(images: Tensor, shape: Shape, keep: float = 1) -> Tensor:
    """Zero-fills or truncates k-space: real (..., rows, columns) to real (..., *shape).

    Intensities are kept, and so is the centre of the image, not the first pixel. With `keep`
    below 1, only that share of the images' own k-space is used.
    """
    # The strided axis is the slow one, so it is done while the image is narrow.
    for axis in (-2, -1) if images.shape[-1] <= shape[1] else (-1, -2):
        images = _resample_axis(images, shape[axis], axis, keep)
    return images


def fade_beyond(images: Tensor, band: int, axis: int) -> Tensor:
    """Leaves `band` samples of k-space along `axis` as they are, and fades the rest to nothing."""
    size = images.shape[axis]
    cycles = torch.arange(size // 2 + 1, device=images.device)
    gain = (((2 * cycles - band) / (size - band)).clamp(0, 1) * (math.pi / 2)).cos() ** 2
    spectrum = torch.fft.rfft(images, dim=axis) * (gain if axis == -1 else gain[:, None])
    return torch.fft.irfft(spectrum, size, dim=axis)  # type: ignore[no-any-return]


def _resample_axis(images: Tensor, size: int, axis: int, keep: float) -> Tensor:
    if images.shape[axis] == size and keep == 1:
        return images
    last = int(keep * images.shape[axis] / 2)
    ramp = _centring_ramp(images.shape[axis], size, images.device)[: last + 1]
    spectrum = torch.fft.rfft(images, dim=axis, norm="forward").narrow(axis, 0, len(ramp))
    spectrum = spectrum * (ramp if axis == -1 else ramp[:, None])
    return torch.fft.irfft(spectrum, size, dim=axis, norm="forward")  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=64)
@torch.inference_mode(False)  # a cached tensor must be usable in training too
def _centring_ramp(old: int, new: int, device: torch.device) -> Tensor:
    """The phase that moves the first pixel's centre by half the change in spacing."""
    shared = min(old, new)
    cycles = torch.arange(shared // 2 + 1, dtype=torch.float64)
    ramp = torch.exp(1j * math.pi * cycles * (1 / new - 1 / old))
    # The coarser grid's last bin stands for both signs of its frequency.
    if shared % 2 == 0 and new != old:
        ramp[-1] *= 0.5 if new > old else 2
    return ramp.to(device, torch.complex64)
