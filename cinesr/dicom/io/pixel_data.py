"""Stored pixel values: checks that they are all there, and decodes them."""

import struct
from collections.abc import Iterator, Sequence
from io import SEEK_END
from typing import BinaryIO

import numpy as np
from pydicom import uid

from cinesr.arrays import Stored
from cinesr.dicom import limits
from cinesr.dicom.errors import InputError
from cinesr.dicom.io.instance import NATIVE_SYNTAXES, Instance
from cinesr.dicom.io.pixel_format import PixelFormat

_SHORT = "the pixel data is shorter than the header says, so the file is probably cut short"


def check_limits(instance: Instance) -> None:
    side = max(instance.tags.integer("Rows"), instance.tags.integer("Columns"))
    limits.check_limit("the matrix", side, limits.MAX_MATRIX)
    limits.check_limit("the number of frames", instance.frame_count, limits.MAX_FRAMES_PER_INSTANCE)
    mebibytes = instance.frame_count * instance.frame_bytes / 2**20
    limits.check_limit("the decoded size in MiB", mebibytes, limits.MAX_MIB_PER_INSTANCE)


def check_pixel_data(instance: Instance) -> None:
    with instance.pixel_stream() as stream:
        if instance.transfer_syntax in NATIVE_SYNTAXES:
            needed = instance.frame_count * instance.frame_bytes
            last_byte = _read(stream, stream.tell() + needed - 1, 1)
            whole = instance.pixels_length >= needed and bool(last_byte)
        else:
            whole = len(_fragments(stream)) >= instance.frame_count
    if not whole:
        raise InputError(_SHORT)


def stored_frames(instance: Instance, indices: Sequence[int]) -> Iterator[Stored]:
    """Decodes the frames at `indices`, each (rows, columns), and reads no others."""
    check_limits(instance)
    pixel_format = PixelFormat.of(instance.tags)
    shape = instance.tags.integer("Rows"), instance.tags.integer("Columns")
    read = _native_frames if instance.transfer_syntax in NATIVE_SYNTAXES else _compressed_frames
    unused = pixel_format.bits_allocated - pixel_format.bits_stored
    for frame in read(instance, indices, pixel_format):
        if frame.size != shape[0] * shape[1]:
            raise InputError(_SHORT)
        # Bits above the stored ones may hold an overlay, or lack the sign (PS3.5 8.1.1).
        yield (frame.astype(pixel_format.dtype).reshape(shape) << unused) >> unused


def _native_frames(
    instance: Instance, indices: Sequence[int], pixel_format: PixelFormat
) -> Iterator[Stored]:
    big = instance.transfer_syntax == uid.ExplicitVRBigEndian
    dtype, size = pixel_format.dtype.newbyteorder(">" if big else "<"), instance.frame_bytes
    with instance.pixel_stream() as stream:
        start = stream.tell()
        # In big-endian words, even 8-bit pixels lie swapped in pairs.
        swapped = big and dtype.itemsize == 1 and _read(stream, start - 8, 2) == b"OW"
        for index in indices:
            odd = index * size % 2 if swapped else 0
            data = _read(stream, start + index * size - odd, size + 2 * swapped)
            if swapped:
                data = np.frombuffer(data, "u2", len(data) // 2).byteswap().tobytes()[odd:]
            yield np.frombuffer(data, dtype, min(len(data), size) // dtype.itemsize)


def _compressed_frames(
    instance: Instance, indices: Sequence[int], pixel_format: PixelFormat
) -> Iterator[Stored]:
    from cinesr.dicom.io.decompress import decode_frame  # loading the codecs takes a while

    with instance.pixel_stream() as stream:
        frames = _fragments_by_frame(stream, instance.frame_count)
        for index in indices:
            yield decode_frame(
                b"".join(_read(stream, *part) for part in frames[index]), instance, pixel_format
            )


def _fragments(stream: BinaryIO) -> list[tuple[int, int]]:
    """The start and length of each fragment after the offset table (PS3.5 A.4)."""
    at, end = stream.tell(), stream.seek(0, SEEK_END)
    found = []
    while len(start := _read(stream, at, 8)) == 8 and start[:4] == b"\xfe\xff\x00\xe0":
        (length,) = struct.unpack("<L", start[4:])
        found.append((at + 8, length))
        at += 8 + length
        if at > end:
            raise InputError(_SHORT)
    return found[1:]


def _fragments_by_frame(stream: BinaryIO, frame_count: int) -> list[list[tuple[int, int]]]:
    fragments = _fragments(stream)
    if frame_count == 1:
        return [fragments]
    frames: list[list[tuple[int, int]]] = []
    for at, length in fragments:
        opens_codestream = _read(stream, at, 3) in (b"\xff\xd8\xff", b"\xff\x4f\xff")
        if len(fragments) == frame_count or opens_codestream or not frames:
            frames.append([])
        frames[-1].append((at, length))
    if len(frames) != frame_count:
        raise InputError(f"the pixel data holds {len(frames)} frames instead of {frame_count}")
    return frames


def _read(stream: BinaryIO, at: int, length: int) -> bytes:
    stream.seek(at)
    return stream.read(length)
