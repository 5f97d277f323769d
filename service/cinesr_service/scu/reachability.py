"""Whether a destination answers, and when it is worth calling again."""

import logging
from time import monotonic

from cinesr.node import Node
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery.queue import RequestKind
from cinesr.node.settings.peers import Destination
from cinesr_service.scu import links
from cinesr_service.scu.statuses import LinkError

log = logging.getLogger("cinesr.sender")
ECHO_S = 30
RECONNECT_MAX_S = 10  # connecting is cheap, unlike sending a series to a PACS that then fails


def backoff_s(tries: int, longest_s: float) -> float:
    return min(0.5 * 2.0 ** min(tries, 30), longest_s)


class Reachability:
    """How the latest exchange with a destination went, kept in the log and the database."""

    def __init__(self, node: Node, destination: Destination) -> None:
        self._node, self._destination = node, destination
        self._reconnect_s = min(node.settings.retry_max_s, RECONNECT_MAX_S)
        self._fault: LinkError | None = None
        self._connect_failures = 0
        self._recorded_s: float | None = None
        self._next_echo_s = self.next_connect_s = 0.0

    def answered(self) -> None:
        self._record(None, next_echo_s=ECHO_S)

    def unreachable(self, error: LinkError) -> None:
        self._record(error, next_echo_s=ECHO_S)
        self.next_connect_s = monotonic() + backoff_s(self._connect_failures, self._reconnect_s)
        self._connect_failures += 1

    def failed_to_store(self, error: LinkError) -> None:
        """Notes a failed C-STORE, and puts off the next echo, which would hide the fault."""
        self._record(error, next_echo_s=ECHO_S + 2 * self._node.settings.retry_max_s)
        self.next_connect_s = 0

    def echo_if_due(self) -> None:
        if monotonic() < self._next_echo_s and (self._fault or not self._differs_from_database()):
            return
        try:
            links.echo(self._node.settings, self._destination)
        except LinkError as error:
            self._record(error, self._reconnect_s, RequestKind.ECHO)
        else:
            self._record(None, ECHO_S, RequestKind.ECHO)

    def _differs_from_database(self) -> bool:
        """Whether a person's connection test has since found otherwise."""
        return deliveries.is_recorded_as_down(self._node, self._destination.name) != bool(
            self._fault
        )

    def _record(
        self,
        fault: LinkError | None,
        next_echo_s: float,
        exchange: RequestKind = RequestKind.SENDING,
    ) -> None:
        name, now_s = self._destination.name, monotonic()
        changed = self._recorded_s is None or str(fault) != str(self._fault)
        if changed or now_s - (self._recorded_s or 0) >= ECHO_S or self._differs_from_database():
            deliveries.record_contact(self._node, name, exchange, str(fault) if fault else None)
            self._recorded_s = now_s
        if changed:
            level = logging.WARNING if fault else logging.INFO
            log.log(level, "Destination %s: %s", name, fault or "It answers.")
        self._fault, self._next_echo_s = fault, now_s + next_echo_s
        if not fault:
            self._connect_failures, self.next_connect_s = 0, 0
