"""Tells whether a model was trained on a patient, from a record that names nobody."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from cinesr.dicom.io.dataset import Tags
from cinesr.models.checkpoint import Checkpoint

_SHIPPED_TRAINING = re.compile(
    r"SCD000(?!0[45])(0[1-9]|[1-3]\d|4[0-5])01"
    r"|SC-(HF-I-(?!0[56])|HF-NI-|HYP-|N-)\d\d?"
    r"|2011-12-01-GIP17"
)
"""The public pseudonyms of the shipped model's patients: the Sunnybrook Cardiac Data but for two,
under either of its schemes, and the pig."""


@dataclass(frozen=True, repr=False)
class Patient:
    id: str
    """PatientID, or the study's UID where that is empty."""
    birth_date: str
    name: str

    @classmethod
    def of(cls, tags: Tags) -> Self:
        encodings = tags.encodings()
        return cls(
            tags.decoded_text("PatientID", encodings) or tags.text("StudyInstanceUID"),
            tags.text("PatientBirthDate"),
            tags.decoded_text("PatientName", encodings),
        )

    @cached_property
    def fingerprint(self) -> str:
        """A slow hash, because a hospital's IDs are few enough to be tried one by one."""
        known = ascii((self.id, self.birth_date)).encode()
        return hashlib.scrypt(known, salt=b"cinesr patient", n=2**14, r=8, p=1, dklen=6).hex()

    def was_used_to_train(self, checkpoint: Checkpoint) -> bool:
        """Whether the model learnt from this patient, as far as its checkpoint tells."""
        card = checkpoint.card
        is_public = any(map(_SHIPPED_TRAINING.fullmatch, (self.id, self.name)))
        if is_public and (checkpoint.is_shipped or card.from_shipped):
            return True
        return bool(card.training_patients) and self.fingerprint in card.training_patients
