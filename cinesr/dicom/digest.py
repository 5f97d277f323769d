"""Tells a second copy of an instance from a corrected one."""

from hashlib import sha256

import numpy as np

from cinesr.dicom.instance import Source, open_instance
from cinesr.dicom.stored import stored_frames
from cinesr.dicom.tags import Tags, is_private, tags_of

_FREE_TEXT = {"SH", "LO", "ST", "LT", "UT", "UC", "PN"}
# What codecs and archives rewrite in passing.
_INCIDENTAL = tags_of("""
    SpecificCharacterSet DerivationDescription DerivationCodeSequence LossyImageCompression
    PlanarConfiguration ExtendedOffsetTable ExtendedOffsetTableLengths IconImageSequence
    SmallestImagePixelValue LargestImagePixelValue InstanceCoercionDateTime
    OriginalAttributesSequence RetrieveAETitle InstanceAvailability
""")


def content_digest(source: Source) -> str:
    """A hash of an MR image's standard attributes and pixels, the same in any lossless encoding."""
    instance = open_instance(source)
    digest = sha256(ascii(_content(instance.tags, instance.tags.encodings())).encode())
    if instance.pixels_at is not None and instance.tags.count("BitsAllocated") in (8, 16):
        for frame in stored_frames(instance, range(instance.frame_count)):
            digest.update(frame.astype(np.dtype("<i4")).tobytes())
    return digest.hexdigest()


def _content(tags: Tags, encodings: list[str], depth: int = 0) -> list[tuple[int, object]]:
    content: list[tuple[int, object]] = []
    for tag in sorted(tags.elements):
        if is_private(tag) or not tag & 0xFFFF or tag in _INCIDENTAL:
            continue
        vr, data = tags.value(tag)
        value: object
        if vr == "SQ":
            items = tags.items(tag) if depth < 16 else []
            value = [_content(item, encodings, depth + 1) for item in items]
        elif vr in _FREE_TEXT:
            value = tags.words(tag, encodings)
        else:
            value = (vr in ("DS", "IS") and tags.numbers(tag)) or data.rstrip(b" \0")
        if value:
            content.append((tag, value))
    return content
