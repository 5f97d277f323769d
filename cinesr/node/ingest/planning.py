"""Turns the images that a study has into its stacks, holds, tasks and deliveries."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Protocol

from sqlalchemy import select, update

from cinesr.dicom.cine.missing_phases import missing_phases
from cinesr.dicom.cine.series import TWO_IDENTITIES_REASON, SeriesPlan
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.cine.stacks import ReceivedSeries, StackVerdict, StudyVerdict, judge_study
from cinesr.dicom.headers.header import short_hash
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import InstanceRow, Job, Stack, Study, Task
from cinesr.node.delivery.queue import fail_unknown_destinations
from cinesr.node.ingest.associations import record_restart_as_break
from cinesr.node.ingest.headers import (
    Files,
    JobContents,
    clear_header_caches,
    read_contents,
    read_refusals,
)
from cinesr.node.ingest.job_provenance import ProvenanceAssigner
from cinesr.node.jobs import holds, routing, stacks
from cinesr.node.jobs.holds import HoldCause, HoldKind
from cinesr.node.jobs.lifecycle import drop_tasks, may_have_been_sent, update_state
from cinesr.node.jobs.restores import renew_restore_marker
from cinesr.node.jobs.states import FINISHED, UNFINISHED, HoldEffect, TaskState
from cinesr.node.jobs.studies import lock_job, lock_study
from cinesr.node.monitoring.counters import observe

_DROPPED = "some of its images were dropped while the series was skipped; send the series again."


class SenderActivity(Protocol):
    """What the receiver knows of each series' senders, by series key."""

    def is_quiet(self, key: str) -> bool: ...


class Planner:
    """Brings each study's stacks, holds, tasks and deliveries up to date with its images."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._provenance = ProvenanceAssigner(node.settings)

    def unplanned(self) -> dict[int, list[str]]:
        """Each study that is receiving or has changed, with the keys of the series that have."""
        jobs = select(Job.study_id, Job.key).where(~Job.planned).order_by(Job.id)
        with self._node.database.read() as transaction:
            connection = transaction.connection()
            unjudged = connection.scalars(select(Stack.study_id).where(~Stack.judged))
            studies: dict[int, list[str]] = {study_id: [] for study_id in unjudged}
            for study_id, key in connection.execute(jobs):
                studies.setdefault(study_id, []).append(key or "")
        if not studies:
            clear_header_caches()
        return studies

    def plan(self, study_id: int, senders: SenderActivity) -> bool:
        """Plans one study, and returns whether there is now something to compute or to send.

        `senders` is asked under the study's lock, so that no image slips in behind its answer.
        """
        with self._node.database.write() as transaction:
            study = lock_study(transaction, study_id)
            jobs = [job for job in study.jobs if not job.purged and (job.stack or not job.planned)]
            contents = {job: read_contents(self._node, transaction, job) for job in jobs}
            changed = [job for job in jobs if not job.planned]
            for job in changed:
                _record_arrivals(transaction, job, contents[job], senders)

            verdict = _judge(transaction, study, contents)
            _assign_stacks(transaction, study, verdict)
            ended: dict[Stack | Job, Job] = {}
            for job, plan in verdict.plans.items():
                skip_was_reversed = plan.slices and holds.has_hold(job, HoldKind.NOT_CHOSEN_YET)
                if (job in changed or skip_was_reversed) and not holds.has_effect(
                    job, HoldEffect.STOPS
                ):
                    self._update_tasks(transaction, job, plan, contents[job].files)
                    if job.quiet:
                        self._finish_series(transaction, job, plan)
                        ended[job.stack or job] = job
            for job in ended.values():
                routing.route_stack(transaction, self._node.settings, job)
            if blocked := [job for job in jobs if stacks.is_blocked(job)]:
                verdict = _judge(transaction, study, contents, blocked)
            for stack in verdict.stacks:
                _hold_for_defects(transaction, study, stack)
            _update_states(transaction, study, jobs)
            queued = (task.state == TaskState.QUEUED for job in jobs for task in job.tasks)
            return any(job.sendable for job in jobs) or any(queued)

    def hold_after_fault(self, study_id: int) -> None:
        """Holds the jobs of a study that cannot be planned, so that it does not hold up others."""
        with self._node.database.write() as transaction:
            study = lock_study(transaction, study_id)
            jobs = [job for job in study.jobs if not job.purged]
            for job in jobs:
                unjudged = job.stack and not job.stack.judged and job.state not in FINISHED
                if unjudged or not job.planned:
                    job.quiet = job.planned = True
                    holds.update_automatic_holds(transaction, study, job, [])
                    holds.place_hold(transaction, job, HoldKind.FAULT)
            _update_states(transaction, study, jobs)

    def resume(self) -> None:
        """Fits unfinished jobs to the destinations and weights of this start."""
        record_restart_as_break(self._node)
        if self._node.settings.shadow:
            routing.hold_stopped_jobs(self._node)
        with self._node.database.read() as transaction:
            unfinished = select(Job.id).where(Job.state.in_(UNFINISHED))
            job_ids = transaction.scalars(unfinished).all()
        for job_id in job_ids:
            with self._node.database.write() as transaction:
                job = lock_job(transaction, job_id)
                routing.hold_if_shadow_began(transaction, self._node.settings, job)
                routing.route_stack(transaction, self._node.settings, job)
                if self._provenance.is_outdated(transaction, job, more_to_do=False):
                    job.planned = False
                update_state(transaction, job)
        fail_unknown_destinations(self._node)

    def _update_tasks(
        self, transaction: Transaction, job: Job, plan: SeriesPlan, files: Files
    ) -> None:
        wanted = {
            short_hash(slice_.fingerprint, [files[uid] for uid in slice_.instance_uids]): slice_
            for slice_ in sorted(plan.slices, key=plan.number_of)
        }
        stale = [task for task in job.tasks if task.fingerprint not in wanted]
        if any(task.offered for task in stale):
            holds.place_hold(transaction, job, HoldKind.LATE_IMAGE)
        if any(task.result for task in stale) and not may_have_been_sent(transaction, job):
            job.series_digest = None
        drop_tasks(transaction, self._node.spool, job, stale)
        if self._provenance.is_outdated(transaction, job, more_to_do=len(wanted) > len(job.tasks)):
            drop_tasks(transaction, self._node.spool, job, job.tasks)
            job.provenance = ""
        if wanted and not job.provenance:
            self._provenance.assign(transaction, job, plan.header.scan)
            job.chosen = True
            if not job.restore_marker:
                renew_restore_marker(transaction, self._node.spool, job)

        tasks = {task.fingerprint: task for task in job.tasks}
        for number, (fingerprint, slice_) in enumerate(wanted.items(), 1):
            if (task := tasks.get(fingerprint)) is None:
                job.tasks.append(task := _new_task(number, fingerprint, slice_))
                routing.route_new_slice(transaction, self._node.settings, job)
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

    def _finish_series(self, transaction: Transaction, job: Job, plan: SeriesPlan) -> None:
        """Judges the series as a whole, now that its sender is quiet."""
        holds.update_automatic_holds(transaction, job.study, job, list(_hold_causes(plan)))
        if plan.skip_reason and not holds.needs_new_series(job):
            job.provenance, job.chosen = "", False
            if not plan.provisional:
                kept = InstanceRow.job_id == job.id, InstanceRow.file.is_not(None)
                dropped = transaction.scalars(select(InstanceRow.file).where(*kept)).all()
                transaction.execute(update(InstanceRow).where(*kept).values(file=None))
                transaction.after_commit.append(partial(self._node.spool.remove, dropped))


def _record_arrivals(
    transaction: Transaction, job: Job, contents: JobContents, senders: SenderActivity
) -> None:
    if len(contents.files) != job.images:
        job.images, job.last_image_at = len(contents.files), transaction.now
    if not job.quiet and senders.is_quiet(job.key or ""):
        job.quiet = True
        if contents.plan.slices:
            observe(transaction, "receive", job.last_image_at - job.opened_at)
    job.planned = job.quiet


def _judge(
    transaction: Transaction,
    study: Study,
    contents: Mapping[Job, JobContents],
    blocked: Collection[Job] = (),
) -> StudyVerdict[Job]:
    series = {
        job: ReceivedSeries(its.plan, job.broke_off, job.released, job in blocked)
        for job, its in contents.items()
    }
    return judge_study(series, read_refusals(transaction, study))


def _assign_stacks(transaction: Transaction, study: Study, verdict: StudyVerdict[Job]) -> None:
    """Puts each job in the row of its stack.

    A row stays with its oldest job, and with the row what people decided of it.
    """
    placed: dict[Job, Stack] = {}
    for found in verdict.stacks:
        earlier = [job.stack for job in found.keys if job.stack]
        stack = next((row for row in earlier if row not in placed.values()), None)
        if stack is None:
            study.stacks.append(stack := Stack(matrices=earlier[0].matrices if earlier else {}))
        stack.view, stack.depths_mm = found.view, list(found.depths_mm)
        placed |= dict.fromkeys(found.keys, stack)
    for job in verdict.plans:
        job.stack = placed.get(job)
    for stack in [stack for stack in study.stacks if not stack.jobs]:
        study.holds = [hold for hold in study.holds if hold.stack_id != stack.id]
        transaction.flush()
        study.stacks.remove(stack)
    transaction.flush()


def _hold_for_defects(transaction: Transaction, study: Study, found: StackVerdict[Job]) -> None:
    """Holds a stack for each defect that it has, once its senders are quiet.

    While any of it is arriving nothing of it is sent, and what it lacks may be on its way.
    """
    if all(job.quiet for job in found.keys) and (stack := found.keys[0].stack):
        causes = [HoldCause(*defect) for defect in found.defects]
        holds.update_automatic_holds(transaction, study, stack, causes)


def _update_states(transaction: Transaction, study: Study, jobs: Collection[Job]) -> None:
    for stack in study.stacks:
        stack.judged, stack.blocked = True, stacks.blocked_ids(stack)
    for job in {job.stack or job: job for job in jobs}.values():
        update_state(transaction, job)


def _hold_causes(plan: SeriesPlan) -> Iterator[HoldCause]:
    if plan.skip_reason:
        kind = HoldKind.NOT_CHOSEN_YET if plan.provisional else HoldKind.NOT_CHOSEN
        yield HoldCause(kind, plan.skip_reason)
    if plan.refusal:
        yield HoldCause(HoldKind.PAST_LIMIT, plan.refusal)
    if plan.hold_reason:
        yield HoldCause(HoldKind.INCOMPLETE, plan.hold_reason)
    if plan.slices and len(plan.identities) > 1:
        yield HoldCause(HoldKind.TWO_IDENTITIES, TWO_IDENTITIES_REASON)


def _new_task(number: int, fingerprint: str, slice_: Slice) -> Task:
    return Task(
        state=TaskState.WAITING,
        number=number,
        fingerprint=fingerprint,
        position_mm=slice_.grid.depth_mm,
        frames=len(slice_.frames),
        missing=missing_phases(slice_.frames),
        phases=max(frame.phase_count for frame in slice_.frames) or None,
    )
