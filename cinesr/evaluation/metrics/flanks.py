"""What the flanking frames of a radial scan, which hold other spokes, are worth."""

from collections.abc import Mapping

import torch
from torch import Tensor

from cinesr.dicom.cine.loop import CineLoop
from cinesr.models.base import padded_frame_indices, triplets
from cinesr.models.inference import Model
from cinesr.models.published.cascade import Cascade


@torch.inference_mode()
def flank_estimates(scan: CineLoop, models: Mapping[str, Model]) -> dict[str, Tensor]:
    """Estimates of each frame from its two neighbours, as (count, rows, columns) by name."""
    frames = torch.tensor(scan.pixels)
    stacks = triplets(frames[padded_frame_indices(len(frames), scan.cyclic)])
    peak = frames.max() + 1e-30
    estimates = {"three-frame mean": stacks.mean(1)}
    for side, place in (("before", 0), ("after", 2)):
        estimates[f"frame {side}"] = stacks[:, place]
    for name, model in models.items():
        if isinstance(model.network, Cascade):
            batches = (stacks / peak).to(model.device).split(4)
            warped = torch.cat([*map(model.network.align, batches)]).cpu() * peak
            estimates[f"{name}: frame before, warped"] = warped[:, 0]
            estimates[f"{name}: frame after, warped"] = warped[:, 2]
    return estimates
