"""One request and its answer, through pynetdicom's DIMSE and upper-layer services.

Its `send_c_store` and the like will not do. They hold a whole instance in memory, and they share a
queue with the reactor's thread, which on a busy machine takes an answer and drops it as unexpected.
A data set also bypasses the upper layer's queue, whose cost is for each PDU, often of only 16 KiB.
"""

import queue
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from io import BytesIO
from typing import Any

from pydicom.config import IGNORE
from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event

from cinesr_service import network
from cinesr_service.scu.statuses import LinkError, check_stored

_ITEM_START_BYTES = 6  # length, context and control header: PS3.8 9.3.5.1 and E.2
_P_DATA_START = struct.Struct(">BxLLBB")  # the PDU's type and length, and then those
_P_DATA, _MORE_DATA, _LAST_OF_DATA, _LAST_OF_COMMAND = 4, 0, 2, 3

Read = Callable[[int], bytes]


class _ChannelEvent(Enum):
    WRITING = "a large data set is still being written"
    CLOSED = "the association has ended"


class DimseChannel:
    """Sends DIMSE requests on an association, and awaits their responses."""

    def __init__(self, association: Association) -> None:
        self._association = association
        self.contexts: dict[tuple[str | None, str], int] = {
            (context.abstract_syntax, context.transfer_syntax[0]): context.context_id or 0
            for context in association.accepted_contexts
        }
        """The ID of each accepted context, by its SOP class and transfer syntax."""
        self._news: queue.SimpleQueue[int | OSError | _ChannelEvent | None] = queue.SimpleQueue()
        self._unsent: tuple[int, Read] | None = None
        most = min(association.acceptor.maximum_length or 2**32, network.MAX_PDU_BYTES)
        self._fragment_bytes = max((most - _ITEM_START_BYTES) & ~1, 2)
        association.bind(evt.EVT_DIMSE_RECV, self._on_message)
        association.bind(evt.EVT_DATA_SENT, self._on_sent)
        for ending in (evt.EVT_CONN_CLOSE, evt.EVT_ABORTED):
            association.bind(ending, lambda _: self._news.put(_ChannelEvent.CLOSED))

    def store(self, sop_class: str, instance_uid: str, context_id: int, read: Read) -> None:
        request = C_STORE()
        request.AffectedSOPClassUID, request.DataSet = UID(sop_class), BytesIO()
        request.AffectedSOPInstanceUID = UID(instance_uid, IGNORE)
        check_stored(self.request(request, context_id, read))

    def request(self, request: Any, context_id: int, read: Read | None = None) -> int:
        """Sends a request, and returns the response's status. `read` gives its data set, if any."""
        association = self._association
        news: int | OSError | _ChannelEvent | None = _ChannelEvent.WRITING
        request.MessageID = 1
        if association.is_established:
            self._unsent = (context_id, read) if read else None
            association.dimse.send_msg(request, context_id)
            with suppress(queue.Empty):
                while news is _ChannelEvent.WRITING:
                    news = self._news.get(timeout=association.dimse_timeout)
        if isinstance(news, int):
            return news
        if association.is_established:
            association.abort()  # or the peer might wait for the rest
        if isinstance(news, OSError):
            raise news
        raise LinkError("It broke off the association, or did not answer in time.")

    def _on_sent(self, event: Event) -> None:
        """Writes the data set straight after its command, in the thread that owns the socket."""
        pdu_type, *_, control = _P_DATA_START.unpack_from(event.data.ljust(_P_DATA_START.size))
        connection = network.socket_of(event)
        if not (self._unsent and connection and (pdu_type, control) == (_P_DATA, _LAST_OF_COMMAND)):
            return
        unsent, self._unsent = self._unsent, None
        try:
            for pdus in self._as_pdus(*unsent):
                if not _write(connection, pdus):
                    break
        except OSError as error:  # in reading the file
            self._news.put(error)

    def _as_pdus(self, context_id: int, read: Read) -> Iterator[bytes]:
        """A data set as P-DATA-TF PDUs (PS3.8 9.3.5), about a megabyte of them at a time."""
        size = self._fragment_bytes
        block_bytes = network.MAX_PDU_BYTES // size * size
        block = memoryview(read(block_bytes))
        while block and self._association.is_established:
            following = memoryview(read(block_bytes))
            parts: list[bytes | memoryview] = []
            for at in range(0, len(block), size):
                length = len(fragment := block[at : at + size])
                control = _MORE_DATA if following or at + size < len(block) else _LAST_OF_DATA
                lengths = length + _ITEM_START_BYTES, length + 2
                parts += _P_DATA_START.pack(_P_DATA, *lengths, context_id, control), fragment
            yield b"".join(parts)
            if block := following:
                self._news.put(_ChannelEvent.WRITING)

    def _on_message(self, event: Event) -> None:
        command = event.message.command_set
        if "MessageIDBeingRespondedTo" in command:
            self._news.put(command.get("Status"))


def _write(connection: socket.socket, pdus: bytes) -> bool:
    """Returns whether all was written. If not, nothing may follow the broken PDU."""
    try:
        connection.sendall(pdus)
    except OSError:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath any TLS
        return False
    return True
