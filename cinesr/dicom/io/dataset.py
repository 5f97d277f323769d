"""Tolerant, quick access to a parsed data set.

Values are converted here, because a malformed one must count as absent rather than raise or warn,
and because derived images copy most of them as bytes.
"""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.valuerep import STANDARD_VR, TEXT_VR_DELIMS

from cinesr.dicom.io.parser import Elements, split_items

_NUMBER_FORMATS = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "FL": "f", "FD": "d"}
_WORD_BYTES = {
    **dict.fromkeys(("US", "SS", "OW", "AT"), 2),
    **dict.fromkeys(("UL", "SL", "FL", "OF", "OL"), 4),
    **dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8),
}

Key = str | int  # a keyword or a tag


@cache
def tag_of(keyword: str) -> int:
    tag = tag_for_keyword(keyword)
    assert tag is not None, keyword
    return tag


def tags_of(keywords: str) -> frozenset[int]:
    return frozenset(map(tag_of, keywords.split()))


def is_private(tag: int) -> bool:
    return bool(tag & 0x10000)


class Tags:
    """A data set, or an item of a sequence."""

    def __init__(self, elements: Elements | None = None) -> None:
        self.elements = elements or {}

    def __contains__(self, key: Key) -> bool:
        return _tag(key) in self.elements

    def __or__(self, other: "Tags") -> "Tags":
        return Tags(self.elements | other.elements)

    def without(self, dropped: frozenset[int]) -> "Tags":
        return Tags({tag: value for tag, value in self.elements.items() if tag not in dropped})

    def only(self, kept: frozenset[int]) -> "Tags":
        return Tags({tag: value for tag, value in self.elements.items() if tag in kept})

    def value(self, key: Key, private_vr: str = "UN") -> tuple[str, bytes]:
        """An element's VR and little-endian bytes; no bytes if it is absent."""
        tag = _tag(key)
        if tag not in self.elements:
            return "UN", b""
        vr, data, _, little = self.elements[tag]
        if vr == "UN" or vr not in STANDARD_VR:
            vr = private_vr if is_private(tag) else self._standard_vr(tag)
        if not little and (width := _WORD_BYTES.get(vr)):
            data = np.frombuffer(data, f"u{width}", len(data) // width).byteswap().tobytes()
        return vr, data

    def text(self, key: Key) -> str:
        """A value in the default character repertoire, such as a code string or a UID."""
        return self.value(key)[1].decode("latin-1").strip(" \0")

    def texts(self, key: Key) -> list[str]:
        return [part.strip() for part in text.split("\\")] if (text := self.text(key)) else []

    def decoded_text(self, key: Key, encodings: Sequence[str]) -> str:
        """Free text, which is stored in the instance's character set."""
        data = self.value(key)[1].rstrip(b" \0")
        try:
            return decode_bytes(data, encodings, TEXT_VR_DELIMS).strip()
        except (ValueError, LookupError):
            return data.decode("ascii", "replace").strip()

    def encodings(self) -> list[str]:
        try:
            return convert_encodings(self.texts("SpecificCharacterSet") or None)
        except (ValueError, LookupError):
            return convert_encodings(None)

    def numbers(self, key: Key, private_vr: str = "UN") -> tuple[float, ...]:
        """Every value of a numeric element; none if one of them is malformed."""
        vr, data = self.value(key, private_vr)
        if not data:
            return ()
        try:
            if code := _NUMBER_FORMATS.get(vr):
                values = struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data)
            else:  # some workstations write their locale's decimal comma
                values = tuple(map(float, data.rstrip(b"\0").replace(b",", b".").split(b"\\")))
        except (ValueError, struct.error):
            return ()
        return values if math.isfinite(sum(values)) else ()

    def number(self, *keys: Key, private_vr: str = "UN") -> float | None:
        """The first value of the first of `keys` that has one."""
        for key in keys:
            if values := self.numbers(key, private_vr):
                return values[0]
        return None

    def integer(self, *keys: Key, private_vr: str = "UN") -> int:
        """The first value as a whole number; 0 if absent or negative."""
        return max(0, int(self.number(*keys, private_vr=private_vr) or 0))

    def items(self, key: Key) -> list["Tags"]:
        """The items of a sequence, as far as they can be read."""
        items = []
        if self.value(key, "SQ")[0] == "SQ":
            with suppress(struct.error, RecursionError):
                for item in split_items(self.elements[_tag(key)]):
                    items.append(Tags(item))
        return items

    def item(self, key: Key) -> "Tags":
        return next(iter(self.items(key)), Tags())

    def private(self, usual_tag: int, creator: str) -> int:
        """Where a vendor's element is (PS3.5 7.8.1), or -1 if it is absent.

        Its block differs between files. The usual one counts if an anonymiser left it no creator.
        """
        group = usual_tag & 0xFFFF0000
        for block in range(0x10, 0x20):
            tag = group | block << 8 | usual_tag & 0xFF
            if tag in self.elements and self.text(group | block).lower() == creator:
                return tag
        return -1 if self.text(group | usual_tag >> 8 & 0xFF) else usual_tag

    def _standard_vr(self, tag: int) -> str:
        try:
            vr = dictionary_VR(tag)
        except KeyError:
            return "UN"
        if vr == "US or SS":
            return "SS" if self.integer("PixelRepresentation") else "US"
        return vr if vr in STANDARD_VR else "OW"


def _tag(key: Key) -> int:
    return tag_of(key) if isinstance(key, str) else key
