"""Second copies of an instance: tells a repeat from a correction, and takes corrections up."""

import filecmp
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from sqlalchemy import delete, func, select, update

from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.digest import content_digest
from cinesr.dicom.headers.header import Header
from cinesr.dicom.io.instance import open_instance
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Identifiers, InstanceRow, Job
from cinesr.node.jobs.holds import HoldKind
from cinesr.node.jobs.search import search_text
from cinesr.node.spool import Spool


class ReceiveOutcome(StrEnum):
    """What became of a received instance."""

    STORED = "stored"
    SKIPPED = "skipped"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"


OUTCOMES_WITH_FILE = (ReceiveOutcome.STORED, ReceiveOutcome.CONFLICT)  # a row names its file


@dataclass(eq=False)
class Arrival:
    """A received instance on its way into the database."""

    header: Header
    content: bytes | Path
    calling_ae: str
    file: str | None  # None if it is skipped
    hold: HoldKind | None  # what the settings put on its job
    destinations_for: Callable[[Collection[str]], list[str]]  # by calling AE titles
    compared: dict[str, bool] = field(default_factory=dict)  # is an earlier copy's file the same?
    uncompared: tuple[str, ...] = ()


def have_same_content(earlier: Path, later: Path) -> bool:
    """Whether two copies of an instance have the same content.

    If either is lost, unreadable or damaged, both are kept, and a person decides.
    """
    with suppress(Exception):
        same_bytes = filecmp.cmp(earlier, later, shallow=False)
        return same_bytes or content_digest(earlier) == content_digest(later)
    return False


def judge_second_copy(
    transaction: Transaction, job_id: int, arrival: Arrival
) -> tuple[ReceiveOutcome | None, int | None]:
    """Whether an instance that came again is a repeat or a correction, and its copy number if new.

    Both are None until the files of `arrival.uncompared` have been compared.
    """
    same_uid = (
        InstanceRow.job_id == job_id,
        InstanceRow.sop_instance_uid == arrival.header.sop_instance_uid,
    )
    query = select(InstanceRow.copy, InstanceRow.file).where(*same_uid, InstanceRow.copy >= 0)
    copies = transaction.execute(query.order_by(InstanceRow.copy)).all()
    files = [file for _, file in copies if file]
    if not files:  # it was skipped, so it is judged afresh
        transaction.execute(delete(InstanceRow).where(*same_uid, InstanceRow.copy >= 0))
        return ReceiveOutcome.STORED if arrival.file else ReceiveOutcome.SKIPPED, 0
    if not arrival.file:
        return ReceiveOutcome.DUPLICATE, None
    newest = files[-1]  # a return to an older copy is a correction too
    arrival.uncompared = () if newest in arrival.compared else (newest,)
    if arrival.uncompared:
        return None, None
    if arrival.compared[newest]:
        return ReceiveOutcome.DUPLICATE, None
    return ReceiveOutcome.CONFLICT, copies[-1].copy + 1


def use_newest_copies(transaction: Transaction, spool: Spool, job: Job) -> None:
    """Puts each instance's newest copy in use. Those replaced stay in the spool until retention."""
    of_job = InstanceRow.job_id == job.id
    newest = select(InstanceRow.sop_instance_uid, func.max(InstanceRow.copy))
    newest = newest.where(of_job, InstanceRow.copy > 0).group_by(InstanceRow.sop_instance_uid)
    file = None
    for uid, copy in transaction.execute(newest).all():
        copies = update(InstanceRow).where(of_job, InstanceRow.sop_instance_uid == uid)
        transaction.execute(
            copies.where(InstanceRow.copy.between(0, copy - 1)).values(copy=-InstanceRow.id)
        )
        file = transaction.scalar(
            copies.filter_by(copy=copy).values(copy=0).returning(InstanceRow.file)
        )
    if file:
        with suppress(OSError, InputError):  # the slice that needs the file says what is wrong
            job.identifiers = read_identifiers(spool.path(file))


def read_identifiers(content: bytes | Path) -> Identifiers:
    tags = open_instance(content).tags

    def text(keyword: str) -> str:
        return "".join(filter(str.isprintable, tags.decoded_text(keyword, tags.encodings())[:200]))

    patient_id, name, accession = map(text, ("PatientID", "PatientName", "AccessionNumber"))
    return Identifiers(
        patient_id=patient_id,
        patient_name=name,
        accession_number=accession,
        searchable=search_text(f"{patient_id} {name} {accession}"),
        study_date=text("StudyDate"),
        scanner=f"{text('Manufacturer')} {text('ManufacturerModelName')}".strip(),
    )
