"""What the whole loop says of each of its frames, laid out as the network's input."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from cinesr.kspace.fourier import KSpace, Shape, to_images, to_kspace
from cinesr.models.base import padded_frame_indices
from cinesr.models.octave.layers import neighbourhood_mean, smoothed
from cinesr.models.octave.low_rank import estimate_noise
from cinesr.models.octave.sharpener import scan_kspace

FLANKS, IMAGES, NOISE_STD, NOISE_STATISTICS = slice(2), slice(8), slice(8, 9), slice(9, 12)
"""The channels of a context. IMAGES: how the frames one and two away and the loop's mean differ
from the frame, all filtered, then what the filter took out of the frame and of its flanks.
NOISE_STD and NOISE_STATISTICS: the maps of a `NoiseEstimate`, and then `_activity`."""


class FilteredLoop:
    """A loop, parted by the low-rank filter into filtered frames and a first guess at the noise."""

    def __init__(self, frames: Tensor, acquired: Shape, cyclic: bool) -> None:
        self._acquired = acquired
        self._estimate = estimate_noise(frames, acquired)
        self._filtered = scan_kspace(frames - self._estimate.noise, acquired)
        self._noise = to_kspace(self._estimate.noise, *self._filtered.tapers)
        self._filtered_frames = to_images(acquired, self._filtered)
        self._noise_frames = to_images(acquired, self._noise)
        self._mean = self._filtered_frames.mean(0)
        self._activity = _activity(self._noise_frames)
        self._neighbours = padded_frame_indices(len(frames), cyclic, 2).unfold(0, 5, 1)

    def inputs(self, run: slice) -> tuple[Tensor, Tensor]:
        """Filtered frames on twice the acquired grid, and their (count, 12, *acquired) contexts."""
        filtered = replace(self._filtered, half=self._filtered.half[run])
        doubled = to_images((2 * self._acquired[0], 2 * self._acquired[1]), filtered)
        neighbours, frames = self._neighbours[run], self._filtered_frames[run, None]
        context = [
            self._filtered_frames[neighbours[:, [1, 3, 0, 4]]] - frames,
            self._mean - frames,
            self._noise_frames[neighbours[:, 1:4]],
            self._estimate.maps_on(self._acquired, run),
            self._activity.expand_as(frames),
        ]
        return doubled, torch.cat(context, 1)

    def kspace(self, run: slice, denoise: float) -> KSpace:
        """The k-space of these frames, with the share `denoise` of the first guess taken out."""
        half = self._filtered.half[run].add(self._noise.half[run], alpha=1 - denoise)
        return replace(self._filtered, half=half)


def _activity(noise: Tensor) -> Tensor:
    """A (rows, columns) map, above 0 where what the filter took out is unusually coarse.

    A faint finding that keeps moving is too weak for the filter, and no one frame proves it.
    """
    coarse = smoothed(noise, 3)
    power = neighbourhood_mean(coarse.square().mean(0)[None, None])
    usual = neighbourhood_mean(functional.avg_pool2d(power, 8, ceil_mode=True))
    usual = functional.interpolate(usual, noise.shape[1:], mode="bilinear")
    return ((power + 1e-12) / (usual + 1e-12)).log().clamp(-1, 2)[0, 0]
