"""The shipped network. It predicts the octave of k-space beyond the acquired band.

It works on the acquired grid, where the blur is the same for every protocol, so one small network
serves them all. It has no bias terms: a brighter image gives a result brighter by the same factor,
under any coil shading.
"""

import functools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from cinesr.kspace.fourier import Shape, fade_beyond, resample
from cinesr.models.network import Network, Task, triplets

FEATURES = 16
LEAK = 0.35
RINGING = 4
"""The mixtures of features that ring along each axis."""
SHARES = (1 / 16, 1 / 2)
"""The acquired shares of k-space seen in training. Any other is taken as the nearest."""
KEPT = 0.96
"""The share of the predicted band that is used. Its very edge holds the network's 2 x 2 grid."""
TIME, ROWS, COLUMNS = -3, -2, -1
VIEWS = (((), False), ((TIME, ROWS, COLUMNS), False), ((ROWS,), True), ((TIME, COLUMNS), True))
"""The axes that are mirrored, and whether rows and columns are then swapped."""


class Convolution(nn.Module):
    """Its kernel is kept as the matrix that Muon optimises.

    An identity branch, which lets a plain stack train, is folded into the kernel.
    """

    identity: Tensor

    def __init__(
        self, inputs: int, outputs: int, taps: Shape, gain: float, skip: bool = False
    ) -> None:
        super().__init__()
        self.taps = taps
        length = math.prod(taps) * inputs
        self.weight = nn.Parameter(torch.randn(outputs, length) * gain / math.sqrt(length))
        identity = functional.pad(torch.eye(outputs, inputs), 2 * [(length - inputs) // 2]) * skip
        self.register_buffer("identity", identity, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        kernel = (self.weight + self.identity).unflatten(1, (*self.taps, -1)).permute(0, 3, 1, 2)
        return functional.conv2d(features, kernel, padding=[size // 2 for size in self.taps])


class Ringing(nn.Module):
    """Shows every place how a few mixtures of the features would ring, cut off at the band's edge.

    Ringing fades only as 1 / distance, far beyond the reach of any small kernel. With it, later
    layers can tell whether an edge that earlier ones guessed explains the ripples in the scan.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gather = nn.Parameter(torch.randn(2 * RINGING, width) / math.sqrt(width))
        self.scatter = nn.Parameter(torch.randn(2 * RINGING, width) / 10)

    def forward(self, features: Tensor) -> Tensor:
        count, _, rows, columns = features.shape
        places = features.permute(0, 2, 3, 1).flatten(1, 2)
        gather, scatter = (
            weight.to(places.dtype).expand(count, -1, -1) for weight in (self.gather, self.scatter)
        )
        mixed = (gather @ places.transpose(1, 2)).view(count, -1, rows, columns)
        down, across = (_ripples(size, mixed.device, mixed.dtype) for size in (rows, columns))
        rung = torch.cat([down @ mixed[:, :RINGING], mixed[:, RINGING:] @ across.t()], 1)
        add = places.baddbmm if places.requires_grad else places.baddbmm_
        places = add(rung.flatten(2).transpose(1, 2), scatter)
        return places.view(count, rows, columns, -1).permute(0, 3, 1, 2)


class OctaveNet(Network):
    def __init__(self, width: int = 32, depth: int = 14, frames: int = 3) -> None:
        """With `frames=1` it is blind to the flanking frames, to measure what they are worth."""
        super().__init__()
        self.sees_flanks = frames == 3
        self.head = Convolution(FEATURES, width, (3, 3), 1.0)
        self.body = nn.Sequential()
        for number in range(depth):
            if number % 4 == 3:
                self.body.append(Ringing(width))
            taps = (3, 1) if number % 2 else (1, 3)
            self.body.append(Convolution(width, width, taps, 0.3, skip=True))
            self.body.append(nn.LeakyReLU(LEAK, inplace=True))
        self.tail = Convolution(width, 4, (3, 3), 0.01)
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
        first, last = self.protocol(share.clamp(*SHARES).log2() + 2)[..., None, None].chunk(2, 1)
        features = functional.leaky_relu_(self.head(_describe(frames)) * first, LEAK)
        return functional.pixel_shuffle(self.tail(self.body(features) * last).float(), 2)[:, 0] / 4

    def sharpen(self, frames: Tensor, task: Task) -> Tensor:
        """A coarse scan is cheap, so it is also seen mirrored, and the answers are averaged.

        No scan costs more for each output pixel than one view of a scan at half the resolution.
        """
        for axis in (ROWS, COLUMNS):
            # A scanner cuts hard edges into the stored matrix, where it blanks the corners. They
            # would ring at its limit, and the network would darken the tissue that they cross.
            if task.acquired[axis] < frames.shape[axis] < 2 * task.acquired[axis]:
                frames = fade_beyond(frames, task.acquired[axis], axis)
        doubled = triplets(resample(frames, (2 * task.acquired[0], 2 * task.acquired[1])))
        views = VIEWS[: max(int(SHARES[1] ** 2 / math.prod(task.share)), 1)]
        share = frames.new_tensor([task.share])
        residual = self(doubled, share)
        for mirrored, transposed in views[1:]:
            seen = doubled.flip(mirrored)
            answer = self(seen.mT, share.flip(1)).mT if transposed else self(seen, share)
            residual += answer.flip([axis for axis in mirrored if axis != TIME])
        residual /= len(views)
        return resample(frames[1:-1], task.shape) + resample(residual, task.shape, KEPT)


@functools.lru_cache(maxsize=16)
@torch.inference_mode(False)  # a cached tensor must be usable in training too
def _ripples(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The matrix of the sinc function's slope at whole distances: (-1)^n / n, near unit gain."""
    distance = torch.arange(size)[:, None] - torch.arange(size)
    signs = 1 - 2 * (distance % 2)
    return torch.where(distance == 0, 0, 0.6 * signs / distance).to(device, dtype)


def _describe(frames: Tensor) -> Tensor:
    """(batch, 3, 2 rows, 2 columns) to (batch, FEATURES, rows, columns), channels last.

    They are differences, which 16 bits hold far more exactly than the intensities themselves.
    """
    before, middle, after = functional.pixel_unshuffle(frames, 2).chunk(3, 1)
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
