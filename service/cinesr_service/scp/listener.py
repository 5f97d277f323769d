"""The DICOM port's listener. pynetdicom sees a peer only once its request has come and is allowed.

pynetdicom would give any peer one of `max_associations` at its first byte, wait for the rest
without a deadline, and read a PDU of whatever length it claims.
"""

import logging
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from socketserver import ThreadingMixIn
from time import monotonic
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.transport import AssociationServer, AssociationSocket, RequestHandler

from cinesr_service import network
from cinesr_service.scp.allow_list import AccessPolicy

log = logging.getLogger("cinesr.receiver")
ACSE_TIMEOUT_S = 10  # for the TLS handshake and the whole association request
MAX_REQUEST_BYTES = 512 << 10  # over twice what 128 contexts with every transfer syntax take
MAX_PDU_READ_BYTES = 2 * network.MAX_PDU_BYTES  # senders differ on what the maximum includes
MAX_PENDING = 128
PDU_STALL_S = 60
_A_ASSOCIATE_RQ, _HEADER_BYTES = b"\x01", 6  # PS3.8 9.3.2
_A_ASSOCIATE_RJ = b"\x03\0\0\0\0\x04\0\x01\x01"  # permanent, by the user; the reason follows


@dataclass(eq=False)
class _PendingConnection:
    """A connection whose association request is awaited."""

    connection: socket.socket
    host: str
    is_listed: bool
    deadline_s: float


class _LimitError(Exception):
    pass


class Listener(ThreadingMixIn, AssociationServer):
    """Awaits each peer's request in a thread of its own, within limits of time, size and number."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(
        self, *arguments: Any, tls: ssl.SSLContext | None, access: AccessPolicy, **options: Any
    ) -> None:
        self._tls, self._access = tls, access
        self._pending: list[_PendingConnection] = []  # oldest first
        self._lock = threading.Lock()
        super().__init__(*arguments, **options)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        host, access = client_address[0], self._access
        caller = _PendingConnection(
            request, host, access.allows_host(host), monotonic() + ACSE_TIMEOUT_S
        )
        try:
            if pdu := self._await_request(caller):
                called, calling = (_ae_title(pdu[at : at + 16]) for at in (10, 26))
                if (reason := access.reject_reason(called, calling, host)) is None:
                    caller.connection.settimeout(PDU_STALL_S)
                    cut_off = partial(access.cut_off, host)
                    _Handler(caller.connection, client_address, self, pdu, cut_off)
                    return
                caller.connection.sendall(_A_ASSOCIATE_RJ + bytes([reason]))
        except _LimitError as error:
            access.cut_off(host, str(error))
        except TimeoutError:
            access.cut_off(host, f"its association request took over {ACSE_TIMEOUT_S} s")
        except ssl.SSLError as error:
            log.warning("TLS with %s failed: %s.", host, error.reason)
        except OSError:
            pass  # it has left
        caller.connection.close()

    def _await_request(self, caller: _PendingConnection) -> bytes | None:
        """The A-ASSOCIATE-RQ PDU. None from a port check, another protocol or a peer that left."""
        with self._lock:
            self._pending.append(caller)
            if len(self._pending) > MAX_PENDING:
                self._evict()
        try:
            return self._read_request(caller)
        finally:
            with self._lock:
                if evicted := caller not in self._pending:
                    why = f"over {MAX_PENDING} connections had not yet sent an association request"
                else:
                    self._pending.remove(caller)
            if evicted:
                raise _LimitError(why)

    def _evict(self) -> None:
        """Closes one pending connection.

        An unlisted address goes first, then the one with most connections, then the oldest.
        """
        connections = Counter(caller.host for caller in self._pending)
        caller = max(self._pending, key=lambda one: (not one.is_listed, connections[one.host]))
        self._pending.remove(caller)
        with suppress(OSError):
            socket.socket.shutdown(caller.connection, socket.SHUT_RDWR)  # beneath any TLS

    def _read_request(self, caller: _PendingConnection) -> bytes | None:
        network.set_socket_options(caller.connection, ACSE_TIMEOUT_S)
        try:
            first = caller.connection.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return None
        if first and self._tls:
            with self._lock:
                caller.connection = secure = self._tls.wrap_socket(
                    caller.connection, server_side=True, do_handshake_on_connect=False
                )
            secure.settimeout(max(caller.deadline_s - monotonic(), 0.001))
            secure.do_handshake()
        elif first != _A_ASSOCIATE_RQ:
            return None
        header = _receive(caller.connection, _HEADER_BYTES, caller.deadline_s)
        if not header.startswith(_A_ASSOCIATE_RQ):
            return None
        if (length := int.from_bytes(header[2:], "big")) > MAX_REQUEST_BYTES:
            raise _LimitError(f"its association request is over {MAX_REQUEST_BYTES >> 10} KiB")
        pdu = header + _receive(caller.connection, length, caller.deadline_s)
        return bytes(pdu) if len(pdu) == _HEADER_BYTES + length else None


class _Handler(RequestHandler):
    def __init__(
        self,
        connection: socket.socket,
        address: Any,
        server: Listener,
        request_pdu: bytes,
        cut_off: Callable[[str], None],
    ) -> None:
        self._request_pdu, self._cut_off = request_pdu, cut_off
        super().__init__(connection, address, server)

    def handle(self) -> None:
        association = self._create_association()
        association.dul.socket = _BoundedSocket(association, self._request_pdu, self._cut_off)
        evt.trigger(association, evt.EVT_CONN_OPEN, {"address": self.client_address})
        association.start()


class _BoundedSocket(AssociationSocket):
    """Stands in for an association's socket: replays the request, and reads no overlong PDU."""

    def __init__(
        self, association: Association, request_pdu: bytes, cut_off: Callable[[str], None]
    ) -> None:
        vars(self).update(vars(association.dul.socket))
        self._replay: BytesIO | None = BytesIO(request_pdu)
        self._cut_off = cut_off

    @property
    def ready(self) -> bool:
        return bool(self._replay) or super().ready

    def recv(self, nr_bytes: int) -> bytearray:
        if replay := self._replay:
            data = replay.read(nr_bytes)
            self._replay = replay if replay.tell() < len(replay.getvalue()) else None
            return bytearray(data)
        if nr_bytes > MAX_PDU_READ_BYTES:
            self._cut_off(f"a PDU is over {MAX_PDU_READ_BYTES >> 20} MiB")
            raise ConnectionAbortedError
        assert self.socket
        return _receive(self.socket, nr_bytes)


def _receive(connection: socket.socket, size: int, deadline_s: float | None = None) -> bytearray:
    """Reads `size` bytes, or fewer if the peer closes."""
    data = bytearray()
    while len(data) < size:
        if deadline_s:
            connection.settimeout(max(deadline_s - monotonic(), 0.001))
        if not (piece := connection.recv(size - len(data))):
            break
        data += piece
    return data


def _ae_title(field: bytes) -> str:
    return field.decode("ascii", "replace").strip(" \0")
