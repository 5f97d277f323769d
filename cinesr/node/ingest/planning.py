"""Turns the images that a job has into its tasks and deliveries."""

from collections.abc import Callable
from datetime import date
from functools import lru_cache, partial
from importlib.metadata import version

from sqlalchemy import select, update

from cinesr.dicom.header import Header, short_hash
from cinesr.dicom.provenance import Provenance
from cinesr.dicom.selection import Rules
from cinesr.dicom.series import SeriesPlan, plan_series
from cinesr.dicom.slices import Slice
from cinesr.models.checkpoint import find_checkpoint
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Instance, Job, Task
from cinesr.node.delivery.queue import fail_unknown_destinations
from cinesr.node.jobs.lifecycle import (
    drop_tasks,
    hold_for_new_series,
    lock_job,
    reopen,
    sentence,
    settle,
)
from cinesr.node.jobs.states import UNFINISHED, DeliveryState, TaskState
from cinesr.node.monitoring.counters import observe

Files = dict[str, str | None]  # by SOP Instance UID
_parse_header = lru_cache(4096)(Header.from_json)  # a series is planned many times as it arrives
_DROPPED = "some of its images were dropped while the series was skipped; send the series again."


def read_plan(transaction: Transaction, rules: Rules, job: Job) -> tuple[SeriesPlan, Files]:
    query = select(Instance.header, Instance.file).filter_by(job_id=job.id, copy=0)
    rows = transaction.connection().execute(query.order_by(Instance.id))
    received = [(_parse_header(header), file) for header, file in rows]
    today = date.fromtimestamp(job.created_at)
    plan = plan_series([header for header, _ in received], rules, job.calling_ae, today)
    return plan, {header.sop_instance_uid: file for header, file in received}


class Planner:
    def __init__(self, node: Node) -> None:
        self._node = node
        settings = node.settings
        self._pins = {
            model: Provenance(
                version("cinesr"),
                find_checkpoint(model).sha256,
                settings.scale,
                settings.marker,
                keep_private_tags=settings.keep_private_tags,
            )
            for model in (settings.model, *settings.sender_models.values())
        }

    def unplanned(self) -> list[tuple[int, str]]:
        """The ID and series key of each job that is receiving, or that a person has changed."""
        query = select(Job.id, Job.key).where(~Job.planned).order_by(Job.id)
        with self._node.database.read() as transaction:
            return [(job_id, key or "") for job_id, key in transaction.connection().execute(query)]

    def plan(
        self, job_id: int, is_quiet: Callable[[], bool], is_released: Callable[[], bool]
    ) -> bool:
        """Returns whether there is now something to compute or to send.

        `is_quiet` is asked under the job's lock, so that no image slips in behind its answer.
        """
        with self._node.database.write() as transaction:
            job = lock_job(transaction, job_id)
            if job.planned:
                return False
            plan, files = read_plan(transaction, self._node.settings.rules, job)
            if len(files) != job.images:
                job.images, job.last_image_at = len(files), transaction.now
            if not job.quiet and is_quiet():
                job.quiet, job.cut_off = True, not is_released()
                _parse_header.cache_clear()
                if plan.slices:
                    observe(transaction, "receive", job.last_image_at - job.opened_at)
            job.planned = job.quiet
            if not job.stop:
                self._update_tasks(transaction, job, plan, files)
                if job.quiet:
                    self._conclude(transaction, job, plan)
            settle(transaction, job)
            return job.sendable or any(task.state == TaskState.QUEUED for task in job.tasks)

    def give_up(self, job_id: int) -> None:
        """One job that cannot be planned must not hold up the others."""
        with self._node.database.write() as transaction:
            job = lock_job(transaction, job_id)
            job.quiet, job.planned, job.skip = True, True, ""
            job.hold = "A fault in this program stopped it (see the log); release it to try again."
            settle(transaction, job)

    def reroute(self) -> None:
        """Fit unfinished jobs to destinations that have changed since the last start."""
        with self._node.database.read() as transaction:
            unfinished = select(Job.id).where(
                Job.state.in_(UNFINISHED), Job.planned, Job.stop == ""
            )
            job_ids = transaction.scalars(unfinished).all()
        for job_id in job_ids:
            with self._node.database.write() as transaction:
                job = lock_job(transaction, job_id)
                self._route(job)
                settle(transaction, job)
        fail_unknown_destinations(self._node)

    def _update_tasks(
        self, transaction: Transaction, job: Job, plan: SeriesPlan, files: Files
    ) -> None:
        wanted = {
            short_hash(slice_.fingerprint, [files[uid] for uid in slice_.instance_uids]): slice_
            for slice_ in plan.slices
        }
        stale = [task for task in job.tasks if task.fingerprint not in wanted]
        if not job.hold and any(task.offered for task in stale):
            hold_for_new_series(job, "An image came late for a slice that was already sent.")
        job.outdated = job.outdated or any(task.offered for task in stale)
        drop_tasks(transaction, self._node.spool, job, stale)
        if wanted and not job.pins:
            self._pin(transaction, job)

        tasks = {task.fingerprint: task for task in job.tasks}
        for number, (fingerprint, slice_) in enumerate(wanted.items(), 1):
            if (task := tasks.get(fingerprint)) is None:
                job.tasks.append(task := _new_task(number, fingerprint, slice_))
                for delivery in job.deliveries:
                    if delivery.state != DeliveryState.CANCELLED:
                        reopen(delivery)
            task.number = number
            if task.state != TaskState.WAITING:
                continue
            its_files = {uid: files[uid] for uid in slice_.instance_uids}
            if not all(its_files.values()):
                task.reason = _DROPPED
            elif slice_.state == "complete" or (slice_.state == "unsure" and job.quiet):
                task.state, task.reason, task.queued_at = TaskState.QUEUED, "", transaction.now
                task.slice, task.files = slice_.to_json(), its_files
            else:
                task.reason = f"it {slice_.problem}." if slice_.problem else "more may come."

    def _conclude(self, transaction: Transaction, job: Job, plan: SeriesPlan) -> None:
        """Judge the series as a whole, now that its sender is quiet."""
        job.skip = sentence(plan.skip_reason) if plan.skip_reason else ""
        job.refusal = sentence(plan.refusal) if plan.refusal else ""
        job.shortfall = job.promise = ""
        if plan.hold_reason:
            job.shortfall = f"{sentence(plan.hold_reason)} It goes on when the images come."
        if plan.slices and len(plan.found) < plan.header.slice_count:
            job.promise = (
                f"It has {len(plan.found)} of the {plan.header.slice_count} slices that its "
                "headers promise. It goes on when they come; release it if they never will."
            )
        if job.skip and not job.outdated:
            job.pins = ""
            kept = Instance.job_id == job.id, Instance.file.is_not(None)
            dropped = transaction.scalars(select(Instance.file).where(*kept)).all()
            transaction.execute(update(Instance).where(*kept).values(file=None))
            transaction.after_commit.append(partial(self._node.spool.remove, dropped))
        self._route(job)

    def _route(self, job: Job) -> None:
        routed = {delivery.destination for delivery in job.deliveries}
        for destination in self._node.settings.all_destinations:
            if (
                job.tasks
                and destination.name not in routed
                and destination.takes_from(job.calling_ae)
            ):
                job.deliveries.append(delivery := Delivery(destination=destination.name))
                reopen(delivery)

    def _pin(self, transaction: Transaction, job: Job) -> None:
        """A series that comes again after retention gets the UIDs that it had, if it can."""
        settings = self._node.settings
        model = settings.sender_models.get(job.calling_ae, settings.model)
        pins = self._pins[model]
        uids = {name: getattr(job, name) for name in ("series_instance_uid", "study_instance_uid")}
        purged = select(Job).filter_by(**uids).where(Job.pins != "", Job.key.is_(None))
        earlier = transaction.scalar(purged.order_by(Job.id.desc()).limit(1))
        if earlier and not job.generation:
            job.generation = earlier.generation + (Provenance.from_json(earlier.pins) != pins)
        job.model, job.pins = model, pins.to_json()


def _new_task(number: int, fingerprint: str, slice_: Slice) -> Task:
    return Task(
        state=TaskState.WAITING,
        number=number,
        fingerprint=fingerprint,
        position_mm=slice_.grid.depth_mm,
        frames=len(slice_.frames),
        phases=max(frame.phase_count for frame in slice_.frames) or None,
    )
