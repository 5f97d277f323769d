"""One attempt at a delivery: a job's owed slices, or its storage commitment."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from time import monotonic

from pydicom.uid import MRImageStorage

from cinesr.node import Node
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery import receipts
from cinesr.node.delivery.queue import Attempt, Superseded
from cinesr.node.jobs.stacks import series_keys
from cinesr.node.jobs.states import DeliveryState
from cinesr.node.settings.peers import Destination
from cinesr_service.periodic import IDLE_S
from cinesr_service.scp.quiet_period import QuietTimer
from cinesr_service.scu import links
from cinesr_service.scu.commitment import Commitment
from cinesr_service.scu.dimse import DimseLink
from cinesr_service.scu.links import Link
from cinesr_service.scu.outbox import Image, Outbox
from cinesr_service.scu.statuses import LinkError

MIN_IMAGES_PER_ASSOCIATION = 16


class UnreachableError(LinkError):
    """A failure to connect, which is the destination's fault, whatever the job."""


@dataclass(frozen=True)
class Route:
    """A destination, and the parts of the service that every transfer to it needs."""

    node: Node
    destination: Destination
    outbox: Outbox
    quiet_timer: QuietTimer
    commitment: Commitment


class Transfer:
    """An attempt under way, on at most `associations` connections."""

    def __init__(self, route: Route, attempt: Attempt, associations: int) -> None:
        self._route, self._node, self._destination = route, route.node, route.destination
        self.attempt, self._associations = attempt, associations
        self.started_s = self.progress_s = monotonic()
        self.stopping = False  # once set, no further slice is begun

    def run(self) -> bool:
        """Makes the attempt, and returns whether the destination was called.

        What it stored is recorded even after an error.
        """
        if self.attempt.state == DeliveryState.COMMITTING and self._destination.commitment:
            with self._connect() as link:
                assert isinstance(link, DimseLink)
                self._route.commitment.request(link, self.attempt)
        elif self._stack_has_ended():
            self._send()
        else:
            return False
        return True

    def _send(self) -> None:
        slices = deque(receipts.pending_slices(self._node, self.attempt))
        worthwhile = sum(frames for _, frames in slices) // MIN_IMAGES_PER_ASSOCIATION
        others = min(self._associations, len(slices), worthwhile) - 1
        with ThreadPoolExecutor(max(others, 1)) as pool, self._connect() as link:
            extras = [pool.submit(self._drain_on_another_link, slices) for _ in range(others)]
            self._drain(link, slices)
        for extra in extras:
            extra.result()
        if receipts.pending_slices(self._node, self.attempt):
            return  # a fall back to classic images has made earlier slices due again
        send_s, commitment = monotonic() - self.started_s, self._destination.commitment
        deliveries.finish(self._node, self.attempt, send_s, commitment=commitment)

    def _drain_on_another_link(self, slices: deque[tuple[int, int]]) -> None:
        # A PACS may allow one association at a time, and the first then does it all.
        with suppress(UnreachableError), self._connect() as link:
            self._drain(link, slices)

    def _drain(self, link: Link, slices: deque[tuple[int, int]]) -> None:
        try:
            while not self.stopping:
                try:
                    task_id, _ = slices.popleft()
                except IndexError:
                    return
                self._send_slice(link, task_id)
            raise Superseded
        finally:
            slices.clear()  # a fault on one association stops the others

    def _send_slice(self, link: Link, task_id: int) -> None:
        node, attempt = self._node, self.attempt
        with ExitStack() as stack:

            def encoded(*, classic: bool) -> list[Image]:
                images = self._route.outbox.images(task_id, classic=classic)
                return stack.enter_context(images)

            images = encoded(classic=self._destination.classic)
            sop_class = images[0].ids.sop_class_uid
            if sop_class != MRImageStorage and (
                not link.accepts(sop_class) or receipts.fell_back_to_classic(node, attempt)
            ):
                images = encoded(classic=True)
            owed = receipts.record_before_sending(node, attempt, task_id, [i.ids for i in images])
            stored = []
            try:
                for uid in link.store([i for i in images if i.ids.sop_instance_uid in owed]):
                    stored.append(uid)
                    self.progress_s = monotonic()
            finally:
                if stored:
                    receipts.record_stored(node, attempt, stored)

    def _stack_has_ended(self) -> bool:
        """Whether the stack has stopped arriving. If not, the delivery is put off with a reason."""
        if not self._destination.whole_stacks:
            return True
        last_activity_s = map(
            self._route.quiet_timer.last_activity_s, series_keys(self._node, self.attempt.job_id)
        )
        remaining_s = (
            max(last_activity_s, default=0) + self._node.settings.stack_quiet_s - monotonic()
        )
        if remaining_s > 0:
            reason, pause_s = "Waiting for the rest of the stack.", max(remaining_s, IDLE_S)
            deliveries.defer(self._node, self.attempt, reason, pause_s, DeliveryState.PENDING)
        return remaining_s <= 0

    def _connect(self) -> closing[Link]:
        try:
            return links.connect(self._node.settings, self._destination)
        except LinkError as error:
            raise UnreachableError(str(error)) from None
