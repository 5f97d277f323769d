"""Studies, stacks and typed holds take the place of the jobs' prose and flags."""

import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
FINISHED = ("delivered", "skipped")
IDENTIFIERS = ("patient_id", "patient_name", "accession_number")
PROSE = ("hold", "stop", "skip", "refusal", "shortfall", "promise")
FLAGS = ("cut_off", "waived", "outdated", "withdrawn")
HOLDS_BY_WORDING = {
    r"Its images came \w+ under another patient or study, as job (\d+)": "other_patient",
    r"Its study was withdrawn with job (\d+)": "study_withdrawn",
    r"An image came again with other content": "changed_copy",
    r"An image came late": "late_image",
    r"A slice now differs": "result_differs",
    r"A fault in this program": "fault",
}
NEW_SERIES = {"changed_copy", "late_image", "result_differs"}
RELEASED_UIDS = {"content_based_uids": False}  # in the provenance of every job of 0.1.0
WAIVED = ("gap", "slices_promised", "sibling_held", "broke_off")

Row = sa.Row[Any]


def upgrade() -> None:
    _create_tables()
    for column in (
        sa.Column("study_id", INTEGER),
        sa.Column("stack_id", INTEGER),
        sa.Column("series_digest", sa.Text()),
        sa.Column("chosen", sa.Boolean()),
        sa.Column("fetched", sa.Boolean()),
        sa.Column("broke_off", INTEGER),
        sa.Column("released", INTEGER),
        sa.Column("series_number", INTEGER),
        sa.Column("earlier_markers", sa.JSON(), nullable=False, server_default="{}"),
        sa.Column("calling_aes", sa.JSON(), nullable=False, server_default="[]"),
        sa.Column("restore_marker", sa.Text()),
        sa.Column("restore_marker_ctime_ns", INTEGER),
    ):
        op.add_column("jobs", column)
    op.add_column("tasks", sa.Column("digest", sa.Text()))
    op.add_column("tasks", sa.Column("missing", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("receipts", sa.Column("draft_uid", sa.Text()))
    op.create_index("ix_receipts_series_instance_uid", "receipts", ["series_instance_uid"])
    op.add_column("contacts", sa.Column("exchange", sa.Text(), nullable=False, server_default=""))
    op.add_column("contacts", sa.Column("answered_at", sa.Double()))
    op.execute("DELETE FROM contacts")  # the service calls each destination when it starts

    _Conversion(op.get_bind()).run()

    op.drop_index("ix_jobs_patient_id", "jobs")
    op.drop_index("ix_jobs_accession_number", "jobs")
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        for name in (*IDENTIFIERS, *PROSE, *FLAGS):
            jobs.drop_column(name)
        jobs.alter_column("pins", new_column_name="provenance")
        for name in ("study_id", "chosen", "fetched", "broke_off", "released"):
            jobs.alter_column(name, nullable=False)
        jobs.create_foreign_key("fk_jobs_study_id", "studies", ["study_id"], ["id"])
        jobs.create_foreign_key("fk_jobs_stack_id", "stacks", ["stack_id"], ["id"])
    op.create_index("ix_jobs_study_id", "jobs", ["study_id"])
    op.create_index("ix_jobs_stack_id", "jobs", ["stack_id"])


def _create_tables() -> None:
    def key(table: str, column: str, target: str) -> sa.ForeignKeyConstraint:
        return sa.ForeignKeyConstraint([column], [f"{target}.id"], name=f"fk_{table}_{column}")

    op.create_table(
        "studies",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("study_instance_uid", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_studies"),
        sa.UniqueConstraint("key", name="uq_studies_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_studies_created_at_id", "studies", ["created_at", "id"])
    op.create_index("ix_studies_study_instance_uid", "studies", ["study_instance_uid"])
    op.create_table(
        "stacks",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("study_id", INTEGER, nullable=False),
        sa.Column("view", sa.Text(), nullable=True),
        sa.Column("depths_mm", sa.JSON(), nullable=False),
        sa.Column("matrices", sa.JSON(), nullable=False),
        sa.Column("judged", sa.Boolean(), nullable=False),
        sa.Column("blocked", sa.JSON(), nullable=False),
        key("stacks", "study_id", "studies"),
        sa.PrimaryKeyConstraint("id", name="pk_stacks"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_stacks_judged", "stacks", ["judged"])
    op.create_index("ix_stacks_study_id", "stacks", ["study_id"])
    op.create_table(
        "holds",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("study_id", INTEGER, nullable=False),
        sa.Column("stack_id", INTEGER, nullable=True),
        sa.Column("job_id", INTEGER, nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("evidence", sa.JSON(), nullable=False),
        sa.Column("other_job_id", INTEGER, nullable=True),
        sa.Column("placed_at", sa.Double(), nullable=False),
        sa.Column("lifted_at", sa.Double(), nullable=True),
        key("holds", "study_id", "studies"),
        key("holds", "stack_id", "stacks"),
        key("holds", "job_id", "jobs"),
        key("holds", "other_job_id", "jobs"),
        sa.PrimaryKeyConstraint("id", name="pk_holds"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_holds_job_id", "holds", ["job_id"])
    op.create_index("ix_holds_study_id", "holds", ["study_id"])
    op.create_table(
        "identifiers",
        sa.Column("job_id", INTEGER, nullable=False),
        *(
            sa.Column(name, sa.Text(), nullable=False)
            for name in (*IDENTIFIERS, "searchable", "study_date", "scanner")
        ),
        key("identifiers", "job_id", "jobs"),
        sa.PrimaryKeyConstraint("job_id", name="pk_identifiers"),
    )
    op.create_index("ix_identifiers_accession_number", "identifiers", ["accession_number"])
    op.create_index("ix_identifiers_patient_id", "identifiers", ["patient_id"])
    op.create_table(
        "refusals",
        sa.Column("study_instance_uid", sa.Text(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("header", sa.Text(), nullable=False),
        sa.Column("uptime_s", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("study_instance_uid", "sop_instance_uid", name="pk_refusals"),
    )
    op.create_table(
        "fetch_requests",
        sa.Column("series_instance_uid", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("series_instance_uid", name="pk_fetch_requests"),
    )


def _folded(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


class _Conversion:
    """Fills the new tables. The service judges each unfinished stack when it starts."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        metadata = sa.MetaData()
        names = "jobs", "studies", "stacks", "holds", "identifiers"
        metadata.reflect(connection, only=names)
        self._tables = metadata.tables
        self._rows: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
        self._routed = set(connection.scalars(sa.text("SELECT DISTINCT job_id FROM deliveries")))

    def run(self) -> None:
        jobs = self._tables["jobs"]
        studies: dict[tuple[str | None, str], list[Row]] = defaultdict(list)
        for job in self._connection.execute(sa.select(jobs).order_by(jobs.c.id)).all():
            # Past retention the patient is not known, so such jobs share a study without a key.
            parts = job.patient_id or [job.patient_name], job.study_instance_uid
            key = None if job.purged else sha256(ascii(parts).encode()).hexdigest()[:32]
            studies[key, job.study_instance_uid or f"{key or job.id}"].append(job)
        for (key, _), its_jobs in studies.items():
            self._add_study(key, its_jobs)
        for name in ("holds", "identifiers"):
            if self._rows[name]:
                self._connection.execute(self._tables[name].insert(), self._rows[name])
        if self._rows["jobs"]:
            change = jobs.update().where(jobs.c.id == sa.bindparam("job_id"))
            self._connection.execute(change, self._rows["jobs"])
        op.execute("UPDATE deliveries SET state = 'pending', due_at = 0 WHERE state = 'held'")

    def _add_study(self, key: str | None, jobs: list[Row]) -> None:
        uid, created_at = jobs[0].study_instance_uid, jobs[0].created_at
        study_id = self._insert("studies", key=key, study_instance_uid=uid, created_at=created_at)
        stack_ids: dict[int, int] = {}
        for stack in self._stacks([job for job in jobs if job.pins and not job.purged]):
            stack_ids |= dict.fromkeys((job.id for job in stack), self._add_stack(study_id, stack))
        for job in jobs:
            newest = "SELECT max(id) FROM instances WHERE job_id = :id AND copy = 0"
            last = 0 if job.purged else self._query(newest, job).scalar() or 0
            first = "SELECT header FROM instances WHERE job_id = :id LIMIT 1"
            header = {} if job.purged else json.loads(self._query(first, job).scalar() or "{}")
            kept = "SELECT 1 FROM instances WHERE job_id = :id AND file IS NOT NULL LIMIT 1"
            has_pixels = not job.purged and self._query(kept, job).first()
            # What was delivered is not held in hindsight for how its sender ended.
            ended_well = job.quiet and (not job.cut_off or job.state in FINISHED)
            self._rows["jobs"].append(
                {
                    "job_id": job.id,
                    "study_id": study_id,
                    "stack_id": stack_ids.get(job.id),
                    "chosen": bool(job.pins),
                    "fetched": False,
                    "calling_aes": [job.calling_ae] if has_pixels else [],
                    "series_number": header.get("series_number"),
                    "pins": job.pins and json.dumps(json.loads(job.pins) | RELEASED_UIDS),
                    "broke_off": last if job.quiet and not ended_well else 0,
                    "released": last if ended_well else 0,
                }
            )
            if not job.purged:
                identifiers = {name: getattr(job, name) for name in IDENTIFIERS}
                shown = {"study_date": header.get("study_date", ""), "scanner": ""}
                shown["searchable"] = _folded(" ".join(identifiers.values()))
                self._rows["identifiers"].append({"job_id": job.id} | identifiers | shown)
            for kind, detail, other in self._holds(job):
                self._add_hold(
                    study_id, job, kind, job_id=job.id, detail=detail, other_job_id=other
                )

    def _stacks(self, jobs: list[Row]) -> list[list[Row]]:
        stacks: list[tuple[tuple[str, str], list[float], list[Row]]] = []
        for job in jobs:
            query = "SELECT header FROM instances WHERE job_id = :id AND file IS NOT NULL LIMIT 1"
            if not (text := self._query(query, job).scalar()):
                continue
            header = json.loads(text)
            kinship = header["frame_of_reference_uid"], header["protocol"]
            plane = header["frames"][0]["grid"]["orientation"] if header["frames"] else [0] * 6
            for its_kinship, its_plane, members in stacks:
                if kinship == its_kinship and math.dist(plane, its_plane) < 0.02:
                    members.append(job)
                    break
            else:
                stacks.append((kinship, plane, [job]))
        return [members for *_, members in stacks]

    def _add_stack(self, study_id: int, jobs: list[Row]) -> int:
        query = "SELECT position_mm FROM tasks WHERE job_id = :id"
        depths_mm = sorted({depth for job in jobs for depth in self._query(query, job).scalars()})
        unfinished = [job for job in jobs if job.state not in FINISHED]
        values = {"depths_mm": depths_mm, "matrices": {}, "blocked": [], "judged": not unfinished}
        stack_id = self._insert("stacks", study_id=study_id, **values)
        if any(job.waived for job in jobs) and all(job.waived for job in unfinished):
            for kind in WAIVED:
                lifted = {"evidence": ["*"], "lifted_at": jobs[0].updated_at}
                self._add_hold(study_id, jobs[0], kind, stack_id=stack_id, **lifted)
        return stack_id

    def _holds(self, job: Row) -> Iterator[tuple[str, str, int | None]]:
        """Each with its detail and its other job. A stack's are found when it is judged."""
        stop = re.fullmatch(r"(Cancelled|Withdrawn) by (.*)\.", job.stop, re.DOTALL)
        if stop and stop[1] == "Cancelled":
            yield "cancelled", stop[2], None
        if job.withdrawn:
            yield "withdrawn", stop[2] if stop and stop[1] == "Withdrawn" else "a person", None
        if job.purged:
            return
        # A job got its deliveries once it was planned, if the node had a destination for it.
        if job.id not in self._routed and ((job.planned and job.pins) or not self._routed):
            yield "backlog", "", None
        decisions = self._decisions(job) if job.hold else {}
        corrected = self._query("SELECT 1 FROM instances WHERE job_id = :id AND copy > 0", job)
        if corrected.first():
            decisions["changed_copy", None] = None
        if job.outdated and not any(kind in NEW_SERIES for kind, _ in decisions):
            decisions["late_image", None] = None
        yield from ((kind, "", other) for kind, other in decisions)
        shortfall = job.shortfall.removesuffix(" It goes on when the images come.")
        found = {"not_chosen": job.skip, "past_limit": job.refusal, "incomplete": shortfall}
        yield from ((kind, detail, None) for kind, detail in found.items() if detail)

    def _decisions(self, job: Row) -> dict[tuple[str, int | None], None]:
        """A job had room for one, so those that a later one replaced are read from its timeline."""
        texts: list[str] = []
        query = "SELECT reason FROM events WHERE job_id = :id ORDER BY id"
        for reason in self._query(query, job).scalars():
            texts = [] if reason.startswith("Release was asked for") else [*texts, reason]
        return {
            (kind, int(match[1]) if match.groups() else None): None
            for text in (*texts, job.hold)
            for pattern, kind in HOLDS_BY_WORDING.items()
            if (match := re.match(pattern, text))
        }

    def _add_hold(self, study_id: int, job: Row, kind: str, **values: Any) -> None:
        row: dict[str, Any] = dict.fromkeys(("stack_id", "job_id", "other_job_id", "lifted_at"))
        row |= {"study_id": study_id, "kind": kind, "placed_at": job.updated_at}
        self._rows["holds"].append(row | {"detail": "", "evidence": []} | values)

    def _insert(self, table: str, **values: Any) -> int:
        insert = self._tables[table].insert().returning(self._tables[table].c.id)
        return int(self._connection.execute(insert, values).scalar_one())

    def _query(self, query: str, job: Row) -> sa.CursorResult[Any]:
        return self._connection.execute(sa.text(query), {"id": job.id})
