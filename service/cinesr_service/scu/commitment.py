"""Asks for storage commitment, and takes the reports."""

import threading
import time

from pynetdicom.events import Event

from cinesr.node import Node
from cinesr.node.delivery import commitment as commitments
from cinesr.node.delivery.queue import Attempt
from cinesr.node.errors import UnavailableError
from cinesr_service.scu.dimse import DimseLink

LINGER_S = 1  # for a peer that reports on the same association
MAX_REPORT_TIMEOUT_S = 3600


class Commitment:
    """The Storage Commitment SCU."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._awaited: dict[str, threading.Event] = {}

    def request(self, link: DimseLink, attempt: Attempt) -> None:
        """Asks for storage commitment: again, ever more rarely, until a report comes."""
        first_s = min(10, self._node.settings.retry_max_s)
        timeout_s = min(first_s * 2 ** min(attempt.tries, 20), MAX_REPORT_TIMEOUT_S)
        uid, classes = commitments.begin_request(self._node, attempt, timeout_s)
        reported = self._awaited[uid] = threading.Event()
        try:
            link.request_commitment(uid, classes, self.on_report)
            if reported.wait(LINGER_S):
                time.sleep(0.05)  # our answer to the report must leave before the release
        finally:
            del self._awaited[uid]

    def on_report(self, event: Event) -> tuple[int, None]:
        report = event.event_information
        uid = str(report.get("TransactionUID", ""))
        items = report.get("ReferencedSOPSequence") or []
        try:
            commitments.apply_report(
                self._node, uid, {item.ReferencedSOPInstanceUID for item in items}
            )
        except UnavailableError:
            return 0x0213, None  # resource limitation
        if reported := self._awaited.get(uid):
            reported.set()
        return 0x0000, None
