"""The images that a training run learns from, and those that it is judged on."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cinesr.dicom.io.instance import open_instance
from cinesr.errors import CinesrError
from cinesr.folders import read_loops
from cinesr.kspace.band import acquired_band
from cinesr.models.patients import Patient

STILL_BAND = 13 / 16
"""A picture has no header. This is the usual acquired share of a cine's stored matrix."""


@dataclass(frozen=True)
class TrainingLoop:
    pixels: Tensor
    """(frames, rows, columns) in float16, scaled so that bright tissue is near 1."""
    acquired: tuple[int, int]
    patient: Patient | None = None
    """A still names none."""

    @property
    def is_still(self) -> bool:
        return len(self.pixels) == 1

    def draw_frames(self, count: int, rng: np.random.Generator) -> tuple[Tensor, tuple[int, int]]:
        """Frames in a row, mirrored at random in space and time, and their acquired matrix."""
        run = (rng.integers(len(self.pixels)) + np.arange(count)) % len(self.pixels)
        frames = self.pixels[run].float().flip([axis for axis in range(3) if rng.random() < 0.5])
        if rng.random() < 0.5:
            return frames.mT.contiguous(), self.acquired[::-1]
        return frames, self.acquired


@dataclass(frozen=True)
class Corpus:
    patients: list[list[TrainingLoop]]
    """Each patient's cine loops."""
    stills: list[TrainingLoop]

    @property
    def frames(self) -> int:
        return sum(len(loop.pixels) for loops in self.patients for loop in loops)

    @property
    def digest(self) -> str:
        """Tells these images from others."""
        digest = hashlib.sha256()
        for source in chain(*self.patients, self.stills):
            digest.update(source.pixels[0].numpy().tobytes())
        return digest.hexdigest()

    @cached_property
    def fingerprints(self) -> set[str]:
        """The fingerprints of the cines' patients."""
        patients = {loop.patient for loops in self.patients for loop in loops}
        return {patient.fingerprint for patient in patients if patient}

    def mapped(self, change: Callable[[TrainingLoop], TrainingLoop]) -> "Corpus":
        """The same corpus with every cine loop changed."""
        named = ((str(n), change(loop)) for n, loops in enumerate(self.patients) for loop in loops)
        return Corpus(list(_by_patient(named).values()), self.stills)

    def draw(self, rng: np.random.Generator, still_share: float = 0.0) -> TrainingLoop:
        """A still, or one of a patient's loops. Every patient is as likely as any other."""
        if self.stills and rng.random() < still_share:
            return self.stills[rng.integers(len(self.stills))]
        loops = self.patients[rng.integers(len(self.patients))]
        return loops[rng.integers(len(loops))]


def read_corpora(data: Path) -> tuple[Corpus, Corpus]:
    """The training and the validation images, which share no patient.

    With `train` and `validation` folders, nothing else is read but `stills/images/*.png`.
    Without `validation`, every fifth patient is kept for it.
    """
    is_split = (data / "train").is_dir()
    training = _read_patients(data / "train" if is_split else data)
    if is_split and (data / "validation").is_dir():
        validation = _read_patients(data / "validation")
        if training.keys() & validation.keys():
            raise CinesrError(f"A patient is in both the train and validation folders of {data}.")
    else:
        validation = {patient: training.pop(patient) for patient in sorted(training)[::5]}
    if not training or not validation:
        raise CinesrError(
            f"Training needs whole cines of two patients or more, told apart by PatientID, and "
            f"{data} has {len(training)} to learn from and {len(validation)} to validate on."
        )
    stills = [_read_still(path) for path in sorted(data.glob("stills/images/[!.]*.png"))]
    return Corpus(list(training.values()), stills), Corpus(list(validation.values()), [])


def _read_patients(folder: Path) -> dict[str, list[TrainingLoop]]:
    return _by_patient(_read_loops(folder))


def _by_patient(named: Iterable[tuple[str, TrainingLoop]]) -> dict[str, list[TrainingLoop]]:
    patients = defaultdict(list)
    for patient, source in _on_disk(named):
        patients[patient].append(source)
    return dict(patients)


def _on_disk(named: Iterable[tuple[str, TrainingLoop]]) -> list[tuple[str, TrainingLoop]]:
    """The same sources, mapped from one temporary file, so that a corpus may outgrow memory."""
    found = []
    try:
        with tempfile.TemporaryFile() as file:
            for name, source in named:
                file.write(source.pixels.numpy().data)
                found.append((name, source.pixels.shape, source.acquired, source.patient))
            file.flush()
            if not found:
                return []
            mapped = torch.from_numpy(np.memmap(file, np.float16))
    except OSError as error:
        raise CinesrError(
            f"Cannot keep the frames in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR."
        ) from None
    parts = mapped.split([shape.numel() for _, shape, *_ in found])
    return [
        (name, TrainingLoop(part.view(shape), acquired, patient))
        for part, (name, shape, acquired, patient) in zip(parts, found, strict=True)
    ]


def _read_loops(folder: Path) -> Iterator[tuple[str, TrainingLoop]]:
    for found in read_loops(folder, all_views=True):
        patient = Patient.of(open_instance(found.paths[0]).tags)
        acquired = acquired_band(found.loop.pixels, found.loop.acquired_matrix)
        yield patient.id, replace(_source(found.loop.pixels, acquired), patient=patient)


def _read_still(path: Path) -> TrainingLoop:
    try:
        pixels = np.asarray(Image.open(path).convert("F"))
    except OSError:
        raise CinesrError(f"The still {path} is not a readable picture.") from None
    rows, columns = (round(size * STILL_BAND) for size in pixels.shape)
    return _source(pixels[None], (rows, columns))


def _source(pixels: NDArray[np.float32], acquired: tuple[int, int]) -> TrainingLoop:
    bright = float(np.percentile(pixels[0], 99.5)) or 1.0
    return TrainingLoop(torch.from_numpy(pixels / bright).half(), acquired)
