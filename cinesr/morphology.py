"""Operations on shapes in an image, which the network and the fidelity check both need."""

from torch import Tensor
from torch.nn import functional


def opening(images: Tensor, size: int) -> Tensor:
    """Cuts off the peaks of (count, rows, columns) that are narrower than `size`, which is odd."""
    eroded = -functional.max_pool2d(-images, size, 1, size // 2)
    return functional.max_pool2d(eroded, size, 1, size // 2)


def blanked_region(frames: Tensor) -> Tensor:
    """A (rows, columns) mask: 1 where every frame is black, as in a blanked border."""
    return (frames.amax(0) <= black_level(frames)).to(frames.dtype)


def black_level(frames: Tensor) -> Tensor:
    """The value of no signal: 0, unless a rescale has moved the magnitudes below it."""
    return frames.min().clamp(max=0)
