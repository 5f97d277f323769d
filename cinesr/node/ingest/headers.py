"""Reads the stored headers of a job, and plans its series from them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache

from sqlalchemy import select, update

from cinesr.dicom.cine.selection import Rules
from cinesr.dicom.cine.series import SeriesPlan, plan_series
from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.header import Header
from cinesr.dicom.headers.read_header import read_header
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import InstanceRow, Job, RefusedImage, Study
from cinesr.node.fetch_requests import rules_for_fetched

Files = dict[str, str | None]  # by SOP Instance UID
_ANY_CINE = Rules(also_descriptions=("*",))
# A study is planned many times as it arrives, and few of its series have changed each time.
_parse = lru_cache(4096)(Header.from_json)


@dataclass(frozen=True)
class JobContents:
    """What a job has received."""

    plan: SeriesPlan
    files: Files


def read_contents(node: Node, transaction: Transaction, job: Job) -> JobContents:
    query = select(InstanceRow.id, InstanceRow.header, InstanceRow.file).filter_by(
        job_id=job.id, copy=0
    )
    rows = transaction.connection().execute(query.order_by(InstanceRow.id)).all()
    texts = tuple(_upgraded_header(node, transaction, *row) for row in rows)
    context = job.calling_ae, date.fromtimestamp(job.created_at)
    rules = rules_for_fetched(node.settings.rules) if job.fetched else node.settings.rules
    if job.chosen:  # by a person, or by rules that have since changed
        rules = Rules(views=rules.views, also_descriptions=rules.also_descriptions)
    plan = _plan(texts, rules, *context)
    if job.chosen and plan.skip_reason:
        plan = _plan(texts, _ANY_CINE, *context)
    files = {_parse(text).sop_instance_uid: row.file for text, row in zip(texts, rows, strict=True)}
    return JobContents(plan, files)


def read_refusals(transaction: Transaction, study: Study) -> list[Header]:
    """The study's images that were refused, and have not come since."""
    query = select(RefusedImage.header).filter_by(study_instance_uid=study.study_instance_uid)
    come = select(InstanceRow.id).where(
        InstanceRow.job_id.in_([job.id for job in study.jobs]),
        InstanceRow.sop_instance_uid == RefusedImage.sop_instance_uid,
    )
    query = query.where(~come.exists()).order_by(RefusedImage.sop_instance_uid)
    return list(map(_parse, transaction.scalars(query)))


def clear_header_caches() -> None:
    """Frees the caches, once nothing is arriving."""
    _parse.cache_clear()
    _plan.cache_clear()


@lru_cache(32)
def _plan(texts: tuple[str, ...], rules: Rules, calling_ae: str, today: date) -> SeriesPlan:
    return plan_series(list(map(_parse, texts)), rules, calling_ae, today)


def _upgraded_header(
    node: Node, transaction: Transaction, row_id: int, text: str, file: str | None
) -> str:
    """Adds to a header of release 0.1.0 what that did not read."""
    if file and not (stored := _parse(text)).identity:
        with suppress(OSError, InputError):  # the slice that needs the file says what is wrong
            read = read_header(node.spool.path(file))
            text = replace(
                stored,
                identity=read.identity,
                slice_spacing_mm=read.slice_spacing_mm,
                slice_thickness_mm=read.slice_thickness_mm,
                scanner=read.scanner,
            ).to_json()
            rewrite = update(InstanceRow).filter_by(id=row_id).values(header=text)
            transaction.connection().execute(rewrite)
    return text
