"""Keeps the retention clock, purges by it, and ends deliveries that no sender would take."""

from time import monotonic

from cinesr.node import Node
from cinesr.node.db.scrub import scrub
from cinesr.node.delivery import queue as deliveries
from cinesr.node.jobs import retention
from cinesr_service.periodic import PeriodicThread

SWEEP_S = 1800


class Housekeeping:
    """The thread that applies retention and removes orphan files."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._counted_s = monotonic()
        self._sweep_s = 0.0
        self._scrubbed = False  # the last run may have ended between a purge and its scrub
        self._orphans: set[str] = set()
        self.thread = PeriodicThread("housekeeping", self._step)

    def _step(self) -> float:
        deliveries.fail_unknown_destinations(self._node)
        now_s = monotonic()
        elapsed_s, self._counted_s = now_s - self._counted_s, now_s  # never counted twice
        if retention.purge(self._node, retention.add_uptime(self._node, elapsed_s)):
            self._scrubbed = False
            return 0.1
        if not self._scrubbed:
            scrub(self._node.database)
            self._scrubbed = True
        if now_s >= self._sweep_s:
            self._orphans = retention.remove_orphan_files(self._node, self._orphans)
            self._sweep_s = now_s + SWEEP_S
        return min(max(self._node.settings.retention_days * retention.DAY_S / 10, 0.5), 10)
