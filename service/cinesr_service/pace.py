"""Serves C-STORE without waiting out pynetdicom's sleeps.

An association has two threads, and each looks for work once a millisecond: the socket's, and the
reactor's, which answers. So the first begins to store while the second still sleeps, and then waits
for the answer instead of sleeping itself.
"""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event

from cinesr_service.network import AWAIT_S


class Pace:
    def __init__(
        self, association: Association, store: Callable[[Any, int], int | Dataset]
    ) -> None:
        """`store` is called once for each request, with the ID of its presentation context."""
        self._store = store
        self._statuses: WeakKeyDictionary[C_STORE, int | Dataset] = WeakKeyDictionary()
        self._storing = threading.Lock()
        self._answered = threading.Event()
        self._asked = False
        association.bind(evt.EVT_DIMSE_RECV, self._on_message)
        association.bind(evt.EVT_FSM_TRANSITION, self._after_pdu)
        association.bind(evt.EVT_C_STORE, lambda e: self._status(e.request, e.context.context_id))
        association.bind(evt.EVT_DIMSE_SENT, lambda _: self._answered.set())

    def _on_message(self, event: Event) -> None:
        self._asked = isinstance(event.message, C_STORE_RQ)
        self._answered.clear()

    def _after_pdu(self, event: Event) -> None:
        if self._asked:
            self._asked = False
            context_id, request = event.assoc.dimse.peek_msg()
            if context_id and isinstance(request, C_STORE) and request.is_valid_request:
                self._status(request, context_id)
            self._answered.wait(AWAIT_S)

    def _status(self, request: Any, context_id: int) -> int | Dataset:
        with self._storing:
            if request not in self._statuses:
                self._statuses[request] = self._store(request, context_id)
            return self._statuses[request]
