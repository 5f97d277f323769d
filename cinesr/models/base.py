"""What every network offers to inference."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cinesr.kspace.fourier import Shape


@dataclass(frozen=True)
class SrRequest:
    """What is asked of a network for one slice."""

    acquired: Shape
    """The k-space samples that were measured."""
    shape: Shape
    """The output matrix."""
    radial: bool = False
    denoise: float = 0.0
    """The share of the noise to take out, for a network that can."""

    @property
    def sampling_fraction(self) -> tuple[float, float]:
        """The acquired share of the output's k-space, along each axis."""
        return self.acquired[0] / self.shape[0], self.acquired[1] / self.shape[1]


Batches = Callable[[slice], Tensor]
"""Computes a run of a loop's frames, as (count, *request.shape)."""


class Network(nn.Module, ABC):
    @abstractmethod
    def prepare(self, frames: Tensor, request: SrRequest, cyclic: bool) -> Batches:
        """Does what needs the whole loop, (frames, rows, columns), and leaves the rest to batches.

        Frames and results are float32, in units of the slice's brightest pixel. A batch's
        convolutions run under the caller's autocast.
        """

    def mismatch(self, request: SrRequest) -> str | None:
        """Why this network does not suit the request, as a clause, if it does not."""
        return None


class ThreeFrameNetwork(Network):
    """A network that sees no more of a loop than each frame and the two that flank it."""

    def prepare(self, frames: Tensor, request: SrRequest, cyclic: bool) -> Batches:
        padded = frames[padded_frame_indices(len(frames), cyclic)]
        return lambda run: self.super_resolve(padded[run.start : run.stop + 2], request)

    @abstractmethod
    def super_resolve(self, frames: Tensor, request: SrRequest) -> Tensor:
        """Super-resolves a run of frames.

        (count + 2, rows, columns) to (count, *request.shape): the outer two frames only flank.
        """


def triplets(frames: Tensor) -> Tensor:
    """Views (count + 2, rows, columns) as (count, 3, rows, columns): each between its flanks."""
    return frames.unfold(0, 3, 1).movedim(-1, 1)


def padded_frame_indices(count: int, cyclic: bool, flanks: int = 1) -> Tensor:
    """The indices of a loop's frames, with `flanks` more at each end: wrapped, or else mirrored."""
    period = count if cyclic else max(2 * count - 2, 1)
    indices = torch.arange(-flanks, count + flanks) % period
    return indices.where(indices < count, period - indices)
