"""The shipped network. It predicts the octave of k-space beyond the acquired band.

It works on the acquired grid, where the blur is the same for every protocol, so one small network
serves them all. It has no bias terms: a brighter image gives a result brighter by the same factor,
under any coil shading.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from cinesr.kspace.fourier import UNFADED, Fade, to_images, to_kspace
from cinesr.models.layers import Context, Convolution, Pair, Ringing, bend
from cinesr.models.network import Network, Task, triplets

FEATURES = 16
SHARES = (1 / 16, 1 / 2)
"""The acquired shares of k-space seen in training. Any other is taken as the nearest."""
KEPT = 0.96
"""The share of the predicted band that is used. Its very edge holds the network's 2 x 2 grid."""
TIME, ROWS, COLUMNS = -3, -2, -1
VIEWS = (((), False), ((TIME, ROWS, COLUMNS), False), ((ROWS,), True), ((TIME, COLUMNS), True))
"""The axes that are mirrored, and whether rows and columns are then swapped."""


class OctaveNet(Network):
    def __init__(self, width: int = 32, pairs: int = 3, frames: int = 3) -> None:
        """With `frames=1` it is blind to the flanking frames, to measure what they are worth."""
        super().__init__()
        self.sees_flanks = frames == 3
        self.head = Convolution(FEATURES, width, (3, 3), 1.0)
        self.body = nn.Sequential(Context(width))
        for _ in range(pairs - 1):
            self.body.extend([Pair(width), Ringing(width)])
        self.last = Pair(width)
        self.tail = Convolution(width, 4, (1, 3), 0.01)
        gains = nn.Linear(16, 2 * width)
        nn.init.normal_(gains.weight, std=0.015)
        nn.init.ones_(gains.bias)
        self.protocol = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), gains)

    def forward(self, frames: Tensor, share: Tensor) -> Tensor:
        """(batch, 3, rows, columns) on twice the acquired grid to what the middle frame lacks.

        `share` is (batch, 2) or (1, 2). Only this small residual passes through 16-bit numbers.
        """
        if not self.sees_flanks:
            frames = frames[:, 1:2].expand_as(frames)
        first, last = self.protocol(share.clamp(*SHARES).log2() + 2).chunk(2, 1)
        features = self.last(self.body(bend(self.head(_describe(frames), first))), last)
        lacking: Tensor = self.tail(features).float().unflatten(1, (2, 2)) / 4
        return lacking.permute(0, 3, 1, 4, 2).reshape_as(frames[:, 1])  # a faster pixel_shuffle

    def sharpen(self, frames: Tensor, task: Task) -> Tensor:
        """A coarse scan is cheap, so it is also seen mirrored, and the answers are averaged.

        No scan costs more for each output pixel than one view of a scan at half the resolution.
        """
        scan = to_kspace(frames, *map(_fade_of_scan, task.acquired, frames.shape[1:]))
        doubled = triplets(to_images((2 * task.acquired[0], 2 * task.acquired[1]), scan))
        views = VIEWS[: max(int(SHARES[1] ** 2 / math.prod(task.share)), 1)]
        share = frames.new_tensor([task.share])
        residual = self(doubled, share)
        for mirrored, transposed in views[1:]:
            seen = doubled.flip(mirrored)
            answer = self(seen.mT, share.flip(1)).mT if transposed else self(seen, share)
            residual += answer.flip([axis for axis in mirrored if axis != TIME])
        kept = (Fade(KEPT * size, KEPT * size) for size in task.acquired)
        lacking = to_kspace(residual / len(views), *kept)
        return to_images(task.shape, replace(scan, half=scan.half[1:-1]), lacking)


def _fade_of_scan(acquired: int, stored: int) -> Fade:
    """A scanner cuts hard edges into the stored matrix, where it blanks the corners.

    They would ring at its limit, and the network would darken the tissue that they cross.
    """
    return Fade(acquired / 2, stored / 2) if acquired < stored < 2 * acquired else UNFADED


def _describe(frames: Tensor) -> Tensor:
    """(batch, 3, 2 rows, 2 columns) to (batch, FEATURES, rows, columns), channels last.

    They are differences, which 16 bits hold far more exactly than the intensities themselves.
    """
    blocks = frames.unflatten(3, (-1, 2)).unflatten(2, (-1, 2))  # a faster pixel_unshuffle
    before, middle, after = blocks.permute(1, 0, 3, 5, 2, 4).flatten(2, 3)
    before, after = before - middle, after - middle
    mean = middle.mean(1, keepdim=True)
    level = _neighbourhood_mean(mean)

    # Fine grain that is in one frame alone is noise, or motion where a quieter place is near.
    change = before + after
    grain = (change[:, :1] - change[:, 3:]).abs() + (change[:, 1:2] - change[:, 2:3]).abs()
    grain = functional.avg_pool2d(grain, 4, ceil_mode=True)
    noise = _neighbourhood_mean(-functional.max_pool2d(-grain, 3, 1, 1))
    unrest = functional.interpolate(
        torch.cat([grain / 2, noise], 1), scale_factor=4, mode="bilinear"
    )[..., : mean.shape[2], : mean.shape[3]]

    features = torch.cat([middle - level, before, after, level / 10, mean - level, unrest], 1)
    return features.contiguous(memory_format=torch.channels_last)


def _neighbourhood_mean(images: Tensor) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
