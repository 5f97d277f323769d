"""Reads a deflated data set (PS3.5 A.5) without holding it."""

import zlib
from io import SEEK_CUR, SEEK_SET, BufferedReader, RawIOBase
from typing import Any, BinaryIO

from cinesr.dicom.errors import InputError

_PIECE_BYTES = 1 << 14
_MAX_SEEK_POINTS, _MIN_SEEK_INTERVAL_BYTES = 128, 1 << 19  # each takes about 50 kB

SeekPoints = dict[int, tuple[int, Any]]
"""By offset in the inflated data: the offset in the source, and zlib's state there."""


def inflated(source: BinaryIO, length: int, seek_points: SeekPoints | None = None) -> BinaryIO:
    """A stream of up to `length` inflated bytes, from where `source` stands.

    It adds to `seek_points` as it goes. With them, a later stream of the same data seeks quickly.
    """
    return BufferedReader(_Inflater(source, length, {} if seek_points is None else seek_points))


class _Inflater(RawIOBase):
    """A raw deflate stream that can seek."""

    def __init__(self, source: BinaryIO, length: int, seek_points: SeekPoints) -> None:
        self._source, self._length, self._seek_points = source, length, seek_points
        self._interval = max(length // _MAX_SEEK_POINTS, _MIN_SEEK_INTERVAL_BYTES)
        seek_points.setdefault(0, (source.tell(), zlib.decompressobj(-zlib.MAX_WBITS)))
        self._resume(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._inflate(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        target = {SEEK_SET: 0, SEEK_CUR: self._at}[whence] + offset
        nearest = max(at for at in list(self._seek_points) if at <= max(target, 0))
        if not nearest <= self._at <= target:
            self._resume(nearest)
        while self._at < target and self._inflate(target - self._at):
            pass
        return self._at

    def _resume(self, at: int) -> None:
        source_at, state = self._seek_points[at]
        self._source.seek(source_at)
        self._zlib, self._at = state.copy(), at

    def _inflate(self, most: int) -> bytes:
        """The next inflated bytes: at least one, unless the data has ended."""
        past_point = self._at % self._interval
        if not past_point and self._at not in self._seek_points:
            self._seek_points[self._at] = self._source.tell(), self._zlib.copy()
        most = min(most, 4 * _PIECE_BYTES, self._length - self._at, self._interval - past_point)
        while most and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._source.read(_PIECE_BYTES)
            try:
                data: bytes = self._zlib.decompress(packed, most)
            except zlib.error as error:
                raise InputError("the deflated data is damaged") from error
            if data or not packed:
                self._at += len(data)
                return data
        return b""
