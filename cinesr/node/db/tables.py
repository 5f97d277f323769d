"""The tables. Times named `*_at` are seconds since 1970 on the database's clock.

Whoever changes a job or any of its rows locks the job's row first, so there is one lock order.
"""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from cinesr.node.jobs.states import DeliveryState, JobState

REVISION = "0001"  # the newest migration, known without the cost of importing Alembic
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        str: Text,
        dict[str, Any]: JSON,
    }


class Installation(Table):
    """One row."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)  # names this database's folder in the spool
    uptime_s: Mapped[float]  # summed from a monotonic clock; retention runs on it


class Job(Table):
    """One source series of one patient and study."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "created_at", "id"),
        Index(None, "state", "created_at", "id"),
        Index(None, "purged", "state", "finished_uptime_s"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str | None] = mapped_column(unique=True)  # patient, study and series; until purged
    state: Mapped[str] = mapped_column(default=JobState.RECEIVING)
    reason: Mapped[str] = mapped_column(default="")
    sendable: Mapped[bool] = mapped_column(default=False)

    series_instance_uid: Mapped[str] = mapped_column(index=True)
    study_instance_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(index=True, default="")
    accession_number: Mapped[str] = mapped_column(index=True, default="")
    patient_name: Mapped[str] = mapped_column(default="")
    description: Mapped[str] = mapped_column(default="")
    calling_ae: Mapped[str] = mapped_column(default="")
    study_day: Mapped[int] = mapped_column(default=0)  # ordinal; the newest studies go first

    model: Mapped[str] = mapped_column(default="")  # where a worker may find the pinned weights
    pins: Mapped[str] = mapped_column(default="")  # a Provenance, but for its generation
    generation: Mapped[int] = mapped_column(default=0)

    images: Mapped[int] = mapped_column(default=0)
    slices: Mapped[int] = mapped_column(default=0)
    slices_done: Mapped[int] = mapped_column(default=0)
    quiet: Mapped[bool] = mapped_column(default=False)  # no more images are expected for now
    cut_off: Mapped[bool] = mapped_column(default=False)  # it went quiet without a clean release
    planned: Mapped[bool] = mapped_column(default=False, index=True)  # quiet, and tasks up to date

    hold: Mapped[str] = mapped_column(default="")  # see states.Facts
    stop: Mapped[str] = mapped_column(default="")
    skip: Mapped[str] = mapped_column(default="")
    refusal: Mapped[str] = mapped_column(default="")
    shortfall: Mapped[str] = mapped_column(default="")
    promise: Mapped[str] = mapped_column(default="")
    waived: Mapped[bool] = mapped_column(default=False)  # a person says that no more slices come
    outdated: Mapped[bool] = mapped_column(default=False)  # lifting the hold needs a new series
    withdrawn: Mapped[bool] = mapped_column(default=False)
    purged: Mapped[bool] = mapped_column(default=False)

    created_at: Mapped[float]
    updated_at: Mapped[float]
    opened_at: Mapped[float]  # when the latest run of work began
    last_image_at: Mapped[float]
    finished_uptime_s: Mapped[float | None]

    tasks: Mapped[list["Task"]] = relationship(cascade="all, delete-orphan", order_by="Task.number")
    deliveries: Mapped[list["Delivery"]] = relationship(order_by="Delivery.destination")


class Instance(Table):
    """One received copy of a source instance. Copy 0 is in use; a higher one came later."""

    __tablename__ = "instances"
    __table_args__ = (
        Index(None, "job_id", "sop_instance_uid", "copy", unique=True),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    sop_instance_uid: Mapped[str]
    copy: Mapped[int]  # below 0 once replaced
    file: Mapped[str | None]  # None where it was skipped
    header: Mapped[str]


class Task(Table):
    """One slice. Its frames never change: other frames make another task."""

    __tablename__ = "tasks"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    state: Mapped[str] = mapped_column(index=True)
    reason: Mapped[str] = mapped_column(default="")
    number: Mapped[int]  # from 1, along the stack
    position_mm: Mapped[float]
    phases: Mapped[int | None]  # as the headers promise
    frames: Mapped[int]
    fingerprint: Mapped[str]  # of its frames and the files that hold them
    slice: Mapped[str] = mapped_column(deferred=True, default="")  # a Slice, once queued
    files: Mapped[dict[str, Any]] = mapped_column(deferred=True, default=dict)  # by instance UID

    queued_at: Mapped[float | None]
    tries: Mapped[int] = mapped_column(default=0)
    token: Mapped[int] = mapped_column(default=0)  # fences off every earlier lease
    worker: Mapped[str] = mapped_column(default="")
    leased_at: Mapped[float] = mapped_column(default=0)
    lease_ends_at: Mapped[float] = mapped_column(default=0)

    result: Mapped[str | None]  # a file in the spool
    offered: Mapped[bool] = mapped_column(default=False)  # a destination may have it


class Delivery(Table):
    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "destination", "state"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    destination: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING)
    reason: Mapped[str] = mapped_column(default="")
    round: Mapped[int] = mapped_column(default=0)  # rises whenever there is more to send
    tries: Mapped[int] = mapped_column(default=0)
    deferred_at: Mapped[float] = mapped_column(default=0)
    due_at: Mapped[float] = mapped_column(default=0)
    commitment_uid: Mapped[str | None] = mapped_column(index=True)
    commitment_refusals: Mapped[int] = mapped_column(default=0)


class Receipt(Table):
    """A derived instance offered to a destination. Written before it is sent, and never purged."""

    __tablename__ = "receipts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    destination: Mapped[str] = mapped_column(primary_key=True)
    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True, index=True)
    sop_class_uid: Mapped[str]
    series_instance_uid: Mapped[str]
    digest: Mapped[str]
    generation: Mapped[int]
    task_id: Mapped[int]
    owed: Mapped[bool]
    stored_at: Mapped[float | None]


class Event(Table):
    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    at: Mapped[float]
    state: Mapped[str]
    reason: Mapped[str]


class Worker(Table):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str]
    device_memory_bytes: Mapped[int | None]
    device_memory_total_bytes: Mapped[int | None]
    model: Mapped[str]
    model_sha256: Mapped[str]
    version: Mapped[str]
    seen_at: Mapped[float]


class Contact(Table):
    """How the latest exchange with a destination went."""

    __tablename__ = "contacts"

    destination: Mapped[str] = mapped_column(primary_key=True)
    fault: Mapped[str]
    at: Mapped[float]


class Counter(Table):
    """Totals that only rise, whatever is purged."""

    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]
