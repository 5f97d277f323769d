"""Runs the finder's network, and turns what it marks into outlines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from skimage.filters import gaussian
from skimage.measure import find_contours, label
from torch import Tensor
from torch.nn import functional

from cinesr.arrays import Mask
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.evaluation.finder.network import CELL, PIXEL_MM, SIDE, VentricleNet
from cinesr.evaluation.metrics.sampling import Points
from cinesr.kspace.fourier import resample

WEIGHTS = Path(__file__).with_name("ventricle.safetensors")
MASK_MARGIN_MM = 0.75
"""The training masks hold every pixel that an outline touches. In the three training patients that
have both, that makes their radius this much larger than the outlines'."""

Logits = NDArray[np.float32]


@dataclass(frozen=True)
class Crop:
    """The square around the heart that the network sees, whatever matrix an image has."""

    grid: Grid
    """The whole field of view, in the network's pixels."""
    corner: tuple[int, int]

    @classmethod
    def around(cls, centre: Points, grid: Grid) -> "Crop":
        coarse = _network_grid(grid)
        top, left = (round(at - SIDE / 2) for at in centre / coarse.spacing_mm)
        return cls(coarse, (top, left))

    @property
    def pixel_mm2(self) -> float:
        return self.grid.spacing_mm[0] * self.grid.spacing_mm[1]

    def logits(self, frames: Tensor, augmented: bool = False) -> Logits:
        """The finder's (count, 2, SIDE, SIDE) logits for (count, rows, columns) frames.

        With `augmented`, the mean of the eight ways to turn and mirror a square, which is steadier.
        """
        (top, left), (rows, columns) = self.corner, self.grid.shape
        margins = -left, left + SIDE - columns, -top, top + SIDE - rows
        crops = functional.pad(resample(frames, self.grid.shape), margins)
        if not augmented:
            return _run(crops).numpy()
        turns = [
            _run(turned) + _run(turned.mT).mT
            for turned in (crops.rot90(count, (-2, -1)) for count in range(4))
        ]
        back = [each.rot90(-count, (-2, -1)) for count, each in enumerate(turns)]
        return torch.stack(back).mean(0).div(2).numpy()

    def outline(self, logits: Logits, seed: Mask) -> Points | None:
        """The border, to a fraction of a pixel, of the marked region that covers most of `seed`."""
        region = region_at(logits > 0, seed)
        if not region.any():
            return None
        alone = np.pad(np.where(region, logits, -np.abs(logits)), 1, constant_values=-10)
        border = (max(find_contours(alone, 0), key=len) - 0.5 + self.corner) * self.grid.spacing_mm
        radii = border - border.mean(0)
        inwards = radii / np.linalg.norm(radii, axis=1, keepdims=True).clip(MASK_MARGIN_MM)
        return np.asarray(border - MASK_MARGIN_MM * inwards)


def locate_ventricle(loops: Sequence[CineLoop]) -> Points:
    """The place where the slices of a stack agree best that they show a left ventricle."""
    grid = _network_grid(loops[0].grid)
    rows, columns = grid.shape
    firsts = torch.stack([resample(torch.tensor(loop.pixels[0]), grid.shape) for loop in loops])
    padded = functional.pad(firsts, (0, -columns % CELL, 0, -rows % CELL))
    votes = sum(_run(image)[0, 1, :rows, :columns].sigmoid() for image in padded.split(1))
    agreement = gaussian(np.asarray(votes), 12 / PIXEL_MM, mode="constant")
    pixel = np.array(np.unravel_index(agreement.argmax(), grid.shape))
    return np.asarray((pixel + 0.5) * grid.spacing_mm)


def region_at(mask: Mask, seed: Mask) -> Mask:
    """The connected region of `mask` that covers most of `seed`. It is empty if none touches it."""
    regions = label(mask)
    overlaps = np.bincount(regions[seed & mask], minlength=1)
    return np.asarray(mask & (regions == overlaps.argmax()))


def area_mm2(border: Points | None) -> float:
    if border is None:
        return 0.0
    down, across = border.T
    return float(abs(down @ np.roll(across, 1) - across @ np.roll(down, 1)) / 2)


def _network_grid(grid: Grid) -> Grid:
    rows, columns = (max(round(size / PIXEL_MM), 2) for size in grid.field_of_view_mm)
    return grid.resized((rows, columns))


@torch.inference_mode()
def _run(images: Tensor) -> Tensor:
    """Runs the finder in float32 on the CPU, so that every machine draws the same outlines."""
    network = _network()
    return torch.cat([network(batch) for batch in images.split(8)])


@cache
def _network() -> VentricleNet:
    network = VentricleNet()
    network.load_state_dict(load_file(WEIGHTS))
    return network.eval().requires_grad_(False)
