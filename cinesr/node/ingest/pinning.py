"""Pins a job to the weights and settings that its derived series is made with."""

from importlib.metadata import version

from sqlalchemy import select

from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.scanners import Scan
from cinesr.errors import ModelError
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.strength import applied_denoise
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Job
from cinesr.node.jobs.lifecycle import was_offered
from cinesr.node.jobs.states import TaskState
from cinesr.node.settings import Settings


class Pins:
    """The provenance that each of the service's models gives a job."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._current = {model: _provenance(model, settings) for model in settings.all_models}

    def pin(self, transaction: Transaction, job: Job, scan: Scan) -> None:
        """A series that comes again after retention joins the derived one, if it can."""
        model = self._settings.model_for(scan, job.calling_ae)
        provenance = self._current[model]
        uids = {name: getattr(job, name) for name in ("series_instance_uid", "study_instance_uid")}
        purged = select(Job).filter_by(**uids).where(Job.provenance != "", Job.purged)
        earlier = transaction.scalar(purged.order_by(Job.id.desc()).limit(1))
        job.model, job.provenance, job.seal = model, provenance.to_json(), None
        if earlier and not job.generation:
            same = Provenance.from_json(earlier.provenance) == provenance
            job.generation = earlier.generation + (not same)
            job.seal = earlier.seal if same else None

    def are_outdated(self, transaction: Transaction, job: Job, *, more_to_do: bool) -> bool:
        """Whether the job should start again with the current ones, as nothing of it was sent."""
        if not job.provenance:
            return False
        pinned = Provenance.from_json(job.provenance)
        more_to_do = more_to_do or any(task.state != TaskState.DONE for task in job.tasks)
        unusable = not pinned.sealed or (more_to_do and not self._has(job.model, pinned))
        return unusable and not was_offered(transaction, job)

    def _has(self, model: str, pinned: Provenance) -> bool:
        if pinned.weights_sha256 in {one.weights_sha256 for one in self._current.values()}:
            return True
        try:
            return find_checkpoint(model).sha256 == pinned.weights_sha256
        except ModelError:
            return False


def _provenance(model: str, settings: Settings) -> Provenance:
    checkpoint = find_checkpoint(model)
    return Provenance(
        version("cinesr"),
        checkpoint.sha256,
        settings.scale,
        settings.marker,
        keep_private_tags=settings.keep_private_tags,
        denoise=applied_denoise(checkpoint.card.architecture, settings.denoise),
    )
