"""The U-Net that marks the left ventricle's cavity in one short-axis image."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

PIXEL_MM = 1.5
SIDE = 112
"""The side of a crop that holds any heart, in pixels. Any multiple of `CELL` works."""
CELL = 16
WIDTHS = 32, 48, 64, 96
_COIL_SIGMA_MM = 24.0


class ConvBlock(nn.Module):
    """Convolution, batch norm and ReLU. The kernel is kept as a matrix, which Muon needs."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride
        fan_in = inputs * kernel_size**2
        self.kernel = nn.Parameter(torch.randn(outputs, fan_in) / fan_in**0.5)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        size = self.kernel_size
        kernel = self.kernel.unflatten(1, (size, size, -1)).permute(0, 3, 1, 2)
        features = functional.conv2d(features, kernel, None, self.stride, (size - 1) // 2)
        return functional.relu(self.norm(features), inplace=True)


class VentricleNet(nn.Module):
    """A U-Net from (batch, rows, columns) magnitudes to (batch, 2, rows, columns) logits.

    The first channel is the cavity, if the slice has one. The second is the cavity too, but has
    also learnt from slices beyond base and apex, and so says whether there is one. With a single
    channel a doubtful slice would get half an outline, whose area follows the noise.
    """

    def __init__(self) -> None:
        super().__init__()
        first, last = WIDTHS[0], WIDTHS[-1]
        self.stem = nn.Sequential(ConvBlock(4, first), ConvBlock(first, first))
        self.down = nn.ModuleList(
            nn.Sequential(ConvBlock(fine, coarse, stride=2), ConvBlock(coarse, coarse))
            for fine, coarse in pairwise(WIDTHS)
        )
        self.bottom = ConvBlock(last, last)
        self.narrow = nn.ModuleList(ConvBlock(coarse, fine, 1) for fine, coarse in pairwise(WIDTHS))
        self.up = nn.ModuleList(ConvBlock(width, width) for width in WIDTHS[:-1])
        self.head = nn.Conv2d(first, 2, 1)
        nn.init.constant_(self.get_parameter("head.bias"), -3)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            features = functional.pixel_unshuffle(_correct_bias_field(images)[:, None], 2)
        skips = [self.stem(features.contiguous(memory_format=torch.channels_last))]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = skips.pop()
        features = features + self.bottom(features)
        for level in reversed(range(len(skips))):
            coarse = functional.interpolate(self.narrow[level](features), scale_factor=2)
            features = self.up[level](skips[level] + coarse)
        logits = self.head(features).float().contiguous()
        return functional.interpolate(logits, scale_factor=2, mode="bilinear")


def _correct_bias_field(images: Tensor) -> Tensor:
    """Each pixel over the mean around it, which takes out the units and the coils' fall-off."""
    down, across = (
        torch.softmax(-(((places - places[:, None]) / _COIL_SIGMA_MM) ** 2) / 2, 1)
        for places in (PIXEL_MM * torch.arange(size) for size in images.shape[1:])
    )
    images = images.clamp(min=0)
    around = down @ images @ across.T + 0.05 * images.mean((1, 2), keepdim=True) + 1e-30
    return 2 * (images / around + 0.02).sqrt() - 2
