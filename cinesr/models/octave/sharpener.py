"""The sharpener, which predicts the octave of k-space beyond the acquired band.

It works on the acquired grid, where the blur is the same for every protocol, so one small network
serves them all. It has no bias terms: a brighter image gives a result brighter by the same factor,
under any coil shading.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from cinesr.kspace.fourier import UNTAPERED, KSpace, Shape, Taper, to_images, to_kspace
from cinesr.models.base import SrRequest, ThreeFrameNetwork, triplets
from cinesr.models.octave.layers import (
    Context,
    Convolution,
    Ringing,
    SeparableBlock,
    channels_last,
    neighbourhood_mean,
    pixel_shuffle,
    pixel_unshuffle,
)

FEATURES = 16
SAMPLING_FRACTIONS = (1 / 16, 1 / 2)
"""The acquired shares of k-space seen in training. Any other is taken as the nearest."""
BAND_FRACTION = 0.96
"""The share of the predicted band that is used. Its very edge holds the network's 2 x 2 grid."""
ROWS, COLUMNS = -2, -1
TTA_FLIPS = (((), False), ((ROWS, COLUMNS), False), ((ROWS,), True), ((COLUMNS,), True))
"""The axes that are mirrored, and whether rows and columns are then swapped."""


class Sharpener(nn.Module):
    """The layers, which take FEATURES channels on the acquired grid to `outputs`."""

    def __init__(self, width: int, pairs: int, outputs: int) -> None:
        super().__init__()
        self.head = Convolution(FEATURES, width, (3, 3), 1.0)
        self.body = nn.Sequential(Context(width))
        for _ in range(pairs - 1):
            self.body.extend([SeparableBlock(width), Ringing(width)])
        self.last = SeparableBlock(width)
        self.tail = Convolution(width, outputs, (1, 3), 0.01)
        gains = nn.Linear(16, 2 * width)
        nn.init.normal_(gains.weight, std=0.015)
        nn.init.ones_(gains.bias)
        self.protocol = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), gains)

    def predict(self, features: Tensor, sampling_fraction: Tensor) -> Tensor:
        """Predicts the residual from the features.

        `sampling_fraction` is (batch, 2) or (1, 2). The result is float32.
        """
        protocol = sampling_fraction.clamp(*SAMPLING_FRACTIONS).log2() + 2
        first, last = self.protocol(protocol).chunk(2, 1)
        features = self.last(self.body(self.head.activated(channels_last(features), first)), last)
        outputs: Tensor = self.tail(features).float()
        return outputs.div_(4)


class OctaveNet(Sharpener, ThreeFrameNetwork):
    """The sharpener alone, as release 0.1.0 trained it."""

    def __init__(self, width: int = 32, pairs: int = 3, frames: int = 3) -> None:
        """With `frames=1` it is blind to the flanking frames."""
        super().__init__(width, pairs, 4)
        self.sees_flanks = frames == 3

    def forward(self, frames: Tensor, sampling_fraction: Tensor) -> Tensor:
        """Predicts the middle frame's residual.

        (batch, 3, rows, columns) on twice the acquired grid to what the middle frame lacks.
        """
        if not self.sees_flanks:
            frames = frames[:, 1:2].expand_as(frames)
        before, middle, after = map(pixel_unshuffle, frames.unbind(1))
        before, after = before - middle, after - middle
        detail, *shading = describe_frame(middle)
        features = [detail, before, after, *shading, _motion_and_noise(before + after)]
        return pixel_shuffle(self.predict(torch.cat(features, 1), sampling_fraction))

    def super_resolve(self, frames: Tensor, request: SrRequest) -> Tensor:
        scan = scan_kspace(frames, request.acquired)
        doubled = triplets(to_images((2 * request.acquired[0], 2 * request.acquired[1]), scan))
        residual = residual_kspace(self, [doubled], request)
        return to_images(request.shape, replace(scan, half=scan.half[1:-1]), residual)


def describe_frame(blocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A frame's (batch, 4, rows, columns) blocks as their detail, brightness and curvature.

    16 bits hold such differences far more exactly than the intensities themselves.
    """
    mean = blocks.mean(1, keepdim=True)
    level = neighbourhood_mean(mean)
    return blocks - level, level / 10, mean - level


def scan_kspace(frames: Tensor, acquired: Shape) -> KSpace:
    """The k-space of stored frames, faded between the acquired band and the stored matrix's limit.

    A hard edge in the stored image would ring at that limit, and the network would darken the
    tissue that the ripples cross.
    """
    tapers = (
        Taper(size / 2, stored / 2) if size < stored < 2 * size else UNTAPERED
        for size, stored in zip(acquired, frames.shape[1:], strict=True)
    )
    return to_kspace(frames, *tapers)


def residual_kspace(
    predict: Callable[..., Tensor], images: Sequence[Tensor], request: SrRequest
) -> KSpace:
    """What `predict(*images, sampling_fraction)` adds to a scan, averaged over mirrored views.

    A coarse scan is cheap, so it gets more views. No scan costs more for each output pixel than one
    view of a scan at half the resolution.
    """
    views = TTA_FLIPS[
        : max(int(SAMPLING_FRACTIONS[1] ** 2 / math.prod(request.sampling_fraction)), 1)
    ]
    fraction = images[0].new_tensor([request.sampling_fraction])
    residual = predict(*images, fraction)
    for axes, transposed in views[1:]:
        seen = [each.flip(axes).mT if transposed else each.flip(axes) for each in images]
        answer = predict(*seen, fraction.flip(1)).mT if transposed else predict(*seen, fraction)
        residual += answer.flip(axes)
    tapers = (Taper(BAND_FRACTION * size, BAND_FRACTION * size) for size in request.acquired)
    return to_kspace(residual.div_(len(views)), *tapers)


def _motion_and_noise(change: Tensor) -> Tensor:
    """Fine grain that is in one frame alone is noise, or motion where a quieter place is near."""
    grain = (change[:, :1] - change[:, 3:]).abs() + (change[:, 1:2] - change[:, 2:3]).abs()
    grain = functional.avg_pool2d(grain, 4, ceil_mode=True)
    noise = neighbourhood_mean(-functional.max_pool2d(-grain, 3, 1, 1))
    maps = functional.interpolate(torch.cat([grain / 2, noise], 1), scale_factor=4, mode="bilinear")
    return maps[..., : change.shape[2], : change.shape[3]]
