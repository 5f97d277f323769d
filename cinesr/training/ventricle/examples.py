"""The finder's examples: outlined stills and empty slices, as other scanners might show them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from cinesr.errors import CinesrError
from cinesr.evaluation.finder.network import PIXEL_MM, SIDE
from cinesr.folders import read_loops

SOURCE_PIXEL_MM = 1.33
"""As is usual in the Sunnybrook cines. It also brings the pig's heart to a human size."""
MISMATCHED = "SC-N-03-"
"""Some of this patient's masks belong to other images."""
EMPTY_SLICES = {
    "SCD0000101": (1, 11, 12),
    "SCD0000201": (1, 2, 12, 13),
    "SCD0002001": (1, 10, 11),
    "pig-short-axis": (17, 18, 19, 20),
}
"""Slices beyond base or apex in `train/`, counted in stack order. In the first two stacks they are
those that the data's authors did not outline; the rest are model-labelled."""
EMPTY_SHARE = 0.16
OFF_CENTRE_SHARE = 0.15
"""Of crops that lie anywhere, so that the stomach and the aorta are seen too."""


@dataclass(frozen=True)
class Labelled:
    frames: Tensor
    """(count, rows, columns)."""
    mask: Tensor
    """(rows, columns), 1 in the cavity of every frame."""


def read_labelled(data: Path) -> tuple[list[Labelled], list[Labelled]]:
    """The outlined stills, and the loops that hold no ventricle."""
    stills = [
        Labelled(
            _read_picture(data / "stills/images" / mask.name)[None],
            (_read_picture(mask) > 0).float(),
        )
        for mask in sorted(data.glob("stills/masks/[!.]*.png"))
        if not mask.name.startswith(MISMATCHED)
    ]
    if not stills:
        raise CinesrError(f"There are no masks in {data / 'stills/masks'}.")
    empty = [
        Labelled(torch.tensor(loop.pixels), torch.zeros(loop.grid.shape))
        for name, numbers in EMPTY_SLICES.items()
        for number, loop in enumerate((each.loop for each in read_loops(data / "train" / name)), 1)
        if number in numbers
    ]
    return stills, empty


def draw_batch(
    stills: list[Labelled], empty: list[Labelled], size: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Images and soft masks, (size, SIDE, SIDE), and which of them come from outlined stills."""
    is_outlined = rng.random(size) >= EMPTY_SHARE
    sources = [stills if each else empty for each in is_outlined]
    crops = [_crop(each[rng.integers(len(each))], rng) for each in sources]
    images = torch.stack([_rescan(image, rng) for image, _ in crops])
    return images, torch.stack([mask for _, mask in crops]), torch.from_numpy(is_outlined)


def _read_picture(path: Path) -> Tensor:
    try:
        return torch.tensor(np.asarray(Image.open(path).convert("F")))
    except OSError:
        raise CinesrError(f"{path} is not a readable picture.") from None


def _crop(source: Labelled, rng: np.random.Generator) -> Tensor:
    """Image and mask, (2, SIDE, SIDE): turned, mirrored, stretched and bent at random."""
    shape = np.array(source.mask.shape)
    inside = source.mask.nonzero().numpy()
    centre = inside.mean(0) if len(inside) else shape / 2
    centre = (
        centre + rng.normal(0, 70 if rng.random() < OFF_CENTRE_SHARE else 11, 2) / SOURCE_PIXEL_MM
    )
    angle = rng.uniform(0, 2 * math.pi)
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    # Most of the stills show dilated hearts, so shrinking is likelier than enlarging.
    stretch = np.exp(rng.uniform(-0.2, 0.42) + rng.normal(0, 0.06, 2)) * (1, rng.choice((-1, 1)))
    steps = np.linspace(-1, 1, 7) * (SIDE - 1) * PIXEL_MM / 2
    knots_mm = np.stack(np.meshgrid(steps, steps, indexing="ij"), -1) @ turn * stretch
    knots_mm += rng.normal(0, rng.uniform(0, 3.5), knots_mm.shape)
    knots = 2 * (centre + 0.5 + knots_mm / SOURCE_PIXEL_MM) / shape - 1
    places = _smooth(knots.transpose(2, 0, 1)).permute(1, 2, 0).flip(-1)
    pair = torch.stack([source.frames[rng.integers(len(source.frames))], source.mask])
    return functional.grid_sample(pair[None], places[None], align_corners=False)[0]


def _rescan(image: Tensor, rng: np.random.Generator) -> Tensor:
    """The image with another contrast, shading, noise, acquired matrix and sharpness."""
    image = image / (image.mean() + 1e-6)
    if rng.random() < 0.4:  # fat is brighter than blood at 1.5 T, and often no brighter at 3 T
        ceiling = rng.uniform(2, 6)
        image = ceiling * torch.tanh(image / ceiling)
    image = image ** math.exp(rng.uniform(-0.45, 0.45))
    image = image * _smooth(rng.normal(0, rng.uniform(0, 0.3), (1, 5, 5)))[0].exp()
    noise = rng.standard_normal((2, SIDE, SIDE), np.float32) * np.float32(0.25 * rng.random() ** 2)
    real, imaginary = torch.from_numpy(noise) * image.mean()
    kspace = torch.fft.fft2(torch.complex(image + real, imaginary))
    band = 2 * torch.fft.fftfreq(SIDE).abs()
    least = rng.permutation((0.22, 0.55))
    kept = [rng.uniform(share, 1) if rng.random() < 0.35 else 1 for share in least]
    kspace *= (band[:, None] <= kept[0]) & (band <= kept[1])
    kspace *= torch.exp(rng.uniform(-1.5, 1.2) * (band[:, None] ** 2 + band**2).clamp(max=1))
    return torch.abs(torch.fft.ifft2(kspace))


def _smooth(knots: NDArray[np.floating]) -> Tensor:
    """Smooth (count, SIDE, SIDE) fields that pass through (count, rows, columns) knots."""
    coarse = torch.tensor(knots, dtype=torch.float32)[None]
    return functional.interpolate(coarse, (SIDE, SIDE), mode="bilinear", align_corners=True)[0]
