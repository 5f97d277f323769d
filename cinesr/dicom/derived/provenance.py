"""All that a derived image says of its making, and the UIDs that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass

from cinesr.dicom.headers.header import Record, short_hash

_LEAST_LONG = 10**38  # a UUID of 39 digits, the most that one has


def fixed_length_uid(*parts: object) -> str:
    """A UID (PS3.5 B.2) that follows from `parts`. All have one length."""
    return f"2.25.{_LEAST_LONG + int(short_hash(*parts), 16) % (2**128 - _LEAST_LONG)}"


def series_seal(slice_digests: Iterable[str]) -> str:
    return short_hash(sorted(slice_digests))


@dataclass(frozen=True)
class Provenance(Record):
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
    sealed: bool = True
    """Whether its UIDs are drafts, for `seal.sealed` to finish. Those of release 0.1.0 are not."""
    denoise: float | None = None
    """The share of the noise taken out. None for weights with no denoiser, as all of 0.1.0's."""

    def series_uid(self, series_key: str, classic: bool = False) -> str:
        """The UID of the series derived from `series_key`.

        `classic` is for classic images made from a multi-frame source, and only for those.
        """
        return self.uid("series", series_key, classic)

    def uid(self, *source: object) -> str:
        """A UID that changes with `source` and with every field."""
        making = self.version, self.weights_sha256, float(self.scale), self.marker, self.generation
        parts = *making, self.keep_private_tags, *source
        return (
            fixed_length_uid(*parts, self.denoise)
            if self.sealed
            else f"2.25.{int(short_hash(*parts), 16)}"
        )
