"""The tables. Times named `*_at` are seconds since 1970 on the database's clock.

    study     one patient's examination
      stack   parallel cine slices of one protocol
        job   one source series, and one derived series for each generation
          task   one slice

Whoever changes anything of a study locks the study's row first, so there is one lock order.
"""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from cinesr.node.jobs.states import DeliveryState, JobState

REVISION = "0002"  # the newest migration, known without the cost of importing Alembic
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Base(DeclarativeBase):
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
        list[Any]: JSON,
    }


class Installation(Base):
    """The one row that says whose database this is."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)  # names this database's folder in the spool
    uptime_s: Mapped[float]  # summed from a monotonic clock; retention runs on it


class Study(Base):
    """One patient's examination. The same study under another patient is another row."""

    __tablename__ = "studies"
    __table_args__ = (Index(None, "created_at", "id"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str | None] = mapped_column(unique=True)  # patient and study; until all is purged
    study_instance_uid: Mapped[str] = mapped_column(index=True)
    created_at: Mapped[float]

    jobs: Mapped[list["Job"]] = relationship(back_populates="study", order_by="Job.id")
    stacks: Mapped[list["Stack"]] = relationship(cascade="all, delete-orphan", order_by="Stack.id")
    holds: Mapped[list["Hold"]] = relationship(cascade="all, delete-orphan", order_by="Hold.id")


class Stack(Base):
    """Parallel cine slices of one protocol, as `judge_study` last found them."""

    __tablename__ = "stacks"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    view: Mapped[str | None]
    depths_mm: Mapped[list[Any]] = mapped_column(default=list)  # of its chosen slices
    matrices: Mapped[dict[str, Any]] = mapped_column(default=dict)  # nominal, by `matrix_key`
    judged: Mapped[bool] = mapped_column(default=True, index=True)  # else nothing of it is sent
    blocked: Mapped[list[Any]] = mapped_column(default=list)  # IDs of jobs, as the verdict saw them

    jobs: Mapped[list["Job"]] = relationship(back_populates="stack", order_by="Job.id")


class Job(Base):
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
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    stack_id: Mapped[int | None] = mapped_column(ForeignKey("stacks.id"), index=True)
    state: Mapped[str] = mapped_column(default=JobState.RECEIVING)  # these three: `update_state`
    reason: Mapped[str] = mapped_column(default="")
    sendable: Mapped[bool] = mapped_column(default=False)

    series_instance_uid: Mapped[str] = mapped_column(index=True)
    study_instance_uid: Mapped[str] = mapped_column(index=True)
    series_number: Mapped[int | None]
    description: Mapped[str] = mapped_column(default="")
    calling_ae: Mapped[str] = mapped_column(default="")  # that the site's rules judge it by
    calling_aes: Mapped[list[Any]] = mapped_column(default=list)  # all that those rules took
    study_day: Mapped[int] = mapped_column(default=0)  # ordinal; the newest studies go first

    chosen: Mapped[bool] = mapped_column(default=False)  # so the site's rules no longer skip it
    fetched: Mapped[bool] = mapped_column(default=False)  # a person asked the PACS for it
    model: Mapped[str] = mapped_column(default="")  # where a worker may find the pinned weights
    provenance: Mapped[str] = mapped_column(default="")  # a Provenance, but for its generation
    generation: Mapped[int] = mapped_column(default=0)
    earlier_markers: Mapped[dict[str, Any]] = mapped_column(default=dict)  # by generation
    series_digest: Mapped[str | None]  # in its UIDs; fixed when this generation can first be sent
    restore_marker: Mapped[str | None]  # a spool file, whose loss or copying shows a restore
    restore_marker_ctime_ns: Mapped[int | None]

    images: Mapped[int] = mapped_column(default=0)
    slices: Mapped[int] = mapped_column(default=0)
    slices_done: Mapped[int] = mapped_column(default=0)
    quiet: Mapped[bool] = mapped_column(default=False)  # no more images are expected for now
    planned: Mapped[bool] = mapped_column(default=False, index=True)  # quiet, and tasks up to date
    purged: Mapped[bool] = mapped_column(default=False)
    # How its associations ended, as `ReceivedSeries` has it. The time is the newest instance's ID.
    broke_off: Mapped[int] = mapped_column(default=0)
    released: Mapped[int] = mapped_column(default=0)

    created_at: Mapped[float]
    updated_at: Mapped[float]
    opened_at: Mapped[float]  # when the latest run of work began
    last_image_at: Mapped[float]
    finished_uptime_s: Mapped[float | None]

    study: Mapped[Study] = relationship(back_populates="jobs")
    stack: Mapped[Stack | None] = relationship(back_populates="jobs")
    identifiers: Mapped["Identifiers | None"] = relationship(cascade="all, delete-orphan")
    tasks: Mapped[list["Task"]] = relationship(
        cascade="all, delete-orphan", order_by="Task.number", lazy="selectin"
    )
    deliveries: Mapped[list["Delivery"]] = relationship(
        order_by="Delivery.destination", lazy="selectin"
    )


class Identifiers(Base):
    """What people search a job by. Only this small table has them, and only until retention."""

    __tablename__ = "identifiers"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    patient_name: Mapped[str]
    accession_number: Mapped[str] = mapped_column(index=True)
    searchable: Mapped[str]  # those three, as `search_text` has them
    study_date: Mapped[str] = mapped_column(default="")  # as DICOM has it
    scanner: Mapped[str] = mapped_column(default="")


class Hold(Base):
    """One reason not to send a job, a stack or, if it names neither, a whole study.

    A hold that a person lifted stays as a record of it. One that images lifted is deleted.
    """

    __tablename__ = "holds"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    stack_id: Mapped[int | None] = mapped_column(ForeignKey("stacks.id"))
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    kind: Mapped[str]  # a HoldKind or a DefectKind
    detail: Mapped[str] = mapped_column(default="")  # for its wording alone
    evidence: Mapped[list[Any]] = mapped_column(default=list)  # a StackDefect's
    other_job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))  # that caused it
    placed_at: Mapped[float]
    lifted_at: Mapped[float | None]


class RefusedImage(Base):
    """A cine image that the receiver refused. Its stack lacks it until it comes again."""

    __tablename__ = "refusals"

    study_instance_uid: Mapped[str] = mapped_column(primary_key=True)
    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True)
    header: Mapped[str]
    uptime_s: Mapped[float]


class FetchRequest(Base):
    """A series that a person has asked the PACS to send."""

    __tablename__ = "fetch_requests"

    series_instance_uid: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[float]


class InstanceRow(Base):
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


class Task(Base):
    """One slice. Its frames never change: other frames make another task."""

    __tablename__ = "tasks"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    state: Mapped[str] = mapped_column(index=True)
    reason: Mapped[str] = mapped_column(default="")
    number: Mapped[int]  # from 1, as a viewer counts the slices of its series
    position_mm: Mapped[float]
    phases: Mapped[int | None]  # as the headers promise
    frames: Mapped[int]
    missing: Mapped[list[Any]] = mapped_column(default=list)  # each MissingPhase that is known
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
    digest: Mapped[str | None]  # of the result's draft instances
    offered: Mapped[bool] = mapped_column(default=False)  # a destination may have it


class Delivery(Base):
    """The sending of one job to one destination."""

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


class Receipt(Base):
    """A derived instance offered to a destination. Written before it is sent, and never purged."""

    __tablename__ = "receipts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    destination: Mapped[str] = mapped_column(primary_key=True)
    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True, index=True)
    sop_class_uid: Mapped[str]
    series_instance_uid: Mapped[str] = mapped_column(index=True)
    draft_uid: Mapped[str | None]  # the same for every result from the same source frames
    digest: Mapped[str]
    generation: Mapped[int]
    task_id: Mapped[int]
    owed: Mapped[bool]  # it is still to be sent, or to be sent again
    stored_at: Mapped[float | None]


class Event(Base):
    """One line of a job's timeline."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    at: Mapped[float]
    state: Mapped[str]
    reason: Mapped[str]


class WorkerRow(Base):
    """A worker, as of its latest heartbeat."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str]
    device_memory_bytes: Mapped[int | None]
    device_memory_total_bytes: Mapped[int | None]
    model: Mapped[str]
    model_sha256: Mapped[str]
    version: Mapped[str]
    seen_at: Mapped[float]


class DestinationStatusRow(Base):
    """How the latest exchange with a destination went."""

    __tablename__ = "contacts"

    destination: Mapped[str] = mapped_column(primary_key=True)
    exchange: Mapped[str]  # a RequestKind
    fault: Mapped[str]
    at: Mapped[float]
    answered_at: Mapped[float | None]  # when one last went well


class Counter(Base):
    """Totals that only rise, whatever is purged."""

    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]
