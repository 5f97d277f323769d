"""The latest training examples, kept on the device.

A scan costs more to simulate than to learn from, so each frame is drawn several times. For a GPU,
the processor's other cores simulate ahead.
"""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cinesr.models.devices import to_device
from cinesr.training.anatomy import MARGIN, SAMPLES
from cinesr.training.corpus import Corpus
from cinesr.training.examples import Example, concatenate, draw_example, draw_pair

PAIR_FRAMES, CINES, CINE_FRAMES, STILLS, STILL_FRAMES = 6, 3, 11, 5, 3
"""What a chunk holds. Stills show many more patients than the cines do, but no real motion."""
PAIR_SHARE = 0.2
DRAWS_A_CHUNK = 640
MIN_CHUNKS = 32
MAX_WORKERS = 15


@dataclass(frozen=True)
class Chunks(Dataset[list[Tensor]]):
    """Frames of a few simulated scans, which follow from the seed and the chunk's number alone.

    The frames of a pair's plain scan come first, then those of its marked scan, then all others.
    """

    corpus: Corpus
    seed: int

    def __getitem__(self, number: int) -> list[Tensor]:
        rng = np.random.default_rng([self.seed, 1, number])
        with torch.autocast("cpu", enabled=False):
            parts = pick_frames(draw_pair(self.corpus.draw(rng), rng), PAIR_FRAMES, rng)
            for still_share, frames in CINES * [(0, CINE_FRAMES)] + STILLS * [(1, STILL_FRAMES)]:
                if still_share and not self.corpus.stills:
                    break
                example = draw_example(self.corpus.draw(rng, still_share), rng)
                parts += pick_frames(example, frames, rng)
            return concatenate(each.map(Tensor.half) for each in parts).tensors()


class ExamplePool:
    """A ring of chunks. A batch follows from the seed and the step alone, so a run can resume."""

    def __init__(self, corpus: Corpus, seed: int, batch_size: int, device: torch.device) -> None:
        self._chunks, self._batch_size, self._device = Chunks(corpus, seed), batch_size, device
        self.pairs = max(round(PAIR_SHARE * batch_size / 2), 1)
        """A batch begins with so many plain scans, and the same scans with spots follow."""
        self._size = max(batch_size, MIN_CHUNKS)
        self._stream: Iterator[tuple[int, list[Tensor]]] | None = None
        self._ring: list[Tensor] = []
        self._filled = 0

    def draw(self, step: int) -> Example:
        """The batch of a step. Steps must not go back."""
        end = 1 + self._batch_size * step // DRAWS_A_CHUNK + min(step, self._size // 2)
        start = max(end - self._size, 0)
        self._fill(start, end)
        rng = np.random.default_rng([self._chunks.seed, 0, step])
        length, others = self._ring[0].shape[1], max(self._batch_size - 2 * self.pairs, 0)

        def rows(count: int, first: int, last: int) -> Tensor:
            chunks = rng.integers(start, end, count) % self._size
            return to_device(chunks * length + rng.integers(first, last, count), self._device)

        plain = rows(self.pairs, 0, PAIR_FRAMES)
        chosen = torch.cat([plain, plain + PAIR_FRAMES, rows(others, 2 * PAIR_FRAMES, length)])
        axes = [axis for axis in (-2, -1) if rng.random() < 0.5]
        batch = Example(*(each.flatten(0, 1)[chosen].float() for each in self._ring))
        return batch.mirrored(axes, rng.random() < 0.5).map(Tensor.contiguous)

    def _fill(self, start: int, end: int) -> None:
        self._stream = self._stream or enumerate(self._load(start), start)
        while self._filled < end:
            number, chunk = next(self._stream)
            self._ring = self._ring or [
                torch.empty(self._size, *each.shape, dtype=each.dtype, device=self._device)
                for each in chunk
            ]
            for column, each in zip(self._ring, chunk, strict=True):
                column[number % self._size].copy_(each, non_blocking=True)
            self._filled = number + 1

    def _load(self, start: int) -> Iterator[list[Tensor]]:
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(cores - 1, MAX_WORKERS) if self._device.type == "cuda" else 0
        loader = DataLoader(
            self._chunks,
            batch_size=None,
            sampler=itertools.count(start),
            num_workers=workers,
            pin_memory=workers > 0,
            multiprocessing_context="fork" if workers else None,  # which shares the corpus
        )
        return iter(loader)


def pick_frames(examples: list[Example], count: int, rng: np.random.Generator) -> list[Example]:
    """The same `count` frames of each example, without their margins."""
    chosen = np.resize(rng.permutation(len(examples[0].target)), count).tolist()

    def crop(image: Tensor) -> Tensor:
        margin = MARGIN * image.shape[-1] // SAMPLES
        return image[..., margin:-margin, margin:-margin]

    return [example.map_images(crop).map(lambda each: each[chosen]) for example in examples]
