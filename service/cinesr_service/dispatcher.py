"""Plans studies as their images arrive, and keeps workers awake while there is work."""

import logging
import time
from collections.abc import Callable
from time import monotonic

from cinesr.node import Node
from cinesr.node.errors import UnavailableError
from cinesr.node.ingest.associations import AssociationLog
from cinesr.node.ingest.planning import Planner
from cinesr.node.monitoring.health import live_workers, task_counts
from cinesr.node.tasks import leases
from cinesr.node.tasks.broker import make_celery, wake_workers
from cinesr_service.periodic import IDLE_S, PeriodicThread
from cinesr_service.scp.quiet_period import QuietTimer

log = logging.getLogger("cinesr.dispatcher")
BUSY_S = 0.03
LONGEST_PAUSE_S = 1  # the workers have far more than this to do by then
PLANNING_SHARE = 0.04  # of the time while images keep arriving, which the receiver needs more


class Dispatcher:
    """The two threads that plan studies and wake workers."""

    def __init__(
        self,
        node: Node,
        quiet_timer: QuietTimer,
        association_log: AssociationLog,
        on_progress: Callable[[], None],
    ) -> None:
        self._node, self._quiet_timer, self._on_progress = node, quiet_timer, on_progress
        self._association_log, self._planner = association_log, Planner(node)
        self._celery = make_celery(node.settings)
        self._planned_s: dict[int, list[float]] = {}  # when each study's series had been heard of
        self._busy: object = None
        self._published_s = self._reaped_s = self._not_before_s = 0.0
        self._plan_ended_s = self._plan_took_s = 0.0
        # Two threads, so that a broker that hangs does not hold up planning.
        self.planning = PeriodicThread("planner", self._plan)
        self.waking = PeriodicThread("dispatcher", self._wake_workers)
        self._planner.resume()

    def _plan(self) -> float:
        while monotonic() < self._not_before_s and self._images_are_arriving():
            time.sleep(BUSY_S)
        started_s, started_cpu_s, rest_s = monotonic(), time.thread_time(), IDLE_S
        self._association_log.flush()
        earlier, self._planned_s = self._planned_s, {}
        for study_id, keys in self._planner.unplanned().items():
            last_activity_s = self._planned_s[study_id] = list(
                map(self._quiet_timer.last_activity_s, keys)
            )
            remaining_s = min(map(self._quiet_timer.remaining_s, keys), default=0)
            rest_s = min(rest_s, remaining_s if remaining_s > 0 else BUSY_S)
            if earlier.get(study_id) != last_activity_s or remaining_s <= 0:
                self._plan_study(study_id)
        self._plan_ended_s, self._plan_took_s = monotonic(), monotonic() - started_s
        cost_s = time.thread_time() - started_cpu_s
        self._not_before_s = monotonic() + min(cost_s / PLANNING_SHARE, LONGEST_PAUSE_S)
        return rest_s

    def _images_are_arriving(self) -> bool:
        """Whether images are still coming in quick succession.

        A sender that waited for the last plan's commit, or for a slow disk, is not done.
        """
        idle_s = monotonic() - max(self._quiet_timer.last_image_s, self._plan_ended_s)
        return idle_s < max(BUSY_S, 2 * self._plan_took_s)

    def _plan_study(self, study_id: int) -> None:
        try:
            changed = self._planner.plan(study_id, self._quiet_timer)
        except UnavailableError:
            del self._planned_s[study_id]
            raise
        except Exception:
            log.exception("Planning study %d met a fault.", study_id)
            self._planner.hold_after_fault(study_id)
            return
        if changed:
            self._published_s = 0
            self.waking.wake()
            self._on_progress()

    def _wake_workers(self) -> float:
        """Wakes idle workers, each second while slices wait.

        A busy one looks for more by itself.
        """
        if monotonic() - self._reaped_s >= IDLE_S:
            leases.reclaim_expired(self._node)
            self._reaped_s = monotonic()
        queued, running, _ = busy = task_counts(self._node)
        if busy != self._busy:
            self._busy = busy
            self._on_progress()
        if queued and monotonic() - self._published_s >= IDLE_S:
            self._published_s = monotonic()
            if idle := sum(worker.job_id is None for worker in live_workers(self._node)):
                wake_workers(self._celery, min(queued, idle))
        if not running and not queued:
            return IDLE_S
        # Only the last slices decide when sending can start, so only they are watched closely.
        return BUSY_S if running and queued <= running else 4 * BUSY_S
