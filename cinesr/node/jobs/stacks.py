"""A job's stack, which spans several jobs where a scanner makes each slice a series."""

from collections.abc import Collection

from sqlalchemy import select

from cinesr.dicom.selection import Rules
from cinesr.dicom.series import SeriesPlan
from cinesr.dicom.stacks import Received, judge_study
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Job
from cinesr.node.ingest.planning import read_plan
from cinesr.node.jobs.lifecycle import find_job, lock_job, sentence
from cinesr.node.jobs.states import JobState


def find_stack(transaction: Transaction, rules: Rules, job: Job) -> tuple[list[Job], str]:
    """The jobs in its stack, itself among them, and what their images lack."""
    study = select(Job).filter_by(study_instance_uid=job.study_instance_uid)
    jobs = [
        other
        for other in transaction.scalars(study)
        if other.patient_id == job.patient_id and not (other.purged or other.skip)
    ]
    plans = {other: read_plan(transaction, rules, other)[0] for other in jobs}
    stacks = judge_study({other: Received(plan) for other, plan in plans.items()}).stacks
    found = next((stack for stack in stacks if job in stack.keys), None)
    stack, problem = (list(found.keys), found.problem) if found else ([job], None)
    # A later series that ended cleanly shows that the sender took up where it had broken off.
    last = max(stack, key=lambda other: (other.last_image_at, other.id))
    if not problem and last.cut_off and not _is_counted(plans.get(last)):
        problem = (
            "the stack may be incomplete: its sender broke off, and no header counts its slices"
        )
    return stack, sentence(problem) if problem else ""


def _is_counted(plan: SeriesPlan | None) -> bool:
    return plan is not None and plan.header.slice_count > 1


def stack_status(node: Node, job_id: int) -> tuple[list[str], bool, str]:
    """The series keys of a job's stack, whether any is still in work, and what else it lacks."""
    with node.database.read() as transaction:
        stack, problem = find_stack(transaction, node.settings.rules, find_job(transaction, job_id))
    busy = any(job.state in (JobState.RECEIVING, JobState.PROCESSING) for job in stack)
    if stopped := [job for job in stack if not job.sendable]:
        problem = problem or f"The stack is incomplete: job {stopped[0].id} is {stopped[0].state}."
    return [job.key or "" for job in stack], busy, problem


def note_release(node: Node, keys: Collection[str]) -> None:
    """A sender of these series has ended cleanly, even if it brought nothing new."""
    with node.database.read() as transaction:
        job_ids = transaction.scalars(select(Job.id).where(Job.key.in_(keys), Job.cut_off)).all()
    for job_id in job_ids:
        with node.database.write() as transaction:
            lock_job(transaction, job_id).cut_off = False
