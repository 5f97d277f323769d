"""Rewrites a derived instance in JPEG-LS Lossless (PS3.5 A.4.3), keeping its header and pixels."""

import struct
from collections.abc import Iterator
from pathlib import Path

from pydicom.uid import ExplicitVRLittleEndian, JPEGLSLossless

from cinesr.dicom.errors import InputError
from cinesr.dicom.io.dataset import tag_of
from cinesr.dicom.io.instance import open_instance
from cinesr.dicom.io.pixel_data import stored_frames
from cinesr.dicom.io.pixel_format import PixelFormat
from cinesr.dicom.io.writer import element_header, preamble_and_meta

_PIXEL_DATA_START = element_header(tag_of("PixelData"), "OB", 0xFFFFFFFF)  # of undefined length
_SEQUENCE_END = b"\xfe\xff\xdd\xe0" + bytes(4)


def compressed_parts(content: Path | bytes) -> Iterator[bytes]:
    """A whole file, in pieces no larger than a frame, from one that `derive_slice` made."""
    from jpeg_ls import encode_buffer  # loading the codec takes a while

    instance = open_instance(content)
    assert instance.transfer_syntax == ExplicitVRLittleEndian
    assert instance.pixels_at is not None
    with instance.pixel_stream() as stream:
        stream.seek(0)
        yield compressed_header(stream.read(instance.pixels_at - len(_PIXEL_DATA_START)))
    yield _PIXEL_DATA_START + _item(b"")  # an empty offset table, as each frame is one fragment
    bits = _precision(PixelFormat.of(instance.tags))
    for frame in stored_frames(instance, range(instance.frame_count)):
        try:
            data = encode_buffer(frame.tobytes(), *frame.shape, 1, bits)
        except RuntimeError as error:  # the codec has room for twice the frame's size
            raise InputError("a frame is too small and noisy for JPEG-LS to compress") from error
        yield _item(data)
    yield _SEQUENCE_END


def compressed_header(start: bytes) -> bytes:
    """A file up to its pixel data, with meta information that names JPEG-LS."""
    head = open_instance(start)
    meta = preamble_and_meta(head.sop_class_uid, head.tags.text("SOPInstanceUID"), JPEGLSLossless)
    return meta + start[head.start :]


def _precision(pixel_format: PixelFormat) -> int:
    """The bits to code for each sample.

    JPEG-LS knows no sign, and decoders size their samples by its precision. Where either would
    change a value, the whole word is coded.
    """
    return (
        pixel_format.bits_allocated
        if pixel_format.signed or pixel_format.bits_stored <= 8
        else pixel_format.bits_stored
    )


def _item(data: bytes) -> bytes:
    padding = bytes(len(data) % 2)
    return b"\xfe\xff\x00\xe0" + struct.pack("<L", len(data) + len(padding)) + data + padding
