"""All that a derived image says of its making. `uids.py` makes its UIDs from this."""

from dataclasses import dataclass

from cinesr.dicom.headers.header import JsonSerializable


@dataclass(frozen=True)
class Provenance(JsonSerializable):
    """The software, weights and options that made a derived image.

    It holds no time, so a node that has forgotten a series gives it the same UIDs again.
    """

    version: str
    weights_sha256: str
    scale: float
    marker: str = "SR"
    generation: int = 0
    """Above 0 it makes a new series, whose description and number show it."""
    keep_private_tags: bool = False
    content_based_uids: bool = True
    """False for a job of release 0.1.0, whose UIDs follow from its source's UIDs alone."""
    denoise: float | None = None
    """The share of the noise taken out. None for weights with no denoiser, as all of 0.1.0's."""
