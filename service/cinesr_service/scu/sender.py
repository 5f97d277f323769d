"""Works through one destination's queue."""

import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from time import monotonic

from pydicom.uid import MRImageStorage

from cinesr.errors import CinesrError
from cinesr.node import Node
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery.queue import Attempt, Superseded
from cinesr.node.errors import UnavailableError
from cinesr.node.jobs.lifecycle import sentence
from cinesr.node.jobs.stacks import stack_status
from cinesr.node.jobs.states import DeliveryState
from cinesr.node.logs import describe
from cinesr.node.settings.peers import Destination
from cinesr_service import network
from cinesr_service.periodic import IDLE_S, PeriodicThread
from cinesr_service.scp.quiet_period import Silence
from cinesr_service.scu import links
from cinesr_service.scu.commitment import Commitment
from cinesr_service.scu.dimse import DimseLink
from cinesr_service.scu.links import Link
from cinesr_service.scu.outbox import Image, Outbox
from cinesr_service.scu.statuses import LinkError, RefusedError

log = logging.getLogger("cinesr.sender")
ECHO_S = 30
RECONNECT_MAX_S = 10  # knocking is cheap, unlike sending a series to a PACS that then fails
IMAGES_WORTH_AN_ASSOCIATION = 16


class _Unreachable(LinkError):
    """The fault is the destination's, whatever the job."""


class Sender:
    def __init__(
        self,
        node: Node,
        destination: Destination,
        outbox: Outbox,
        silence: Silence,
        commitment: Commitment,
    ) -> None:
        self._node, self._destination = node, destination
        self._outbox, self._silence, self._commitment = outbox, silence, commitment
        self._fault: str | None = None
        self._knocks = 0
        self._knock_s = self._echo_s = 0.0
        self.thread = PeriodicThread(f"sender to {destination.name}", self._step)
        if destination.tls or destination.tls_ca:
            network.client_tls(node.settings, destination)  # a bad file stops the start

    def _step(self) -> float:
        node, name = self._node, self._destination.name
        if monotonic() < self._knock_s:
            return self._knock_s - monotonic()
        attempt = deliveries.next_attempt(node, name)
        try:
            if attempt:
                with suppress(Superseded):
                    self._try(attempt)
            elif monotonic() >= self._echo_s:
                self._echo()
        except _Unreachable as error:
            self._note(str(error))
            self._knock_s = monotonic() + min(self._backoff_s(self._knocks), RECONNECT_MAX_S)
            self._knocks += 1
            reason = f"{error} It is tried again."
            for waiting in deliveries.uninformed(node, name, reason):
                with suppress(Superseded):
                    deliveries.defer(node, waiting, reason, 0)
        return 0 if attempt else IDLE_S

    def _try(self, attempt: Attempt) -> None:
        node = self._node
        try:
            if attempt.state == DeliveryState.COMMITTING and self._destination.commitment:
                with self._connect() as link:
                    assert isinstance(link, DimseLink)
                    self._commitment.ask(link, attempt)
            elif self._stack_is_whole(attempt):
                self._send(attempt)
            else:
                return
            self._note("")
        except (_Unreachable, Superseded, UnavailableError):
            raise
        except RefusedError as error:
            self._note("")
            deliveries.defer(node, attempt, str(error), 0, DeliveryState.FAILED)
        except LinkError as error:
            self._note(str(error))
            self._echo_s += 2 * node.settings.retry_max_s  # an echo would hide the fault
            pause_s = self._backoff_s(attempt.tries)
            deliveries.defer(node, attempt, f"{error} It is tried again.", pause_s)
        except Exception as error:
            if not isinstance(error, CinesrError):
                log.exception("Sending met a fault.", extra={"job_id": attempt.job_id})
            reason = sentence(f"its images could not be made: {describe(error)}")
            deliveries.defer(node, attempt, reason, 0, DeliveryState.FAILED)

    def _send(self, attempt: Attempt) -> None:
        started_s = monotonic()
        slices = deque(deliveries.owed_slices(self._node, attempt))
        worthwhile = sum(frames for _, frames in slices) // IMAGES_WORTH_AN_ASSOCIATION
        others = min(self._destination.associations, len(slices), worthwhile) - 1
        with ThreadPoolExecutor(max(others, 1)) as pool, self._connect() as link:
            helpers = [pool.submit(self._help, attempt, slices) for _ in range(others)]
            self._drain(link, attempt, slices)
        for helper in helpers:
            helper.result()
        if deliveries.owed_slices(self._node, attempt):
            return  # a fall back to classic images has made earlier slices due again
        commitment = self._destination.commitment
        deliveries.finish(self._node, attempt, monotonic() - started_s, commitment=commitment)

    def _help(self, attempt: Attempt, slices: deque[tuple[int, int]]) -> None:
        # A PACS may allow one association at a time, and the first then does it all.
        with suppress(_Unreachable), self._connect() as link:
            self._drain(link, attempt, slices)

    def _drain(self, link: Link, attempt: Attempt, slices: deque[tuple[int, int]]) -> None:
        try:
            while True:
                if self.thread.stopping:
                    raise Superseded
                try:
                    task_id, _ = slices.popleft()
                except IndexError:
                    return
                self._send_slice(link, attempt, task_id)
        finally:
            slices.clear()  # a fault on one association stops the others

    def _send_slice(self, link: Link, attempt: Attempt, task_id: int) -> None:
        with ExitStack() as stack:

            def encoded(*, classic: bool) -> list[Image]:
                images = self._outbox.images(task_id, attempt.generation, classic=classic)
                return stack.enter_context(images)

            images = encoded(classic=self._destination.classic)
            sop_class = images[0].identity.sop_class_uid
            if sop_class != MRImageStorage and (
                not link.takes(sop_class) or deliveries.went_classic(self._node, attempt)
            ):
                images = encoded(classic=True)
            owed = deliveries.offer(self._node, attempt, task_id, [i.identity for i in images])
            stored = []
            try:
                for uid in link.store([i for i in images if i.identity.sop_instance_uid in owed]):
                    stored.append(uid)
            finally:
                if stored:
                    deliveries.confirm(self._node, attempt, stored)

    def _stack_is_whole(self, attempt: Attempt) -> bool:
        """If not, the delivery is put off with the reason."""
        if not self._destination.whole_stacks or attempt.waived:
            return True
        keys, busy, problem = stack_status(self._node, attempt.job_id)
        quiet_s = self._node.settings.stack_quiet_s
        remaining_s = max(map(self._silence.heard_s, keys)) + quiet_s - monotonic()
        if remaining_s > 0 or busy:
            reason, pause_s = "Waiting for the rest of the stack.", max(remaining_s, IDLE_S)
            deliveries.defer(self._node, attempt, reason, pause_s, DeliveryState.PENDING)
        elif problem:
            reason = (
                f"{problem} It goes on when the stack is whole; release it to send it as it is."
            )
            pause_s = min(max(quiet_s, IDLE_S), 30)
            deliveries.defer(self._node, attempt, reason, pause_s, DeliveryState.HELD)
        return not (remaining_s > 0 or busy or problem)

    def _connect(self) -> closing[Link]:
        try:
            return links.connect(self._node.settings, self._destination)
        except LinkError as error:
            raise _Unreachable(str(error)) from None

    def _echo(self) -> None:
        try:
            links.echo(self._node.settings, self._destination)
        except LinkError as error:
            self._note(str(error))
            self._echo_s = monotonic() + min(self._node.settings.retry_max_s, RECONNECT_MAX_S)
        else:
            self._note("")

    def _note(self, fault: str) -> None:
        name, recent = self._destination.name, monotonic() < self._echo_s
        self._knocks = self._knocks if fault else 0
        if fault == self._fault and recent:
            return
        deliveries.note_contact(self._node, name, fault)
        if fault != self._fault:
            level = logging.WARNING if fault else logging.INFO
            log.log(level, "Destination %s: %s", name, fault or "It answers.")
        self._fault, self._echo_s = fault, monotonic() + ECHO_S

    def _backoff_s(self, tries: int) -> float:
        return min(0.5 * 2.0 ** min(tries, 30), self._node.settings.retry_max_s)
