"""Reads a deflated data set (PS3.5 A.5) without holding it."""

import zlib
from io import SEEK_CUR, SEEK_SET, BufferedReader, RawIOBase
from typing import Any, BinaryIO

from cinesr.dicom.errors import InputError

_PIECE_BYTES = 1 << 16


def inflated(source: BinaryIO, length: int) -> BinaryIO:
    """Up to `length` bytes, from where `source` stands. A seek backwards starts again."""
    return BufferedReader(_Inflater(source, length))


class _Inflater(RawIOBase):
    def __init__(self, source: BinaryIO, length: int) -> None:
        self._source, self._start, self._length = source, source.tell(), length
        self._rewind()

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
        if target < self._at:
            self._rewind()
        while self._at < target and self._inflate(target - self._at):
            pass
        return self._at

    def _rewind(self) -> None:
        self._source.seek(self._start)
        self._zlib, self._at = zlib.decompressobj(-zlib.MAX_WBITS), 0

    def _inflate(self, most: int) -> bytes:
        """At least one byte, unless the data has ended."""
        most = min(most, _PIECE_BYTES, self._length - self._at)
        while most and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._source.read(_PIECE_BYTES)
            try:
                data = self._zlib.decompress(packed, most)
            except zlib.error as error:
                raise InputError("the deflated data is damaged") from error
            if data or not packed:
                self._at += len(data)
                return data
        return b""
