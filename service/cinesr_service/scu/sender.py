"""Works through one destination's queue, and lets no study hold up the others."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic

from cinesr.errors import CinesrError
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery.queue import Attempt, Superseded
from cinesr.node.errors import UnavailableError
from cinesr.node.jobs.holds import as_sentence
from cinesr.node.jobs.states import DeliveryState
from cinesr.node.logs import describe
from cinesr_service import network
from cinesr_service.periodic import IDLE_S, PeriodicThread
from cinesr_service.scu.reachability import Reachability, backoff_s
from cinesr_service.scu.statuses import LinkError, RefusedError
from cinesr_service.scu.transfer import Route, Transfer, UnreachableError

log = logging.getLogger("cinesr.sender")
STALL_S = 5  # with no image stored for this long, a transfer no longer has the destination alone
MAX_TRANSFERS = 4


class DeliveryThread(PeriodicThread):
    """Starts one transfer at a time, and another study's beside it if it stalls."""

    def __init__(self, route: Route) -> None:
        destination = route.destination
        super().__init__(f"sender to {destination.name}", self._schedule)
        self._route, self._node = route, route.node
        self._reachability = Reachability(route.node, destination)
        self._pool = ThreadPoolExecutor(MAX_TRANSFERS, self.name)
        self._transfers: dict[Transfer, Future[bool]] = {}
        self._paused_until_s: dict[deliveries.StudyId, float] = {}
        if destination.tls or destination.tls_ca:
            network.client_tls(route.node.settings, destination)  # a bad file stops the start

    def run(self) -> None:
        super().run()
        for transfer in self._transfers:
            transfer.stopping = True
        self._pool.shutdown()

    def _schedule(self) -> float:
        for transfer in [transfer for transfer, end in self._transfers.items() if end.done()]:
            with suppress(Superseded):
                self._record_outcome(transfer, self._transfers.pop(transfer))
        stalls_s = [transfer.progress_s + STALL_S for transfer in self._transfers]
        if (wait_s := max([self._reachability.next_connect_s, *stalls_s]) - monotonic()) > 0:
            return wait_s
        if len(self._transfers) < MAX_TRANSFERS and (attempt := self._next_attempt()):
            associations = 1 if self._transfers else self._route.destination.associations
            transfer = Transfer(self._route, attempt, associations)
            self._transfers[transfer] = self._pool.submit(transfer.run)
            self._transfers[transfer].add_done_callback(lambda _: self.wake())
        elif not self._transfers:
            self._reachability.echo_if_due()
        return IDLE_S

    def _next_attempt(self) -> Attempt | None:
        now_s = monotonic()
        self._paused_until_s = {k: s for k, s in self._paused_until_s.items() if s > now_s}
        avoid = {*self._paused_until_s, *(transfer.attempt.study for transfer in self._transfers)}
        return deliveries.next_attempt(self._node, self._route.destination.name, avoid)

    def _record_outcome(self, transfer: Transfer, end: Future[bool]) -> None:
        """Records how a transfer ended. If it went well, it has recorded the delivery itself."""
        match end.exception():
            case None:
                if end.result():
                    self._reachability.answered()
            case Superseded() | UnavailableError() as error:
                raise error
            case UnreachableError() as error:
                self._reachability.unreachable(error)
                self._update_waiting_reasons(f"{error} It is tried again.")
            case RefusedError() as error:
                self._reachability.answered()
                self._fail(transfer.attempt, str(error))
            case LinkError() as error:
                self._reachability.failed_to_store(error)
                self._try_later(transfer, f"{error} It is tried again.")
            case error:
                if not isinstance(error, CinesrError):
                    job = {"job_id": transfer.attempt.job_id}
                    log.error("Sending met a fault.", exc_info=error, extra=job)
                cause = as_sentence(f"its images could not be made: {describe(error)}")
                self._fail(transfer.attempt, cause)

    def _update_waiting_reasons(self, reason: str) -> None:
        for waiting in deliveries.with_stale_reason(
            self._node, self._route.destination.name, reason
        ):
            with suppress(Superseded):
                deliveries.defer(self._node, waiting, reason, 0)

    def _fail(self, attempt: Attempt, reason: str) -> None:
        deliveries.defer(self._node, attempt, reason, 0, DeliveryState.FAILED)

    def _try_later(self, transfer: Transfer, reason: str) -> None:
        """Puts a delivery off after a failed try.

        The whole study rests for as long as it hung: its other series might hang too.
        """
        attempt, now_s, longest_s = transfer.attempt, monotonic(), self._node.settings.retry_max_s
        self._paused_until_s[attempt.study] = now_s + min(now_s - transfer.progress_s, longest_s)
        deliveries.defer(self._node, attempt, reason, backoff_s(attempt.tries, longest_s))
