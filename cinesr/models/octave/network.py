"""The shipped network: a low-rank filter over the loop, a denoiser, and then the sharpener."""

import torch
from torch import Tensor

from cinesr.kspace.fourier import to_images
from cinesr.models.base import Batches, Network, SrRequest
from cinesr.models.octave.blanking import fill_blank, region_on
from cinesr.models.octave.context import FLANKS, FilteredLoop
from cinesr.models.octave.denoiser import Denoiser
from cinesr.models.octave.layers import pixel_shuffle, pixel_unshuffle
from cinesr.models.octave.sharpener import Sharpener, describe_frame, residual_kspace
from cinesr.morphology import blanked_region

FULL_STRENGTH_FRAMES = 10
"""A shorter loop is denoised less, in proportion: its noise is hard to tell from its motion."""


class DenoisingOctaveNet(Sharpener, Network):
    """The shipped network: a denoiser, and then a sharpener.

    It always sharpens the clean frame. Noise that is to stay is put back, never sharpened.
    """

    def __init__(self, width: int = 32, pairs: int = 3) -> None:
        super().__init__(width, pairs, 8)
        self.denoiser = Denoiser(width)

    def forward(
        self, frames: Tensor, context: Tensor, sampling_fraction: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Takes `FilteredLoop.inputs` to the noise still in `frames`, and the detail they lack.

        Only these small residuals pass through 16-bit numbers.
        """
        blocks = pixel_unshuffle(frames)
        noise, hidden = self.denoiser(blocks, context)
        features = torch.cat([*describe_frame(blocks - noise), context[:, FLANKS], hidden], 1)
        detail, more_noise = self.predict(features, sampling_fraction).chunk(2, 1)
        return pixel_shuffle(noise + more_noise), pixel_shuffle(detail)

    def prepare(self, frames: Tensor, request: SrRequest, cyclic: bool) -> Batches:
        denoise = request.denoise * min(len(frames) / FULL_STRENGTH_FRAMES, 1)
        measured = 1 - blanked_region(frames)
        shown = region_on(measured, request.shape)
        loop = FilteredLoop(fill_blank(frames, measured), request.acquired, cyclic)

        def correction(*inputs: Tensor) -> Tensor:
            noise, detail = self(*inputs)
            return torch.sub(detail, noise, alpha=denoise)

        def batch(run: slice) -> Tensor:
            residual = residual_kspace(correction, loop.inputs(run), request)
            return to_images(request.shape, loop.kspace(run, denoise), residual).mul_(shown)

        return batch
