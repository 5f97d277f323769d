"""The shipped network's layers. Each gives twice the output for twice the input.

Features are (batch, channels, rows, columns), with the channels last in memory.
"""

import functools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from cinesr.kspace.fourier import Shape
from cinesr.models.devices import fast_precision

LEAK = 0.35
RINGING = 4
"""The mixtures of features that ring along each axis."""


class Convolution(nn.Module):
    """A convolution without bias, whose kernel is kept as the matrix that Muon optimises.

    An identity branch, which lets a plain stack train, is folded into the kernel.
    """

    identity: Tensor

    def __init__(
        self, inputs: int, outputs: int, kernel_size: Shape, gain: float, skip: bool = False
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        length = math.prod(kernel_size) * inputs
        self.weight = nn.Parameter(torch.randn(outputs, length) * gain / math.sqrt(length))
        identity = functional.pad(torch.eye(outputs, inputs), 2 * [(length - inputs) // 2]) * skip
        self.register_buffer("identity", identity, persistent=False)
        self.padding = [size // 2 for size in kernel_size]

    def forward(self, features: Tensor) -> Tensor:
        return functional.conv2d(features, self._kernel(), padding=self.padding)

    def activated(self, features: Tensor, gains: Tensor | None = None) -> Tensor:
        """The convolution, scaled by `gains`, and then a leaky ReLU.

        `gains` is (batch, outputs), or (1, outputs), which costs nothing.
        """
        if gains is not None and len(gains) > 1:
            return functional.leaky_relu_(self(features) * gains[..., None, None], LEAK)
        kernel = self._kernel(gains)
        if _can_fuse(features):
            geometry = self.padding, [1, 1], [1, 1], 1
            fused: Tensor = torch.ops.mkldnn._convolution_pointwise(
                features, kernel.to(features.dtype), None, *geometry, "leaky_relu", [LEAK], ""
            )
            return fused
        return functional.leaky_relu_(
            functional.conv2d(features, kernel, None, 1, self.padding), LEAK
        )

    def _kernel(self, gains: Tensor | None = None) -> Tensor:
        weight = self.weight + self.identity
        weight = weight if gains is None else weight * gains.t()
        return torch.unflatten(weight, 1, (*self.kernel_size, -1)).permute(0, 3, 1, 2)


class SeparableBlock(nn.Module):
    """Three taps along the rows, then three along the columns."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.across, self.down = (
            Convolution(width, width, kernel_size, 0.3, skip=True)
            for kernel_size in ((1, 3), (3, 1))
        )

    def forward(self, features: Tensor, gains: Tensor | None = None) -> Tensor:
        return self.down.activated(self.across.activated(features), gains)


class Context(nn.Module):
    """Looks around on coarser grids, which is cheap, and turns each feature up or down to suit.

    A scan's noise and filter show only over a wider area than the other layers see.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter_half, self.enter_quarter = (
            Convolution(width, width, (1, 1), 0.5, skip=True) for _ in range(2)
        )
        self.before, self.after = SeparableBlock(width), SeparableBlock(width)
        self.quarter = nn.Sequential(SeparableBlock(width), SeparableBlock(width))
        self.leave_quarter, self.offset, self.gate = (
            Convolution(width, width, (1, 1), 0.3) for _ in range(3)
        )

    def forward(self, features: Tensor) -> Tensor:
        half = self.before(self.enter_half.activated(_downsample(features)))
        quarter = self.quarter(self.enter_quarter.activated(_downsample(half)))
        half = self.after(half + _upsample(self.leave_quarter(quarter), half))
        # The gate sees only the features' proportions, so that brightness does not matter.
        power = torch.linalg.vector_norm(half.float(), dim=1, keepdim=True).square() / half.shape[1]
        gate = 2 * self.gate(half * (power + 1e-12).rsqrt()).sigmoid()
        offset, gate = (_upsample(each, features) for each in (self.offset(half) * gate, gate))
        add = offset.addcmul if offset.requires_grad else offset.addcmul_
        return add(features, gate)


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
        mixed = gather.bmm(places.transpose(1, 2)).view(count, -1, rows, columns)  # `@` may copy
        down, across = (
            _ringing_matrix(size, mixed.device, mixed.dtype) for size in (rows, columns)
        )
        rung = torch.cat([down @ mixed[:, :RINGING], mixed[:, RINGING:] @ across.t()], 1)
        add = places.baddbmm if places.requires_grad else places.baddbmm_
        places = add(rung.flatten(2).transpose(1, 2), scatter)
        return places.view(count, rows, columns, -1).permute(0, 3, 1, 2)


def _can_fuse(features: Tensor) -> bool:
    """oneDNN applies an activation as it convolves, at no cost, but gives no gradient."""
    is_native = features.dtype == fast_precision(torch.device("cpu"))
    has_onednn = torch.backends.mkldnn.is_available()
    return features.is_cpu and is_native and has_onednn and torch.is_inference_mode_enabled()


def channels_last(features: Tensor) -> Tensor:
    """The features in the precision and the memory format of the convolutions."""
    device = features.device.type
    is_cast = device != "meta" and torch.is_autocast_enabled(device)
    precision = torch.get_autocast_dtype(device) if is_cast else features.dtype
    # A product with the identity transposes twice as fast as a copy does.
    identity = torch.eye(features.shape[1], dtype=precision, device=features.device)
    places = features.to(precision).flatten(2).transpose(1, 2)
    places = places.bmm(identity.expand(len(features), -1, -1))
    return torch.unflatten(places, 1, features.shape[2:]).permute(0, 3, 1, 2)


def pixel_unshuffle(images: Tensor) -> Tensor:
    """Folds (batch, 2 rows, 2 columns) into (batch, 4, rows, columns), faster than torch does."""
    blocks = torch.unflatten(torch.unflatten(images, 2, (-1, 2)), 1, (-1, 2))
    return blocks.permute(0, 2, 4, 1, 3).flatten(1, 2)


def pixel_shuffle(features: Tensor) -> Tensor:
    """The inverse of `pixel_unshuffle`."""
    return torch.unflatten(features, 1, (2, 2)).permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)


def neighbourhood_mean(images: Tensor) -> Tensor:
    """The mean of the 3 x 3 pixels about each pixel."""
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def smoothed(images: Tensor, passes: int) -> Tensor:
    """The `neighbourhood_mean`, taken `passes` times over."""
    for _ in range(passes):
        images = neighbourhood_mean(images)
    return images


def _downsample(features: Tensor) -> Tensor:
    return functional.avg_pool2d(features, 2, ceil_mode=True)


def _upsample(features: Tensor, like: Tensor) -> Tensor:
    with torch.autocast("cuda", enabled=False):  # which would widen them to float32
        doubled = functional.interpolate(features, scale_factor=2)
    return doubled[..., : like.shape[2], : like.shape[3]]


@functools.lru_cache(maxsize=16)
@torch.inference_mode(False)  # a cached tensor must be usable in training too
def _ringing_matrix(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The matrix of the sinc function's slope at whole distances: (-1)^n / n, near unit gain."""
    distance = torch.arange(size)[:, None] - torch.arange(size)
    signs = 1 - 2 * (distance % 2)
    return torch.where(distance == 0, 0, 0.6 * signs / distance).to(device, dtype)
