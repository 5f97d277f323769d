"""Every UID of a derived image. Each is a hash of content, so that one UID never names two images.

A UID cannot be a hash of bytes that hold it, so it is made in two steps:

1. `draft_series_uid` and `draft_instance_uid` hash the source's UIDs and the provenance. The images
   are encoded under these, and `instances.slice_digest` hashes each slice's bytes.
2. `final_series_uid` and `final_instance_uid` hash those digests in.
   `DerivedHeader.with_final_uids` writes them over the drafts.
"""

from collections.abc import Iterable, Sequence

from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.header import short_hash

_SMALLEST_39_DIGIT_NUMBER = 10**38  # a UUID has at most 39 digits


def draft_series_uid(provenance: Provenance, series_key: str, *, classic: bool) -> str:
    """The draft Series Instance UID. `classic` is for classic images of a multi-frame source."""
    return _draft_uid(provenance, "series", series_key, classic)


def draft_instance_uid(
    provenance: Provenance,
    series_key: str,
    sop_class_uid: str,
    source_instance_uid: str,
    frame_indices: Sequence[int],
) -> str:
    """The draft SOP Instance UID of the image made from these frames of a source instance."""
    source = series_key, sop_class_uid, source_instance_uid, list(frame_indices)
    return _draft_uid(provenance, *source)


def hash_slice_digests(slice_digests: Iterable[str]) -> str:
    """A series' digest, from those of its slices in any order."""
    return short_hash(sorted(slice_digests))


def final_series_uid(draft_uid: str, series_digest: str) -> str:
    return _fixed_length_uid(draft_uid, series_digest)


def final_instance_uid(draft_uid: str, series_digest: str, slice_digest: str) -> str:
    """The SOP Instance UID. A late slice is in no series digest, so its own counts too."""
    return _fixed_length_uid(draft_uid, series_digest, slice_digest)


def _draft_uid(provenance: Provenance, *source: object) -> str:
    parts = (
        provenance.version,
        provenance.weights_sha256,
        float(provenance.scale),
        provenance.marker,
        provenance.generation,
        provenance.keep_private_tags,
        *source,
    )
    if not provenance.content_based_uids:  # release 0.1.0's UID, which is final as it is
        return f"2.25.{int(short_hash(*parts), 16)}"
    return _fixed_length_uid(*parts, provenance.denoise)


def _fixed_length_uid(*parts: object) -> str:
    """A UID (PS3.5 B.2) that is a hash of `parts`. All have one length, so one fits in another's
    place."""
    number = int(short_hash(*parts), 16) % (2**128 - _SMALLEST_39_DIGIT_NUMBER)
    return f"2.25.{_SMALLEST_39_DIGIT_NUMBER + number}"
