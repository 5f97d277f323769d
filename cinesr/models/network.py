"""What every network offers to inference."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cinesr.kspace.fourier import Shape


@dataclass(frozen=True)
class Task:
    """What is asked of a network for one slice."""

    acquired: Shape
    """The k-space samples that were measured."""
    shape: Shape
    """The output matrix."""
    radial: bool = False

    @property
    def share(self) -> tuple[float, float]:
        """The acquired share of the output's k-space, along each axis."""
        return self.acquired[0] / self.shape[0], self.acquired[1] / self.shape[1]


class Network(nn.Module, ABC):
    @abstractmethod
    def sharpen(self, frames: Tensor, task: Task) -> Tensor:
        """(count + 2, rows, columns) to (count, *task.shape): the outer two frames only flank.

        Both are float32, in units of the slice's brightest pixel. Convolutions run under the
        caller's autocast.
        """

    def mismatch(self, task: Task) -> str | None:
        """Why this network does not suit the task, as a clause, if it does not."""
        return None


def triplets(frames: Tensor) -> Tensor:
    """(count + 2, rows, columns) to a (count, 3, rows, columns) view: each between its flanks."""
    return frames.unfold(0, 3, 1).movedim(-1, 1)


def flanked(count: int, wraps: bool) -> Tensor:
    """The indices of a loop's frames, with one more at each end to flank the first and last."""
    before, after = (count - 1, 0) if wraps else (min(1, count - 1), max(count - 2, 0))
    return torch.tensor([before, *range(count), after])
