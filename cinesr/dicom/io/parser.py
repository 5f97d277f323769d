"""Splits a data set into elements (PS3.5 7.1 and 7.5), and leaves every value as bytes.

pydicom builds objects for all that lies in a sequence of undefined length, as scanners write them.
For a multi-frame stack that is hundreds of megabytes. Malformed data is read as pydicom reads it.
"""

from collections.abc import Callable, Iterator
from struct import Struct

from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

Element = tuple[str, bytes, bool, bool]  # VR, value, whether VRs are implicit, little-endian
Elements = dict[int, Element]

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_LONG_VRS = frozenset(vr.value for vr in EXPLICIT_VR_LENGTH_32)
_UNPACK = {
    little: [Struct("><"[little] + form).unpack_from for form in ("HHL", "HH2sH", "L")]
    for little in (False, True)
}


def split(
    data: bytes,
    at: int = 0,
    *,
    implicit: bool = False,
    little: bool = True,
    stop: Callable[[int, int, int], bool] | None = None,
) -> tuple[Elements, int]:
    """The elements from `at`, and where they end: with `data`, with their item, or before one for
    whose tag, value position and length `stop` is true. Raises `struct.error` if cut short.
    """
    unpack_implicit, unpack_explicit, unpack_long = _UNPACK[little]
    first_vr = data[at + 4 : at + 6]
    implicit = implicit or not (first_vr.isalpha() and first_vr.isupper())
    elements: Elements = {}
    last = len(data) - 8
    while at <= last:
        group, number, code, length = unpack_explicit(data, at)
        tag, vr, value_at = group << 16 | number, "UN", at + 8
        if tag == _ITEM_END:
            return elements, value_at
        if implicit or not b"AA" <= code <= b"ZZ":
            length = unpack_implicit(data, at)[2]
        elif (vr := code.decode("latin-1")) in _LONG_VRS:
            (length,), value_at = unpack_long(data, value_at), at + 12
        if stop and stop(tag, value_at, length):
            break
        at = end = value_at + length
        if length == _UNDEFINED_LENGTH:
            vr, end = "SQ" if vr == "UN" else vr, _sequence_end(data, value_at, implicit, little)
            at = end + 8
        elements[tag] = vr, data[value_at:end], implicit, little
    return elements, at


def split_items(sequence: Element) -> Iterator[Elements]:
    vr, data, implicit, little = sequence
    if vr != "SQ":  # one that passed through an archive as UN is always implicit (PS3.5 6.2.2)
        implicit = little = True
    at = 0
    while at + 8 <= len(data):
        group, number, length = _UNPACK[little][0](data, at)
        if group << 16 | number != _ITEM:
            return
        if length == _UNDEFINED_LENGTH:
            item, at = split(data, at + 8, implicit=implicit, little=little)
        else:
            at += 8 + length
            item, _ = split(data[at - length : at], implicit=implicit, little=little)
        yield item


def _sequence_end(data: bytes, at: int, implicit: bool, little: bool) -> int:
    while True:
        group, number, length = _UNPACK[little][0](data, at)
        if group << 16 | number == _SEQUENCE_END:
            return at
        if length == _UNDEFINED_LENGTH:
            _, at = split(data, at + 8, implicit=implicit, little=little)
        else:
            at += 8 + length
