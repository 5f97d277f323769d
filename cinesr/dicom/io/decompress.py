"""Decodes one compressed frame with pydicom's codecs, once its own header has been checked.

The codecs are native code. Given a stream that disagrees with the DICOM header, they allocate
whatever it asks for, or abort the process.
"""

import struct
from typing import Any, NamedTuple

from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder

from cinesr.arrays import Stored
from cinesr.dicom.errors import InputError
from cinesr.dicom.io.instance import Instance
from cinesr.dicom.io.pixel_format import PixelFormat

_DAMAGED = "the compressed pixel data is damaged, or disagrees with the header"
_J2K_START, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"
# By the marker that starts a frame. pydicom turns 12-bit lossy JPEG (C1) away by its transfer
# syntax, while GDCM goes by the stream and decodes it.
_CODECS = {
    0xC0: (uid.JPEGBaseline8Bit, "gdcm"),
    0xC1: (uid.JPEGBaseline8Bit, "gdcm"),
    0xC3: (uid.JPEGLossless, "gdcm"),
    0xF7: (uid.JPEGLSNearLossless, "pyjpegls"),
}
_TABLES = {0xC4, 0xDB, 0xDD, 0xF8}  # Huffman, quantisation, restart interval, JPEG-LS presets
_START_OF_SCAN = 0xDA


class _Stream(NamedTuple):
    """What a compressed frame's own header says, and the decoder for it."""

    shape: tuple[int, int]
    components: int
    bits: int
    syntax: str
    plugin: str


def decode_frame(data: bytes, instance: Instance, pixel_format: PixelFormat) -> Stored:
    shape = instance.tags.integer("Rows"), instance.tags.integer("Columns")
    try:
        if instance.transfer_syntax == uid.RLELossless:
            stream = _Stream(shape, 1, pixel_format.bits_allocated, uid.RLELossless, "pydicom")
        elif instance.transfer_syntax in uid.JPEG2000TransferSyntaxes:
            data = data[data.index(_J2K_START) :]  # some writers wrap it in JP2 boxes
            stream = _jpeg_2000(data, instance.transfer_syntax)
        else:
            data, stream = _jpeg(data)
        whole = stream.syntax == uid.RLELossless or _END in data[-16:]
        if not whole or stream[:2] != (shape, 1) or not 2 <= stream.bits <= 16:
            raise ValueError(_DAMAGED)
        options: dict[str, Any] = {
            "rows": shape[0],
            "columns": shape[1],
            "number_of_frames": 1,
            "samples_per_pixel": 1,
            "photometric_interpretation": "MONOCHROME2",
            "bits_allocated": 8 if stream.bits <= 8 else 16,
            "bits_stored": stream.bits,
            "pixel_representation": int(pixel_format.signed),
        }
        frame, _ = get_decoder(uid.UID(stream.syntax)).as_array(
            encapsulate([data]), index=0, raw=True, decoding_plugin=stream.plugin, **options
        )
    except Exception as error:
        raise InputError(_DAMAGED) from error
    return frame


def _jpeg_2000(data: bytes, syntax: str) -> _Stream:
    """Describes a JPEG 2000 stream, from its SIZ segment (ITU-T T.800 A.5.1)."""
    width, height, left, top, tile_width, tile_height = struct.unpack_from(">6L", data, 8)
    components, depth, *sampling = struct.unpack_from(">H3B", data, 40)
    if min(tile_width, tile_height) < 8 or sampling != [1, 1]:
        raise ValueError(_DAMAGED)
    return _Stream((height - top, width - left), components, depth % 128 + 1, syntax, "pylibjpeg")


def _jpeg(data: bytes) -> tuple[bytes, _Stream]:
    """Describes a JPEG or JPEG-LS stream, from its frame header (ITU-T T.81 B.2.2).

    Also returns the stream without the segments that decoding does not need: GDCM aborts on the
    least flaw in one of those.
    """
    needed, frames, at = [], [], 2
    while (marker := data[at + 1]) != _START_OF_SCAN:
        if data[at] != 0xFF:
            raise ValueError(_DAMAGED)
        end = at + (1 if marker == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4]))
        if marker in _TABLES or marker in _CODECS:
            needed.append(data[at:end])
        if marker in _CODECS:
            bits, rows, columns, components = struct.unpack_from(">BHHB", data, at + 4)
            frames.append(_Stream((rows, columns), components, bits, *_CODECS[marker]))
        at = end
    (stream,) = frames
    if data[at : at + 5] != b"\xff\xda\x00\x08\x01":  # a scan of one component
        raise ValueError(_DAMAGED)
    return b"".join([b"\xff\xd8", *needed, data[at:]]), stream
