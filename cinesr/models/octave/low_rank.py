"""Locally low-rank filtering over time: a first estimate of a loop's noise, with nothing learnt.

Within a small patch, the frames of a cine are mixtures of a few images, and noise is what is left.
The order of the frames plays no part, so irregular beats and loops that do not wrap need no care.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cinesr.kspace.fourier import Shape
from cinesr.morphology import opening

BLOCK = 6
"""Acquired samples along the side of a block. A patch is two blocks by two, and patches overlap."""
THRESHOLD = 1.8
"""A component with up to this many times the noise's variance is taken for noise."""
MOTION_THRESHOLD = 3
"""The same for a shift of the patch, of which noise alone explains about 2."""
MIN_FRAMES, MAX_FRAMES = 3, 32
"""Fewer frames cannot tell noise from motion. A longer loop is filtered in parts."""
STILL_TISSUE_SHARE = 0.3
"""The share of the tissue, of what changes least, that shows how frames share their noise."""
TINY = 1e-12


@dataclass(frozen=True)
class NoiseEstimate:
    noise: Tensor
    """(frames, rows, columns): what the filter would take out."""
    maps: Tensor
    """(frames, 3, patch rows, patch columns): the noise's standard deviation, the share of it that
    stays in the frame, and its correlation between neighbouring frames."""
    extent: tuple[float, float]
    """The share of the maps' height and width that the image covers."""

    def maps_on(self, shape: Shape, run: slice) -> Tensor:
        """The maps of these frames on a grid of `shape` over the image's field of view."""
        down, across = (
            _hat_weights(size, knots, extent, self.maps.device)
            for size, knots, extent in zip(shape, self.maps.shape[2:], self.extent, strict=True)
        )
        return (down @ self.maps[run] @ across.T).float()


def estimate_noise(frames: Tensor, acquired: Shape, threshold: float = THRESHOLD) -> NoiseEstimate:
    """Estimates the noise of magnitude (frames, rows, columns), whose bright tissue is near 1."""
    rows, columns = frames.shape[1:]
    block = max(round(BLOCK * rows / acquired[0]), 1), max(round(BLOCK * columns / acquired[1]), 1)
    parts = [
        _estimate_part(part, block, threshold)
        for part in frames.tensor_split(math.ceil(len(frames) / MAX_FRAMES))
    ]
    noise, maps = (torch.cat(each) for each in zip(*parts, strict=True))
    extent = rows / noise.shape[1], columns / noise.shape[2]
    return NoiseEstimate(noise[:, :rows, :columns], maps, extent)


def _estimate_part(frames: Tensor, block: Shape, threshold: float) -> tuple[Tensor, Tensor]:
    count = len(frames)
    padding = 0, -frames.shape[2] % block[1], 0, -frames.shape[1] % block[0]
    padded = functional.pad(frames, padding, "replicate")
    blocks = _to_blocks(padded, block)
    if count < MIN_FRAMES:
        return torch.zeros_like(padded), frames.new_zeros(count, 3, 2, 2)
    changes = _zero_mean_basis(count, frames.device)
    change = changes @ blocks
    covariance = change @ change.mT / change.shape[3]
    spectrum, basis = _noise_spectrum(covariance, blocks.mean((2, 3)))
    whiten, colour = basis.T / spectrum.sqrt()[:, None], changes.T @ basis * spectrum.sqrt()

    # There is a patch about each corner of each block.
    patches = _corner_means(whiten @ covariance @ whiten.T)
    variances, components = torch.linalg.eigh(patches)
    variance = _noise_variance(variances)
    removed = (threshold * variance[..., None] / variances.clamp(min=TINY)).clamp(max=1)
    filters = colour @ (components * removed[..., None, :]) @ components.mT @ whiten

    mean = padded.mean(0)
    slopes = _to_blocks(torch.stack([mean.roll(-1, n) - mean.roll(1, n) for n in (0, 1)]), block)
    shifts = _slight_motion(filters @ _corner_means(change @ slopes.mT), slopes, variance)
    mixtures, images = torch.cat([filters, -shifts], 3), torch.cat([change, slopes], 2)
    noise = torch.zeros_like(blocks)
    down, across = (_hat_weights(size, 2, 1, frames.device) for size in block)
    for row, column in (0, 0), (0, 1), (1, 0), (1, 1):
        corner = mixtures[row : row + blocks.shape[0], column : column + blocks.shape[1]]
        noise.addcmul_(corner @ images, torch.outer(down[:, row], across[:, column]).flatten())

    shared = colour @ colour.T
    correlation = shared.diagonal(1).mean() / shared.diagonal().mean()
    kept = 1 - (filters * changes.T).sum(3).movedim(2, 0)
    maps = torch.stack(torch.broadcast_tensors(variance.sqrt(), kept, correlation), 1)
    return noise.unflatten(3, block).permute(2, 0, 3, 1, 4).reshape_as(padded), maps


def _noise_spectrum(covariance: Tensor, brightness: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, with a mean of 1, and eigenvectors of the noise's covariance over time.

    Gating and view sharing interpolate between measurements, each scanner in its own way. It is
    measured in quiet tissue, since in air the magnitude hides much of what frames share.
    """
    covariance, brightness = covariance.flatten(0, 1), brightness.flatten()
    variance = covariance.diagonal(0, 1, 2).mean(1)
    is_tissue = (brightness.square() > 16 * variance) & (variance > TINY)
    rank = variance.where(is_tissue, math.inf).argsort().argsort()
    weights = (rank < STILL_TISSUE_SHARE * is_tissue.sum()) / variance.clamp(min=TINY)
    spectrum, basis = torch.linalg.eigh((covariance * weights[:, None, None]).sum(0))
    # What stands far out, such as one frame's jump, is no noise.
    spectrum = spectrum.clamp(max=3 * spectrum[2 * (len(spectrum) - 1) // 3]).clamp(min=TINY)
    spectrum = spectrum.clamp(min=0.15 * spectrum.mean())
    return spectrum / spectrum.mean(), basis


def _noise_variance(variances: Tensor) -> Tensor:
    """The noise's variance in each patch, from the ascending variances of its components.

    Turbulent blood fills even the weak components. Noise changes slowly across an image, so a peak
    narrower than a ventricle is cut off, by a morphological opening.
    """
    weak = variances[None, ..., int(0.4 * variances.shape[2])].clamp(min=0)
    return weak.minimum(1.8 * opening(weak, 7))[0]


def _slight_motion(overlaps: Tensor, slopes: Tensor, variance: Tensor) -> Tensor:
    """How much of the mean image's two slopes to leave in each frame of each patch.

    A wall that barely moves changes too few pixels to make a strong component. But the change has
    a known pattern, the wall's slope, and so can be told from noise. `overlaps` are the products
    of the slopes with what the filter would take out: (patch rows, patch columns, frames, 2).
    """
    gram = _corner_means(slopes @ slopes.mT)
    ridge = 0.01 * gram.diagonal(0, 2, 3).sum(2) + TINY
    gram.diagonal(0, 2, 3).add_(ridge[..., None])
    shifts: Tensor = overlaps @ torch.linalg.inv_ex(gram).inverse
    explained = (shifts * overlaps).sum(3).mean(2) / slopes.shape[3]
    by_chance: Tensor = MOTION_THRESHOLD * variance / (2 * BLOCK) ** 2
    return shifts * (1 - (by_chance / explained.clamp(min=TINY)) ** 3).clamp(min=0)[..., None, None]


def _to_blocks(images: Tensor, block: Shape) -> Tensor:
    """Cuts (count, rows, columns) into (block rows, block columns, count, pixels)."""
    blocks: Tensor = images.unflatten(2, (-1, block[1])).unflatten(1, (-1, block[0]))
    return blocks.permute(1, 3, 0, 2, 4).flatten(3)


def _corner_means(blocks: Tensor) -> Tensor:
    """The mean about each corner of (rows, columns, ...), as (rows + 1, columns + 1, ...)."""
    for _ in range(2):
        padded = torch.cat([blocks[:1], blocks, blocks[-1:]])
        blocks = (padded[:-1] + padded[1:]).transpose(0, 1)
    return blocks / 4


def _zero_mean_basis(count: int, device: torch.device) -> Tensor:
    """The discrete cosine transform without its constant row, as (count - 1, count)."""
    index = torch.arange(count, device=device)
    return (math.pi / count * index[1:, None] * (index + 0.5)).cos() * math.sqrt(2 / count)


def _hat_weights(size: int, knots: int, extent: float, device: torch.device) -> Tensor:
    """The (size, knots) weights of a linear interpolation, over `extent` of the knots."""
    position = (torch.arange(size, device=device) + 0.5) * (extent * (knots - 1) / size)
    return (1 - (position[:, None] - torch.arange(knots, device=device)).abs()).clamp(min=0)
