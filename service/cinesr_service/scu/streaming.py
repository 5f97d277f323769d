"""One request and its answer, through pynetdicom's DIMSE and upper-layer services.

Its `send_c_store` and the like will not do. They hold a whole instance in memory, and they share a
queue with the reactor's thread, which on a busy machine takes an answer and drops it as unexpected.
"""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any

from pydicom.config import IGNORE
from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import P_DATA

from cinesr_service import network
from cinesr_service.scu.statuses import LinkError, check_stored

QUEUED_BYTES = 2 << 20
_ITEM_START_BYTES = 6  # length, context and control header: PS3.8 9.3.5.1 and E.2

Read = Callable[[int], bytes]


class DimseChannel:
    def __init__(self, association: Association) -> None:
        self._association = association
        self.contexts: dict[tuple[str | None, str], int] = {
            (context.abstract_syntax, context.transfer_syntax[0]): context.context_id or 0
            for context in association.accepted_contexts
        }
        """The ID of each accepted context, by its SOP class and transfer syntax."""
        self._statuses: queue.SimpleQueue[Any] = queue.SimpleQueue()
        most = min(association.acceptor.maximum_length or 2**32, network.MAX_PDU_BYTES)
        self._fragment_bytes = max((most - _ITEM_START_BYTES) & ~1, 2)
        association.bind(evt.EVT_DIMSE_RECV, self._on_message)
        for ending in (evt.EVT_CONN_CLOSE, evt.EVT_ABORTED):
            association.bind(ending, lambda _: self._statuses.put(None))

    def store(self, sop_class: str, instance_uid: str, context_id: int, read: Read) -> None:
        request = C_STORE()
        request.AffectedSOPClassUID, request.DataSet = UID(sop_class), BytesIO()
        request.AffectedSOPInstanceUID = UID(instance_uid, IGNORE)
        check_stored(self.request(request, context_id, read))

    def request(self, request: Any, context_id: int, read: Read | None = None) -> int:
        """Returns the answer's status. `read` gives a data set that `request` leaves empty."""
        association, status = self._association, None
        request.MessageID = 1
        if association.is_established:
            association.dimse.send_msg(request, context_id)
            try:
                for fragment in self._fragments(read) if read else ():
                    self._send(context_id, fragment)
            except OSError:
                association.abort()  # or the peer would wait for the rest
                raise
            with suppress(queue.Empty):
                status = self._statuses.get(timeout=association.dimse_timeout)
        if not isinstance(status, int):
            if association.is_established:
                association.abort()
            raise LinkError("It broke off the association, or did not answer in time.")
        return status

    def _fragments(self, read: Read) -> Iterator[bytes]:
        data = read(self._fragment_bytes)
        while data and self._association.is_established:
            following = read(self._fragment_bytes)
            yield (b"\0" if following else network.LAST_OF_DATA) + data
            data = following

    def _send(self, context_id: int, fragment: bytes) -> None:
        dul, primitive = self._association.dul, P_DATA()
        primitive.presentation_data_value_list.append((context_id, fragment))
        dul.send_pdu(primitive)
        # If the peer stops reading, the socket's timeout ends the thread.
        while dul.to_provider_queue.qsize() * len(fragment) > QUEUED_BYTES and dul.is_alive():
            time.sleep(0.001)

    def _on_message(self, event: Event) -> None:
        command = event.message.command_set
        if "MessageIDBeingRespondedTo" in command:
            self._statuses.put(command.get("Status"))
