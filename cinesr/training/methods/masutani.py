"""How the four Fourier super-resolution networks are trained."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Adam, Optimizer

from cinesr.kspace.acquisition import Acquisition, acquire
from cinesr.kspace.fourier import resample
from cinesr.models.published.masutani import SIDE, FourierNetwork
from cinesr.training.corpus import TrainingLoop
from cinesr.training.losses.ms_ssim import hybrid_loss
from cinesr.training.methods.base import Method, Validation, compare
from cinesr.training.recipe import FourierRecipe


@dataclass
class FourierMethod(Method):
    recipe: FourierRecipe
    network: FourierNetwork

    def optimizers(self) -> list[Optimizer]:
        return [Adam(self.network.parameters(), self.recipe.learning_rate, fused=True)]

    def lr_factor(self, step: int) -> float:
        return self.recipe.lr_factor(step)

    def loss(self, step: int) -> Tensor:
        rng = np.random.default_rng([self.recipe.seed, step])
        sources = [
            self.training.draw(rng, self.recipe.still_share) for _ in range(self.recipe.batch_size)
        ]
        scans, targets = torch.stack([self._pair(each, rng) for each in sources], 1).to(self.device)
        return hybrid_loss(scans + self.network(scans), targets)

    def validate(self) -> Validation:
        middle, trios = self.network.frames // 2, []
        for pair in self._validation_pairs:
            scan, target = pair.to(self.device)
            trios.append(torch.stack([scan, scan + self.network(scan[None])[0], target])[:, middle])
        return compare(torch.stack(trios))

    def _pair(self, source: TrainingLoop, rng: np.random.Generator) -> Tensor:
        frames, acquired = source.draw_frames(self.network.frames, rng)
        return truncated_pair(frames, acquired, self.network.upscale)

    @cached_property
    def _validation_pairs(self) -> list[Tensor]:
        rng = np.random.default_rng(0)
        count = self.recipe.validation_frames
        return [self._pair(self.validation.draw(rng), rng) for _ in range(count)]


def truncated_pair(frames: Tensor, acquired: tuple[int, int], upscale: float) -> Tensor:
    """Stored (count, rows, columns) to (2, count, SIDE, SIDE): a faster scan, and its answer.

    Both are on the acquired matrix, without the scanner's zero-padding. The scan spans [0, 1].
    """
    rows, columns = acquired
    matrix = max(round(rows / upscale), 1), max(round(columns / upscale), 1)
    scan = acquire(frames, Acquisition(matrix), acquired)
    pair = torch.stack([scan, resample(frames, acquired)])
    above, beside = (SIDE - rows) // 2, (SIDE - columns) // 2  # negative padding crops
    pair = functional.pad(pair, (beside, SIDE - columns - beside, above, SIDE - rows - above))
    return pair.clamp(min=0) / pair[0].max().clamp(min=1e-6)
