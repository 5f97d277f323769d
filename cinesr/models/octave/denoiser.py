"""The denoiser, which corrects the low-rank filter's guess at a frame's noise.

It sees everything in units of the local noise, so it learns one rule for every scan. Its inputs
saturate, so however strong an edge is, the correction stays at about the size of the noise.
"""

import torch
from torch import Tensor, nn

from cinesr.models.octave.context import IMAGES, NOISE_STATISTICS, NOISE_STD
from cinesr.models.octave.layers import (
    Context,
    Convolution,
    SeparableBlock,
    channels_last,
)
from cinesr.models.octave.sharpener import FEATURES, describe_frame

HIDDEN_FEATURES = 8
"""The features that it hands on to the sharpener."""
SATURATION = 10
"""In standard deviations of the noise."""


class Denoiser(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = Convolution(FEATURES, width, (3, 3), 1.0)
        self.body = nn.Sequential(Context(width), SeparableBlock(width))
        self.tail = Convolution(width, 4 + HIDDEN_FEATURES, (1, 3), 0.01)

    def forward(self, blocks: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """A filtered frame's (batch, 4, rows, columns) blocks to their noise, and to the hidden."""
        detail, brightness, _ = describe_frame(blocks)
        deviation = context[:, NOISE_STD]
        images = torch.cat([detail, context[:, IMAGES]], 1)
        # A tanh, by way of the sigmoid, which is ten times as fast.
        images.mul_(2 / (SATURATION * deviation + 1e-7)).sigmoid_().sub_(0.5).mul_(SATURATION)
        rician_floor = deviation / (deviation + 5 * brightness.abs() + 1e-7)
        features = torch.cat([images, 2 * rician_floor, 2 * context[:, NOISE_STATISTICS]], 1)
        outputs = self.tail(self.body(self.head.activated(channels_last(features))))
        noise, hidden = (outputs.contiguous() * deviation).split([4, HIDDEN_FEATURES], 1)
        return noise, hidden
