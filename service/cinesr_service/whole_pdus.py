"""Sockets that take a PDU from the system in one piece.

pynetdicom asks for 4 KB at a time. Each system call hands the interpreter to another thread, which
is costly with several senders.
"""

import socket
import ssl
from io import BytesIO

_PIECE_BYTES = 1 << 20  # whatever length a peer claims
_HEADER_BYTES = 6  # type, a reserved byte and the length: PS3.8 9.3.1


class WholePduSocket(socket.socket):
    """It never reads past a PDU's end, so the descriptor still shows whether another has come."""

    _header, _unread = b"", 0
    _piece = BytesIO()

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        if data := self._piece.read(buflen):
            return data
        if self._unread:
            data = super().recv(min(self._unread, _PIECE_BYTES), flags)
            self._unread -= len(data)
            self._piece = BytesIO(data)
            return self._piece.read(buflen)
        data = super().recv(min(buflen, _HEADER_BYTES - len(self._header)), flags)
        self._header += data
        if len(self._header) == _HEADER_BYTES:
            self._header, self._unread = b"", int.from_bytes(self._header[2:], "big")
        return data


class WholePduTlsSocket(WholePduSocket, ssl.SSLSocket):
    pass
