"""The images that a training run learns from, and those that it is judged on."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cinesr.errors import CinesrError
from cinesr.folders import read_loops
from cinesr.kspace.band import acquired_band

STILL_BAND = 13 / 16
"""A picture has no header. This is the usual acquired share of a cine's stored matrix."""


@dataclass(frozen=True)
class Source:
    pixels: Tensor
    """(frames, rows, columns) in float16, scaled so that bright tissue is near 1."""
    acquired: tuple[int, int]

    @property
    def is_still(self) -> bool:
        return len(self.pixels) == 1


@dataclass(frozen=True)
class Corpus:
    patients: list[list[Source]]
    """Each patient's cine loops."""
    stills: list[Source]

    def draw(self, rng: np.random.Generator, still_share: float = 0.0) -> Source:
        """A still, or one of a patient's loops. Every patient is as likely as any other."""
        if self.stills and rng.random() < still_share:
            return self.stills[rng.integers(len(self.stills))]
        loops = self.patients[rng.integers(len(self.patients))]
        return loops[rng.integers(len(loops))]


def read_corpora(data: Path) -> tuple[Corpus, Corpus]:
    """The training and the validation images, which share no patient.

    With `train` and `validation` folders, nothing else is read but `stills/images/*.png`.
    Without them, every fifth patient is kept for validation.
    """
    if (data / "train").is_dir() and (data / "validation").is_dir():
        training, validation = _read_patients(data / "train"), _read_patients(data / "validation")
        if training.keys() & validation.keys():
            raise CinesrError(f"A patient is in both the train and validation folders of {data}.")
    else:
        training = _read_patients(data)
        validation = {patient: training.pop(patient) for patient in sorted(training)[::5]}
    if not training or not validation:
        raise CinesrError(f"Training needs the cines of at least two patients in {data}.")
    stills = [_read_still(path) for path in sorted(data.glob("stills/images/*.png"))]
    return Corpus(list(training.values()), stills), Corpus(list(validation.values()), [])


def _read_patients(folder: Path) -> dict[str, list[Source]]:
    patients = defaultdict(list)
    for found in read_loops(folder, all_views=True):
        header = pydicom.dcmread(found.paths[0], stop_before_pixels=True, force=True)
        patient = str(header.get("PatientID") or header.get("StudyInstanceUID"))
        acquired = acquired_band(found.loop.pixels, found.loop.acquired_matrix)
        patients[patient].append(_source(found.loop.pixels, acquired))
    return dict(patients)


def _read_still(path: Path) -> Source:
    pixels = np.asarray(Image.open(path).convert("F"))
    rows, columns = (round(size * STILL_BAND) for size in pixels.shape)
    return _source(pixels[None], (rows, columns))


def _source(pixels: NDArray[np.float32], acquired: tuple[int, int]) -> Source:
    bright = float(np.percentile(pixels[0], 99.5)) or 1.0
    return Source(torch.from_numpy(pixels / bright).half(), acquired)
