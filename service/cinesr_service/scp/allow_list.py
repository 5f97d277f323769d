"""Who may open an association, and the record of those who were turned away."""

import logging
import threading
from contextlib import suppress
from enum import IntEnum
from time import monotonic
from typing import Protocol

from cinesr.node import Node
from cinesr.node.errors import UnavailableError
from cinesr.node.monitoring.counters import count
from cinesr.node.settings.peers import split_address

log = logging.getLogger("cinesr.receiver")
LOG_REPEAT_S = 10  # a flood of connections gets one line, and not one each


class RejectReason(IntEnum):
    """The reason in an A-ASSOCIATE-RJ from the service user: PS3.8 9.3.4."""

    CALLING_AE_TITLE_NOT_RECOGNIZED = 3
    CALLED_AE_TITLE_NOT_RECOGNIZED = 7


class AccessPolicy(Protocol):
    """What a listener asks about its callers, and tells of them."""

    def allows_host(self, host: str) -> bool: ...

    def reject_reason(self, called_ae: str, calling_ae: str, host: str) -> RejectReason | None: ...

    def cut_off(self, peer: str, why: str) -> None: ...


class AllowList:
    """Applies `allowed_senders`, and logs and counts rejections. Safe to share between threads."""

    def __init__(self, node: Node) -> None:
        self._node, self._callers = node, node.settings.allowed_senders
        self._reporters = {
            split_address(destination.address)[0]
            for destination in node.settings.all_destinations
            if destination.commitment and destination.address
        }
        self._lock = threading.Lock()
        self._logged: set[str] = set()
        self._forget_s = 0.0
        self._uncounted: dict[str, int] = {}

    def allows_host(self, host: str) -> bool:
        """Whether the address may send under some AE title."""
        return not self._callers or any(caller.matches_host(host) for caller in self._callers)

    def may_store(self, calling_ae: str, host: str) -> bool:
        return not self._callers or any(caller.admits(calling_ae, host) for caller in self._callers)

    def reject_reason(self, called_ae: str, calling_ae: str, host: str) -> RejectReason | None:
        """Why a request is rejected, if it is. A destination passes, to report commitment."""
        if called_ae != self._node.settings.ae_title:
            self.record_rejection(f"{calling_ae} at {host} called {called_ae}, not this AE title")
            return RejectReason.CALLED_AE_TITLE_NOT_RECOGNIZED
        if calling_ae in self._reporters or self.may_store(calling_ae, host):
            return None
        return self.reject_unlisted(calling_ae, host)

    def reject_unlisted(self, calling_ae: str, host: str) -> RejectReason:
        self.record_rejection(f"{calling_ae} at {host} is not in allowed_senders")
        return RejectReason.CALLING_AE_TITLE_NOT_RECOGNIZED

    def record_rejection(self, why: str) -> None:
        self._record("rejected", f"Rejected an association: {why}.")

    def cut_off(self, peer: str, why: str) -> None:
        self._record("cut_off", f"Cut off {peer}: {why}.")

    def _record(self, outcome: str, message: str) -> None:
        with self._lock:
            if monotonic() >= self._forget_s:
                self._logged, self._forget_s = set(), monotonic() + LOG_REPEAT_S
            if message not in self._logged:
                self._logged.add(message)
                log.warning("%s", message)
            if not self._uncounted:  # a flood shares its commits too, and waits for none
                timer = threading.Timer(0.2, self._count)
                timer.daemon = True
                timer.start()
            self._uncounted[outcome] = self._uncounted.get(outcome, 0) + 1

    def _count(self) -> None:
        with self._lock:
            uncounted, self._uncounted = self._uncounted, {}
        with suppress(UnavailableError):
            for outcome, amount in uncounted.items():
                count(self._node, "associations", outcome, amount)
