"""Finds studies by what a person types."""

import re
import unicodedata

from sqlalchemy import Select, select, union

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Identifiers, InstanceRow, Job, Receipt, Study

MAX_WORDS = 10
_UID = re.compile(r"\d+(\.\w+){2,}")


def search_text(text: str) -> str:
    """The text without case or accents. SQLite can ignore only the case of ASCII letters."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def matching_studies(transaction: Transaction, text: str) -> Select[int] | list[int]:
    """The IDs of studies with the UID `text`, or with each of its words in their identifiers."""
    if study_ids := _by_uid(transaction, text):
        return study_ids
    words = re.findall(r"[^\s,^]+", search_text(text))[:MAX_WORDS] or [text]
    # Only jobs within retention have identifiers, so this reads few rows however many there are.
    jobs = select(Identifiers.job_id).where(
        *(Identifiers.searchable.contains(word[:200], autoescape=True) for word in words)
    )
    return select(Job.study_id).where(Job.id.in_(jobs))


def _by_uid(transaction: Transaction, uid: str) -> list[int]:
    def studies_of(job_ids: Select[int]) -> Select[int]:
        return select(Job.study_id).where(Job.id.in_(job_ids))

    indexed = union(
        select(Study.id).filter_by(study_instance_uid=uid),
        select(Job.study_id).filter_by(series_instance_uid=uid),
        studies_of(select(Receipt.job_id).filter_by(series_instance_uid=uid)),
        studies_of(select(Receipt.job_id).filter_by(sop_instance_uid=uid)),
    )
    if (found := list(transaction.scalars(indexed))) or not _UID.fullmatch(uid):
        return found
    # A source image is indexed only within its job, which spares the receiver a second index.
    kept = InstanceRow.job_id.in_(select(Identifiers.job_id))
    images = select(InstanceRow.job_id).where(kept, InstanceRow.sop_instance_uid == uid)
    return list(transaction.scalars(studies_of(images)))
