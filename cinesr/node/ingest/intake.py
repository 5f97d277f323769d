"""Takes a received instance into the spool and the database, durably and in few commits.

A commit to SQLite costs five syncs, so the images that pour in behind a series' first are
acknowledged on their files alone, and share a later commit.
"""

import filecmp
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from time import monotonic

from cinesr.dicom.digest import content_digest
from cinesr.dicom.header import Header
from cinesr.dicom.selection import skip_reason
from cinesr.node import Node
from cinesr.node.errors import UnavailableError
from cinesr.node.ingest import unentered
from cinesr.node.ingest.register import KEPT, Arrival, enter
from cinesr.node.spool import UNFINISHED

log = logging.getLogger("cinesr.intake")
TRUST_S = 1  # for so long after a series' last commit, the next is taken to be possible


@dataclass(eq=False)
class _Waiting(Arrival):
    unentered: str = ""  # its file's present name, if it has been acknowledged
    to_compare: tuple[str, ...] = ()  # `uncompared`, once those files are sure to have their names
    may_be_committed: bool = False
    done: bool = False
    error: Exception | None = None


class Intake:
    """Safe to share between threads. What arrives during one commit shares the next."""

    def __init__(self, node: Node) -> None:
        self._node, self._spool = node, node.spool
        self._waiting: list[_Waiting] = []
        self.faulty: set[str] = set()  # keys of series with an image that could not be entered
        self._trusted_s: dict[str, float] = {}  # until when, by series key
        self._committing = threading.Lock()
        self._recover()

    def admit(self, header: Header, content: bytes | Path, calling_ae: str) -> None:
        """Return once the instance is safe, or raise UnavailableError.

        A path is of a synced file in the spool, which is renamed if it is kept.
        """
        spool, file = self._spool, None
        if skip_reason(header, self._node.settings.rules, calling_ae, date.today()):
            pass
        elif isinstance(content, Path):
            spool.rename(content.name, file := f"{content.stem}.dcm")
            spool.sync()
            content = spool.path(file)
        else:
            spool.check_room(len(content))
            if monotonic() < self._trusted_s.get(header.series_key, 0):
                self._defer(header, unentered.store(spool, content, calling_ae), calling_ae)
                return
            file = spool.store(".dcm", content)
        self._waiting.append(arrival := _Waiting(header, content, calling_ae, file))
        self._finish([arrival])
        if arrival.error:
            raise arrival.error

    def flush(self) -> None:
        """Enter all that has been acknowledged, or raise UnavailableError."""
        if acknowledged := [arrival for arrival in list(self._waiting) if arrival.unentered]:
            self._finish(acknowledged)

    def withholds(self, key: str) -> bool:
        """Whether a series has an image that the database does not know of."""
        waiting = (arrival.header.series_key for arrival in list(self._waiting))
        return key in waiting or key in self.faulty

    def _recover(self) -> None:
        self._spool.remove([path.name for path in self._spool.folder.glob(f"*{UNFINISHED}")])
        for header, name, calling_ae in unentered.recover(self._spool):
            self._defer(header, name, calling_ae)
        with suppress(UnavailableError):  # it is tried again before anything is planned
            self.flush()

    def _defer(self, header: Header, name: str, calling_ae: str) -> None:
        path, file = self._spool.path(name), unentered.entered_name(name)
        self._waiting.append(_Waiting(header, path, calling_ae, file, unentered=name))

    def _finish(self, arrivals: Sequence[_Waiting]) -> None:
        while arrivals := [arrival for arrival in arrivals if not arrival.done]:
            for arrival in arrivals:  # decoding is slow, so no other sender waits for it
                self._compare(arrival)
            with self._committing:
                if not all(arrival.done for arrival in arrivals):
                    self._commit_waiting()

    def _compare(self, arrival: _Waiting) -> None:
        path = self._spool.path(arrival.unentered or arrival.file or "")
        for file in arrival.to_compare:
            arrival.compared[file] = _is_same(self._spool.path(file), path)

    def _commit_waiting(self) -> None:
        batch = list(self._waiting)
        try:
            self._commit_apart(batch)
        except UnavailableError as error:
            self._trusted_s = {}
            for arrival in batch:
                if not arrival.unentered and not arrival.done:
                    self._end(arrival, error)
            raise

    def _commit_apart(self, batch: Sequence[_Waiting]) -> None:
        """An image that meets a fault in this program must not hold up the others."""
        try:
            self._commit(batch)
        except UnavailableError:
            raise
        except Exception as error:
            if len(batch) > 1:
                for arrival in (arrival for arrival in batch if not arrival.done):
                    self._commit_apart([arrival])
                return
            if batch[0].unentered:
                log.exception("An image met a fault, and its series is held until a restart.")
                self.faulty.add(batch[0].header.series_key)
            self._end(batch[0], error)

    def _commit(self, batch: Sequence[_Waiting]) -> None:
        database = self._node.database
        with database.turn:  # the planner must not see a row before its file has that name
            with database.write() as transaction:
                outcomes = {arrival: enter(transaction, arrival) for arrival in batch}
                for arrival in batch:  # a commit can succeed and its answer still be lost
                    arrival.may_be_committed = outcomes[arrival] in KEPT
            renamed = [a for a in batch if a.unentered and a.may_be_committed]
            for arrival in renamed:
                self._spool.rename(arrival.unentered, arrival.file or "")
            if renamed:
                self._spool.sync()
        if database.file:  # a server can go down at any moment, and senders must hear of it
            now = monotonic()
            stored = (a.header.series_key for a in batch if outcomes[a] == "stored")
            still = {key: until_s for key, until_s in self._trusted_s.items() if until_s > now}
            self._trusted_s = still | dict.fromkeys(stored, now + TRUST_S)
        for arrival, outcome in outcomes.items():
            if outcome:
                self._end(arrival)
            else:
                arrival.to_compare = arrival.uncompared

    def _end(self, arrival: _Waiting, error: Exception | None = None) -> None:
        if not arrival.may_be_committed and not (error and arrival.unentered):
            self._spool.remove([arrival.unentered or arrival.file])
        arrival.done, arrival.error = True, error
        self._waiting.remove(arrival)


def _is_same(earlier: Path, later: Path) -> bool:
    """If either is lost, unreadable or damaged, both are kept, and a person decides."""
    with suppress(Exception):
        same_bytes = filecmp.cmp(earlier, later, shallow=False)
        return same_bytes or content_digest(earlier) == content_digest(later)
    return False
