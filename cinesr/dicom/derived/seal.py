"""UIDs that follow from content, so that one UID never names two.

An instance is first derived with draft UIDs, which depend on its source's UIDs alone. A slice's
digest covers every byte of its drafts, and a series' seal the digests of its slices. The final
series UID takes in the seal; an instance's takes in its slice's digest too, as a slice may join a
series that was sealed without it.
"""

from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256
from typing import TypeVar

from cinesr.dicom.derived.instances import DerivedInstance, Head
from cinesr.dicom.derived.provenance import fixed_length_uid

Draft = TypeVar("Draft", bound=Head)


def slice_digest(drafts: Iterable[DerivedInstance]) -> str:
    digest = sha256()
    for draft in drafts:
        for part in draft.parts():
            digest.update(part)
    return digest.hexdigest()


def sealed(draft: Draft, seal: str, its_slice_digest: str) -> Draft:
    """The instance under its final UIDs, which are as long as the draft's."""
    series_uid = fixed_length_uid(draft.series_instance_uid, seal)
    own_uid = fixed_length_uid(draft.sop_instance_uid, seal, its_slice_digest)
    start = draft.start.replace(draft.series_instance_uid.encode(), series_uid.encode())
    start = start.replace(draft.sop_instance_uid.encode(), own_uid.encode())
    return replace(draft, series_instance_uid=series_uid, sop_instance_uid=own_uid, start=start)
