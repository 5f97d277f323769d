"""What a scanner would have stored, had it measured less of k-space."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cinesr.kspace.fourier import Shape, frequencies


@dataclass(frozen=True)
class Acquisition:
    """A Cartesian acquisition. The defaults are ideal truncation."""

    matrix: Shape
    noise: float = 0.0
    """Standard deviation of each part of the complex noise, in the image before any filter."""
    taper_from: float = 1.0
    """Where in the band, from 0 at the centre to 1 at the edge, the k-space filter sets in."""
    edge_gain: float = 1.0
    """What the filter leaves of the band's edge."""
    round_filter: bool = False
    """The filter falls with the radius, as GE's does, instead of along each axis."""
    partial_fourier: tuple[float, float] = (1.0, 1.0)
    """The measured share of the band along each axis; the rest is left zero."""


def acquire(
    images: Tensor,
    acquisition: Acquisition,
    shape: Shape,
    generator: torch.Generator | None = None,
    noise: Tensor | None = None,
) -> Tensor:
    """Real or complex (..., rows, columns) to the magnitude images (..., *shape) of that scan.

    `shape` covers the same field of view, and neither it nor `images` is smaller than the matrix.
    `noise` is (..., *matrix), and adds to the acquisition's white noise.
    """
    rows, columns = (frequencies(size) for size in acquisition.matrix)
    measured = torch.fft.fft2(images, norm="forward")[..., rows[:, None], columns]
    if acquisition.noise:
        white = torch.randn(measured.shape, dtype=measured.dtype, generator=generator)
        measured += white * (acquisition.noise * math.sqrt(2 / math.prod(acquisition.matrix)))
    if noise is not None:
        measured += torch.fft.fft2(noise, norm="forward")
    down, across = (
        torch.exp(1j * math.pi * cycles * (1 / new - 1 / old))
        for cycles, new, old in zip((rows, columns), shape, images.shape[-2:], strict=True)
    )
    stored = measured.new_zeros(*measured.shape[:-2], *shape)
    stored[..., rows[:, None], columns] = measured * (_window(acquisition) * down[:, None] * across)
    return torch.fft.ifft2(stored, norm="forward").abs()  # type: ignore[no-any-return]


def _window(acquisition: Acquisition) -> Tensor:
    down, across = (frequencies(size) / (size / 2) for size in acquisition.matrix)
    down = down[:, None]

    def gain(position: Tensor) -> Tensor:
        along = (position.abs() - acquisition.taper_from) / max(1 - acquisition.taper_from, 1e-6)
        angle = along.clamp(min=0) * math.acos(2 * acquisition.edge_gain - 1)
        return 0.5 + 0.5 * angle.clamp(max=math.pi).cos()

    window = gain(down.hypot(across)) if acquisition.round_filter else gain(down) * gain(across)
    last_down, last_across = (2 * share - 1 for share in acquisition.partial_fourier)
    return window * (down <= last_down) * (across <= last_across)
