"""The border that a scanner sets to zero, where it has corrected distortion or cropped the view.

Its edge is no anatomy. Taken for some, it would ring into the tissue and be given a bright rim. So
the image is continued smoothly across the edge, and the result is blanked in the same place.
"""

import torch
from torch import Tensor

from cinesr.kspace.fourier import Shape

FILL_RADIUS = 24
"""Stored pixels from the edge, within which the continuation has faded away."""


def fill_blank(frames: Tensor, measured: Tensor) -> Tensor:
    """Gives each blank pixel the mean, over the loop, of the nearest measured ones."""
    down, across = (_distance_weights(size, frames.device) for size in measured.shape)
    weights = (1 - measured) / (down @ measured @ across + 1e-4)
    return frames + down @ frames.mean(0) @ across * weights


def region_on(measured: Tensor, shape: Shape) -> Tensor:
    """The share of each pixel that the region covers, on another grid over the field of view."""
    down, across = (
        _overlaps(old, new, measured.device) for old, new in zip(measured.shape, shape, strict=True)
    )
    return down @ measured @ across.T


def _overlaps(old: int, new: int, device: torch.device) -> Tensor:
    """The share of each new pixel that lies in each old one, as (new, old)."""
    edges = torch.arange(old + 1, device=device) * (new / old)
    return (edges - torch.arange(new, device=device)[:, None]).clamp(0, 1).diff()


def _distance_weights(size: int, device: torch.device) -> Tensor:
    """Weights, (size, size), that fall with distance round the field of view as k-space sees it."""
    index = torch.arange(size, device=device)
    distance = (index[:, None] - index).abs()
    distance = distance.minimum(size - distance)
    return (-distance / 1.5).exp() * (distance <= FILL_RADIUS)
