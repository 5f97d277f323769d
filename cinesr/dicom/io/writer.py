"""Writes elements as Explicit VR Little Endian (PS3.5 7.1.2), copying unchanged values as bytes.

Building a pydicom data set for each derived image would cost more than the network does.
"""

import struct
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache

from pydicom.datadict import dictionary_VR
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STR_VR, format_number_as_ds

from cinesr.dicom.io.dataset import Tags, is_private, tag_of
from cinesr.dicom.io.parser import Elements

IMPLEMENTATION_CLASS_UID = "2.25.207514371829604583172094461337250918427"
_MAX_NESTING = 16

Encoded = dict[int, bytes]  # whole elements by tag
Value = str | bytes | float | Sequence[float] | Sequence[Encoded]


def element_header(tag: int, vr: str, length: int) -> bytes:
    if vr in EXPLICIT_VR_LENGTH_32 or length > 0xFFFE:
        long_vr = vr if vr in EXPLICIT_VR_LENGTH_32 else "UN"
        return struct.pack("<HH2s2xL", tag >> 16, tag & 0xFFFF, long_vr.encode(), length)
    return struct.pack("<HH2sH", tag >> 16, tag & 0xFFFF, vr.encode(), length)


def join(elements: Mapping[int, bytes]) -> bytes:
    return b"".join([elements[tag] for tag in sorted(elements)])


def encode(**values: Value) -> Encoded:
    """Encodes new elements by keyword. Text outside ASCII must be given as bytes."""
    encoded = {}
    for keyword, value in values.items():
        tag, vr = _tag_and_vr(keyword)
        encoded[tag] = _element(tag, vr, _value_bytes(vr, value))
    return encoded


def copy(
    tags: Tags, keep_private: bool = False, depth: int = 0, done: Container[int] = ()
) -> Encoded:
    """Re-encodes `tags`, without group lengths, which no longer hold."""
    encoded = {}
    for tag in tags.elements:
        if (
            tag in done
            or (is_private(tag) and not keep_private)
            or not tag & 0xFFFF
            or tag >= 0xFFFA0000
        ):
            continue
        vr, data = tags.value(tag, "LO" if tag & 0xFFFF < 0x100 else "UN")
        if vr == "SQ":
            items = tags.items(tag) if depth < _MAX_NESTING else []
            data = _items(copy(item, keep_private, depth + 1) for item in items)
        encoded[tag] = _element(tag, vr, data)
    return encoded


class CachingCopier:
    """Copies the elements of one slice's images, encoding only what differs from the last."""

    def __init__(self, keep_private: bool) -> None:
        self.keep_private = keep_private
        self._last: Elements = {}
        self._encoded: Encoded = {}

    def __call__(self, tags: Tags) -> Encoded:
        now = tags.elements
        same = {tag: e for tag, e in self._encoded.items() if now.get(tag) == self._last[tag]}
        self._last = now
        self._encoded = same | copy(tags, self.keep_private, done=same)
        return self._encoded


def preamble_and_meta(
    class_uid: str, uid: str, transfer_syntax: str = ExplicitVRLittleEndian
) -> bytes:
    """The preamble and file meta information (PS3.10 7.1)."""
    meta = join(
        encode(
            FileMetaInformationVersion=b"\0\1",
            MediaStorageSOPClassUID=class_uid,
            MediaStorageSOPInstanceUID=uid,
            TransferSyntaxUID=transfer_syntax,
            ImplementationClassUID=IMPLEMENTATION_CLASS_UID,
            ImplementationVersionName="CINESR",
        )
    )
    return bytes(128) + b"DICM" + join(encode(FileMetaInformationGroupLength=len(meta))) + meta


@cache
def _tag_and_vr(keyword: str) -> tuple[int, str]:
    return tag_of(keyword), dictionary_VR(keyword)


def _element(tag: int, vr: str, data: bytes) -> bytes:
    if len(data) % 2:
        data += b" " if vr in STR_VR and vr != "UI" else b"\0"
    return element_header(tag, vr, len(data)) + data


def _items(items: Iterable[Encoded]) -> bytes:
    return b"".join(b"\xfe\xff\x00\xe0" + struct.pack("<L", len(b)) + b for b in map(join, items))


def _value_bytes(vr: str, value: Value) -> bytes:
    if isinstance(value, str | bytes):
        return value.encode("latin-1") if isinstance(value, str) else value
    values = value if isinstance(value, Sequence) else [value]
    if vr == "SQ":
        return _items(item for item in values if isinstance(item, dict))
    numbers = [number for number in values if not isinstance(number, dict)]
    if vr == "DS":
        return "\\".join(format_number_as_ds(round(float(n), 10)) for n in numbers).encode()
    if vr == "IS":
        return "\\".join(str(int(n)) for n in numbers).encode()
    return struct.pack(f"<{len(numbers)}{'H' if vr == 'US' else 'L'}", *numbers)
