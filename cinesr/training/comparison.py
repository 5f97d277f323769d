"""Compares a fine-tuned model with the shipped one, on the run's validation patients."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.evaluation.cases import Case, simulate
from cinesr.evaluation.methods import ModelSettings, enlarge
from cinesr.evaluation.metrics.quality import score_frames
from cinesr.models.checkpoint import Comparison, ModelCard
from cinesr.models.inference import load_model
from cinesr.training.corpus import Corpus

CASES = Case(2), Case(2, "phase"), Case(3, "scanner"), Case(2, "noisy")
SLICES = 8
"""About so many are scored in all, but at least one of each patient."""


def compare_with_shipped(tuned: Path, validation: Corpus, device: torch.device) -> Comparison:
    """Scores a tuned model and the shipped one as the node runs them, on the same scans."""
    models = {"tuned": load_model(tuned, str(device)), "shipped": load_model(device=str(device))}
    differences_db, held, slices = defaultdict(list), dict.fromkeys(models, 0), 0
    for slices, loop in enumerate(_sample(validation), 1):
        for case in _cases(models["tuned"].checkpoint.card):
            results = enlarge(simulate(loop, case, seed=slices), models, ModelSettings())
            ours, theirs = (
                score_frames(torch.tensor(loop.pixels), results[name].frames, loop.cyclic).psnr_db
                for name in models
            )
            differences_db[case.name].append(float((ours - theirs).mean()))
            for name in models:
                held[name] += bool(results[name].held)
    return Comparison(
        shipped_sha256=models["shipped"].checkpoint.sha256,
        patients=len(validation.patients),
        slices=slices,
        difference_db={case: fmean(each) for case, each in differences_db.items()},
        held=held["tuned"],
        shipped_held=held["shipped"],
    )


def _cases(card: ModelCard) -> tuple[Case, ...]:
    """The scans that a network is judged on. A published one is made for one kind."""
    if spokes := card.options.get("spokes"):
        return (Case(spokes, "radial"),)
    if area_factor := card.options.get("factor"):
        return (Case(math.sqrt(area_factor)),)
    return CASES


def _sample(validation: Corpus) -> Iterator[CineLoop]:
    """Spread evenly through each patient's slices."""
    for loops in validation.patients:
        count = min(math.ceil(SLICES / len(validation.patients)), len(loops))
        for at in ((np.arange(count) + 0.5) * len(loops) / count).astype(int):
            pixels = loops[at].pixels.float().numpy()
            yield CineLoop(pixels, Grid(pixels.shape[1:], (1.0, 1.0)), loops[at].acquired, True)
