"""Keeps pynetdicom from losing the answer to a request.

Its reactor thread is asked to pause for each request, but on a busy machine can run once more,
take the answer from the queue and drop it as unexpected. The sender then waits out its timeout.
"""

import queue
from typing import Any

from pynetdicom.association import Association


def keep_answers(association: Association) -> None:
    """Call it once the association is established, before the first request."""
    association.dimse.msg_queue = _Messages()


class _Messages(queue.Queue[Any]):
    """The reactor polls this queue, and a sender blocks on it."""

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        with self.mutex:
            message = self.queue[0][1] if self.queue else None
        if not block and not (message and message.is_valid_request):
            raise queue.Empty
        return super().get(block, timeout)
