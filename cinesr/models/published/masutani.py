"""Reconstructions of the four networks of Masutani, Bahrami and Hsiao, Radiology 2020.

Each undoes a truncation of k-space by one factor, on the zero-filled image.
docs/published-methods.md lists what the paper left open.
"""

import math
from abc import abstractmethod
from itertools import pairwise, product
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from cinesr.kspace.fourier import Shape, resample
from cinesr.models.base import SrRequest, ThreeFrameNetwork, triplets

Factor = Annotated[float, Field(ge=2, le=64)]
"""In area, as the paper counts: 4 is twice along each axis."""
SIDE = 128
"""Of the paper's training images and tiles."""
POOLINGS = 4
TILE, HALO = 512, 112
"""The halo is wider than any network sees, and both are whole cells of the U-Net's last pooling."""
DETAIL = 8
"""About how much fainter detail is than intensity. Layers learn fastest on values near 1."""


class SpaceTimeConvolution(nn.Module):
    """A convolution over space and, with three frames, over time, padded there with zeros.

    Features are (batch, channels x frames, rows, columns). Time is folded into the channels because
    that is the same sum as a 3D convolution, and much faster for narrow layers.
    """

    taps: Tensor

    def __init__(
        self, frames: int, inputs: int, outputs: int, size: int = 3, sees_brightness: bool = True
    ) -> None:
        super().__init__()
        self.sees_brightness = sees_brightness
        weight = torch.zeros(outputs, inputs, frames, size, size)
        nn.init.kaiming_normal_(weight[:, :, frames // 2])
        self.weight = nn.Parameter(weight)
        lag = torch.arange(frames) - torch.arange(frames)[:, None] + frames // 2
        taps = lag == torch.arange(frames)[:, None, None]
        self.register_buffer("taps", taps.float(), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if not self.sees_brightness:
            weight = weight - weight.mean((-2, -1), keepdim=True)
        with torch.autocast(features.device.type, enabled=False):
            kernel = torch.einsum("oidyx,dts->otyxis", weight, self.taps).flatten(4).flatten(0, 1)
        return functional.conv2d(
            features, kernel.permute(0, 3, 1, 2), padding=weight.shape[-1] // 2
        )


class FourierNetwork(ThreeFrameNetwork):
    def __init__(self, frames: int, factor: float, abutting_tiles: bool) -> None:
        super().__init__()
        self.frames, self.upscale, self.abutting_tiles = frames, math.sqrt(factor), abutting_tiles

    @abstractmethod
    def layers(self, images: Tensor) -> Tensor: ...

    def forward(self, images: Tensor) -> Tensor:
        """Zero-filled (batch, frames, rows, columns) in [0, 1] to what each frame lacks."""
        rows, columns = images.shape[2:]
        padding = (0, -columns % 2**POOLINGS, 0, -rows % 2**POOLINGS)
        padded = functional.pad(images * DETAIL, padding, "replicate")
        residual = self.layers(padded.contiguous(memory_format=torch.channels_last))
        return (residual[..., :rows, :columns].float() / DETAIL).tanh().contiguous()

    def super_resolve(self, frames: Tensor, request: SrRequest) -> Tensor:
        if self.abutting_tiles:
            measured = self._stacks(frames, request.acquired)
            return resample(self._in_abutting_tiles(measured), request.shape)
        rows, columns = (round(size * self.upscale) for size in request.acquired)
        residual = [*map(self._residual, self._stacks(frames, (rows, columns)).split(1))]
        return resample(frames[1:-1], request.shape) + resample(torch.cat(residual), request.shape)

    def mismatch(self, request: SrRequest) -> str | None:
        if self.abutting_tiles:
            return "its abutting tiles leave seams, and are for comparison only"
        if request.radial:
            return "it was trained for Cartesian scans, and this one is radial"
        down, across = (1 / share for share in request.sampling_fraction)
        # Scanners themselves zero-fill by up to a half, and take fewer phase-encoding lines.
        least, most = sorted([down / self.upscale, across / self.upscale])
        if 0.8 < least < 1.6 and most < 2.2:
            return None
        return (
            f"it was trained to enlarge the acquired matrix {self.upscale:.2g} times along each "
            f"axis, not {down:.2g} by {across:.2g} times"
        )

    def _stacks(self, frames: Tensor, shape: Shape) -> Tensor:
        if self.frames == 3:
            return triplets(resample(frames, shape))
        return resample(frames[1:-1, None], shape)

    def _residual(self, stacks: Tensor) -> Tensor:
        """What the middle frames lack, in their own units. Large images go in tiles that overlap.

        All tiles share one zero-filling and one scale, so the result is that of a single pass.
        """
        peak = stacks.amax((1, 2, 3), keepdim=True).clamp(min=1e-6)
        residual = torch.empty_like(stacks)
        for top, left in product(*(range(0, size, TILE) for size in stacks.shape[2:])):
            above, beside = min(top, HALO), min(left, HALO)
            tile = stacks[..., top - above : top + TILE + HALO, left - beside : left + TILE + HALO]
            core = self(tile / peak)[..., above : above + TILE, beside : beside + TILE]
            residual[..., top : top + TILE, left : left + TILE] = core * peak
        return residual[:, self.frames // 2]

    def _in_abutting_tiles(self, measured: Tensor) -> Tensor:
        """Runs as the paper does: each tile is zero-filled in its own k-space and scaled alone."""
        side = round(SIDE / self.upscale)

        def enlarged(tile: Tensor) -> Tensor:
            rows, columns = (round(size * SIDE / side) for size in tile.shape[2:])
            tile = resample(tile, (rows, columns))
            return tile[:, self.frames // 2] + self._residual(tile)

        strips = measured.split(side, 2)
        return torch.cat([torch.cat([*map(enlarged, s.split(side, 3))], 2) for s in strips], 1)


class SRNet(FourierNetwork):
    """Three layers, with the sizes of SRCNN."""

    def __init__(
        self, frames: int, factor: Factor = 4, width: int = 64, abutting_tiles: bool = False
    ) -> None:
        super().__init__(frames, factor, abutting_tiles)
        self.patches = SpaceTimeConvolution(frames, 1, width, 9, sees_brightness=False)
        self.mapping = SpaceTimeConvolution(frames, width, math.ceil(width / 2), 1)
        self.last = SpaceTimeConvolution(frames, math.ceil(width / 2), 1, 5)
        nn.init.zeros_(self.last.weight)

    def layers(self, images: Tensor) -> Tensor:
        return self.last.forward(self.mapping(self.patches(images).relu_()).relu_()) / DETAIL


class UNet(FourierNetwork):
    """Two convolutions a level, twice as wide after each pooling."""

    def __init__(
        self, frames: int, factor: Factor = 4, width: int = 64, abutting_tiles: bool = False
    ) -> None:
        super().__init__(frames, factor, abutting_tiles)

        def level(inputs: int, outputs: int, sees_brightness: bool = True) -> nn.Module:
            return nn.Sequential(
                SpaceTimeConvolution(frames, inputs, outputs, sees_brightness=sees_brightness),
                nn.ReLU(inplace=True),
                SpaceTimeConvolution(frames, outputs, outputs),
                nn.ReLU(inplace=True),
            )

        widths = list(pairwise(width * 2**depth for depth in range(POOLINGS + 1)))
        self.first = level(1, width, sees_brightness=False)
        self.down = nn.ModuleList(level(narrow, wide) for narrow, wide in widths)
        self.narrow = nn.ModuleList(
            SpaceTimeConvolution(frames, w, n, 1) for n, w in reversed(widths)
        )
        self.up = nn.ModuleList(level(wide, narrow) for narrow, wide in reversed(widths))
        self.last = SpaceTimeConvolution(frames, width, 1, 1)
        for layer in (*self.narrow, self.last):  # it starts shallow, and so learns sooner
            nn.init.zeros_(layer.get_parameter("weight"))

    def layers(self, images: Tensor) -> Tensor:
        features, skipped = self.first(images), []
        for level in self.down:
            skipped.append(features)
            features = level(functional.max_pool2d(features, 2))
        for narrow, level in zip(self.narrow, self.up, strict=True):
            enlarged = functional.interpolate(narrow(features), scale_factor=2)
            features = level(torch.cat([skipped.pop(), enlarged], 1))
        return self.last.forward(features)
