"""A reconstruction of the self-supervised cascade, for golden-angle radial undersampling.

Three transformer networks warp three frames onto the middle one, and a synthesis network merges
them. docs/published-methods.md lists what the paper left open.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cinesr.kspace.fourier import resample
from cinesr.models.base import SrRequest, ThreeFrameNetwork, triplets

PATCH = 15
CONTEXT = 8
"""Pixels around an erased patch from which it is inpainted."""
POOLINGS = (4, 2, 1)
STEPS = 3
CELL = 8
"""Rows and columns must be multiples of this."""
DETAIL = 4
"""About how much fainter streaks are than intensity. Layers learn fastest on values near 1."""


def _convolution(
    inputs: int, outputs: int, size: int = 3, gain: float = 1, gap: int = 1
) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, padding="same", dilation=gap, bias=False)
    nn.init.normal_(layer.weight, std=gain / (size * inputs**0.5))
    return layer


def _cells(images: Tensor) -> Tensor:
    """Each 2 x 2 pixels as channels."""
    return functional.pixel_unshuffle(images, 2).contiguous(memory_format=torch.channels_last)


class DenseNet(nn.Module):
    """Six layers, each of which sees the input and every layer before it."""

    def __init__(self, inputs: int, outputs: int, growth: int, gaps: tuple[int, ...]) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(
            _convolution(inputs + depth * growth, growth, gap=gap) for depth, gap in enumerate(gaps)
        )
        self.last = _convolution(inputs + len(gaps) * growth, outputs, gain=0)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.hidden:
            new = layer(features).relu_()
            features = torch.cat([features.to(new.dtype), new], 1)
        return self.last.forward(features).float()


class SpatialTransformer(nn.Module):
    def __init__(self, growth: int) -> None:
        super().__init__()
        self.inpainting = DenseNet(2, 1, growth, (1, 2, 4, 4, 2))
        self.transformation = DenseNet(16, 2, growth, (1, 1, 1, 1, 1))

    def inpaint(self, frame: Tensor, top: int, left: int) -> Tensor:
        """Erases one patch of (batch, 1, rows, columns), predicts it and pastes it back."""
        around = frame[
            ..., top - CONTEXT : top + PATCH + CONTEXT, left - CONTEXT : left + PATCH + CONTEXT
        ]
        erased = functional.pad(frame.new_ones(len(frame), 1, PATCH, PATCH), 4 * [CONTEXT])
        level = (around * (1 - erased)).mean((2, 3), keepdim=True) / (1 - erased).mean()
        known = torch.cat([(around - level) * (1 - erased) * DETAIL, erased], 1)
        guess = level + self.inpainting(known) / DETAIL
        pasted = frame.clone()
        pasted[..., top : top + PATCH, left : left + PATCH] = guess[
            ..., CONTEXT:-CONTEXT, CONTEXT:-CONTEXT
        ]
        return pasted

    def forward(self, frame: Tensor, target: Tensor) -> list[Tensor]:
        """`frame` warped onto `target`: a (STEPS, batch, 1, rows, columns) for each pooling.

        One flow field is refined from coarse to fine, and again in each step.
        """
        flow = frame.new_zeros(len(frame), 2, *frame.shape[2:])
        warps: dict[int, list[Tensor]] = {pooling: [] for pooling in POOLINGS}
        for pooling in STEPS * POOLINGS:
            moving, fixed = (functional.avg_pool2d(each, pooling) for each in (frame, target))
            with torch.no_grad():
                evidence = _matching_features(warp(moving, flow), fixed)
            change = self.transformation(evidence) * pooling / (STEPS * len(POOLINGS))
            flow = flow + functional.interpolate(change, flow.shape[2:], mode="bilinear")
            warps[pooling].append(warp(moving, flow))
        return [torch.stack(each) for each in warps.values()]


def warp(images: Tensor, flow: Tensor) -> Tensor:
    """Reads `images` further (across, down) by `flow`, which may be on a finer grid than they."""
    rows, columns = flow.shape[2:]
    down, across = (torch.arange(size, device=flow.device) + 0.5 for size in (rows, columns))
    places = torch.stack([(flow[:, 0] + across) / columns, (flow[:, 1] + down[:, None]) / rows], 1)
    grid = functional.avg_pool2d(2 * places - 1, rows // images.shape[2]).movedim(1, -1)
    return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)


def _matching_features(moving: Tensor, fixed: Tensor) -> Tensor:
    """Two frames with the products of difference and slope, on which optical flow rests."""
    difference = (fixed - moving) * 2 * DETAIL
    slopes = torch.cat(torch.gradient(moving * 4 * DETAIL, dim=(2, 3)), 1)
    return _cells(torch.cat([moving, difference, (difference * slopes).tanh()], 1))


class RecursiveBlock(nn.Module):
    """Two pairs of convolutions. The second pair has the weights of the first."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width), _convolution(width, width, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        for _ in range(2):
            features = features + self.second(self.first(features).relu_())
        return features


class Synthesis(nn.Module):
    """An autoencoder of three levels, each of two blocks, at half the size of the one before."""

    def __init__(self, width: int) -> None:
        super().__init__()
        levels = list(pairwise([1, width, 2 * width, 4 * width]))

        def blocks(wide: int) -> list[nn.Module]:
            return [RecursiveBlock(wide), RecursiveBlock(wide)]

        self.front = nn.ModuleList(
            nn.Sequential(_convolution(4 * narrow, wide, 3 if narrow == 1 else 1), *blocks(wide))
            for narrow, wide in levels
        )
        self.merge = nn.ModuleList(_convolution(3 * wide, wide, 1) for _, wide in levels[::-1])
        self.back = nn.ModuleList(
            nn.Sequential(
                *blocks(wide),
                _convolution(wide, 4, gain=0)
                if narrow == 1
                else _convolution(wide, 4 * narrow, 1, 0.3),
                nn.PixelShuffle(2),
            )
            for narrow, wide in levels[::-1]
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(batch, 3, rows, columns) to (batch, 1, rows, columns)."""
        features, skipped = frames.flatten(0, 1)[:, None] * DETAIL, []
        for level in self.front:
            features = level(_cells(features))
            skipped.append(features.unflatten(0, (-1, 3)).flatten(1, 2))
        features = features.new_zeros(())
        for merge, level in zip(self.merge, self.back, strict=True):
            merged = merge(skipped.pop().contiguous(memory_format=torch.channels_last))
            features = level(merged + features)
        return frames.mean(1, keepdim=True) + features.float() / DETAIL**2


class Cascade(ThreeFrameNetwork):
    def __init__(self, spokes: int = 32, width: int = 32, growth: int = 16) -> None:
        super().__init__()
        self.spokes = spokes
        self.transformers = nn.ModuleList(SpatialTransformer(growth) for _ in range(3))
        self.synthesis = Synthesis(width)

    def align(self, frames: Tensor) -> Tensor:
        """Each of (batch, 3, rows, columns) warped onto the middle one. Nothing is erased."""
        rows, columns = frames.shape[2:]
        whole = _in_whole_cells(frames)
        pairs = zip(self.transformers, whole.split(1, 1), strict=True)
        warped = [transformer(frame, whole[:, 1:2])[-1][-1] for transformer, frame in pairs]
        return torch.cat(warped, 1)[..., :rows, :columns]

    def forward(self, frames: Tensor) -> Tensor:
        """Gridded (batch, 3, rows, columns) to the middle frame, (batch, rows, columns)."""
        rows, columns = frames.shape[2:]
        return self.synthesis.forward(self.align(_in_whole_cells(frames)))[:, 0, :rows, :columns]

    def super_resolve(self, frames: Tensor, request: SrRequest) -> Tensor:
        return resample(self(triplets(frames)), request.shape)

    def mismatch(self, request: SrRequest) -> str | None:
        if request.radial:  # no header gives the number of spokes
            return None
        return (
            f"it was trained for golden-angle radial scans of {self.spokes} spokes a frame, "
            "and the header does not say that this one is radial"
        )


def _in_whole_cells(images: Tensor) -> Tensor:
    rows, columns = images.shape[2:]
    return functional.pad(images, (0, -columns % CELL, 0, -rows % CELL), "replicate")
