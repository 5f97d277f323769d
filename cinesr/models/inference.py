"""Runs a loaded network over a slice, in batches that suit the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cinesr.models.base import Network, SrRequest
from cinesr.models.checkpoint import Checkpoint, find_checkpoint
from cinesr.models.devices import (
    autocast,
    choose_device,
    explaining_device_errors,
    fast_precision,
    raising_out_of_memory,
)
from cinesr.models.registry import load_network
from cinesr.models.threads import MAX_CONCURRENT_BATCHES, map_batches
from cinesr.morphology import black_level

BATCH_PIXELS = {"cpu": 2**19, "cuda": 2**24}
"""Output pixels under way at once: what stays in a processor's last cache, and what fills a GPU."""
FLANKS = 2
"""The most frames on either side that a network looks at."""


@dataclass
class Model:
    checkpoint: Checkpoint
    network: Network
    device: torch.device
    precision: torch.dtype
    batch_pixels: int

    @torch.inference_mode()
    def super_resolve(
        self,
        frames: Tensor,
        request: SrRequest,
        cyclic: bool,
        on_batch: Callable[[int], None] | None = None,
        part: slice = slice(None),
    ) -> Tensor:
        """Runs the network over a whole loop.

        (count, rows, columns) on this device to (count, *request.shape), in the same units.

        Of a `part` of the loop, the network sees only its frames and those that flank it.
        """
        wanted = range(len(frames))[part]
        seen = _with_flanks(wanted, len(frames), cyclic)
        shown = frames[torch.arange(seen.start, seen.stop, device=frames.device) % len(frames)]
        black = black_level(shown)
        peak = (shown.max() - black).clamp(min=1e-30)
        batches = self.network.prepare((shown - black) / peak, request, cyclic and seen == wanted)
        sharp = frames.new_empty(len(wanted), *request.shape)
        skipped = wanted.start - seen.start

        @torch.inference_mode()
        def fill(run: slice) -> int:
            with raising_out_of_memory(), autocast(self.device, self.precision):
                batch = batches(slice(skipped + run.start, skipped + run.stop))
            torch.addcmul(black, batch.clamp_(min=0), peak, out=sharp[run])
            return len(batch)

        # A shortage may pass, so it makes the batches smaller for this slice only.
        done, size = 0, self._batch_size(len(sharp), request)
        while done < len(sharp):
            starts = range(done, len(sharp), size)
            runs = [slice(start, min(start + size, len(sharp))) for start in starts]
            try:
                for count in map_batches(self.device, fill, runs):
                    done += count
                    if on_batch:
                        on_batch(count)
            except torch.OutOfMemoryError:
                if not (size := min(size, len(sharp) - done) // 2):
                    raise
        return sharp

    def _batch_size(self, frames: int, request: SrRequest) -> int:
        size = self.batch_pixels // math.prod(request.shape)
        if self.device.type == "cpu":  # cores share the memory, and each should get some batches
            cores = min(max(torch.get_num_threads(), 2), MAX_CONCURRENT_BATCHES)
            size = min(size // cores, math.ceil(frames / (2 * MAX_CONCURRENT_BATCHES)))
        return max(size, 1)


def _with_flanks(wanted: range, count: int, cyclic: bool) -> range:
    """The wanted frames and their flanks. If the loop wraps, the indices may pass its ends."""
    start, stop = wanted.start - FLANKS, wanted.stop + FLANKS
    if cyclic and len(wanted) < count:
        return range(start, stop)
    return range(max(start, 0), min(stop, count))


def load_model(name_or_file: str | Path = "default", device: str = "auto") -> Model:
    checkpoint, place = find_checkpoint(name_or_file), choose_device(device)
    network = load_network(checkpoint)
    with explaining_device_errors(place):
        network.to(place)
        torch.ones(1, device=place).sum().item()  # fails on a card that this build has no code for
    return Model(checkpoint, network, place, fast_precision(place), BATCH_PIXELS[place.type])
