"""Takes a received instance into the spool and the database: commit, then acknowledge."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cinesr.dicom.headers.header import Header
from cinesr.node import Node
from cinesr.node.errors import UnavailableError
from cinesr.node.fetch_requests import is_wanted
from cinesr.node.ingest.duplicates import OUTCOMES_WITH_FILE, Arrival, have_same_content
from cinesr.node.ingest.register import register_instance
from cinesr.node.jobs.routing import destinations_for, hold_on_arrival
from cinesr.node.spool import PARTIAL_SUFFIX


@dataclass(eq=False)
class _PendingArrival(Arrival):
    """An arrival whose sender waits for a commit."""

    registered: bool = False
    may_be_committed: bool = False  # a commit can succeed and its answer still be lost
    error: Exception | None = None


class Intake:
    """Stores instances for all receiving threads.

    What arrives during one commit shares the next.
    """

    def __init__(self, node: Node) -> None:
        self._node, self._spool = node, node.spool
        self._changed = threading.Condition()
        self._waiting: list[_PendingArrival] = []
        self._committing: list[_PendingArrival] = []
        self._spool.remove([path.name for path in self._spool.folder.glob(f"*{PARTIAL_SUFFIX}")])

    def admit(self, header: Header, content: bytes | Path, calling_ae: str) -> None:
        """Stores an instance and its row durably, or raises UnavailableError.

        A path is of a synced file in the spool, which is renamed if it is kept.
        """
        spool, file = self._spool, None
        if is_wanted(self._node, header, calling_ae):
            if isinstance(content, Path):
                spool.rename(content.name, file := f"{content.stem}.dcm")
                content = spool.path(file)
            else:
                spool.check_free_space(len(content))
                file = spool.write(".dcm", content)
        hold = hold_on_arrival(self._node.settings, calling_ae)
        routes = partial(destinations_for, self._node.settings)
        arrival = _PendingArrival(header, content, calling_ae, file, hold, routes)
        try:
            while not arrival.registered:
                for earlier in arrival.uncompared:  # decoding is slow, so it is in no commit
                    arrival.compared[earlier] = have_same_content(
                        spool.path(earlier), spool.path(file or "")
                    )
                self._group_commit(arrival)
                if arrival.error:
                    raise arrival.error
        finally:
            if not arrival.may_be_committed:
                spool.remove([file])

    def _group_commit(self, arrival: _PendingArrival) -> None:
        """Waits for a commit of `arrival`.

        The first thread to find none under way makes it for all.
        """
        with self._changed:
            self._waiting.append(arrival)
            self._changed.wait_for(
                lambda: not self._committing or arrival not in self._waiting + self._committing
            )
            if arrival not in self._waiting:
                return
            self._committing, self._waiting = self._waiting, []
        try:
            self._commit(self._committing)
        finally:
            with self._changed:
                self._committing = []
                self._changed.notify_all()

    def _commit(self, batch: Sequence[_PendingArrival]) -> None:
        try:
            self._spool.sync()  # the names of all the batch's files
            with self._node.database.write() as transaction:
                outcomes = {arrival: register_instance(transaction, arrival) for arrival in batch}
                for arrival, outcome in outcomes.items():
                    arrival.may_be_committed = outcome in OUTCOMES_WITH_FILE
        except Exception as error:
            for arrival in batch:
                if len(batch) == 1 or isinstance(error, UnavailableError):
                    arrival.error = error
                else:  # an image that meets a fault in this program must not fail the others
                    self._commit([arrival])
        else:
            for arrival, outcome in outcomes.items():
                arrival.registered = bool(outcome)
