"""Fixes the weights and settings that a job's derived series is made with."""

from importlib.metadata import version

from sqlalchemy import select

from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.scanners import ScanParameters
from cinesr.errors import ModelError
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.strength import applied_denoise
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Job
from cinesr.node.jobs.lifecycle import may_have_been_sent
from cinesr.node.jobs.states import TaskState
from cinesr.node.settings import Settings


class ProvenanceAssigner:
    """Gives each job the provenance of the model that the settings name for it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._current = {model: _provenance(model, settings) for model in settings.all_models}

    def assign(self, transaction: Transaction, job: Job, scan: ScanParameters) -> None:
        """Sets a job's model and provenance.

        A series that comes again after retention joins the derived one, if it can.
        """
        model = self._settings.model_for(scan, job.calling_aes)
        provenance = self._current[model]
        uids = {name: getattr(job, name) for name in ("series_instance_uid", "study_instance_uid")}
        purged = select(Job).filter_by(**uids).where(Job.provenance != "", Job.purged)
        earlier = transaction.scalar(purged.order_by(Job.id.desc()).limit(1))
        job.model, job.provenance, job.series_digest = model, provenance.to_json(), None
        if earlier and not job.generation:
            same = Provenance.from_json(earlier.provenance) == provenance
            job.generation = earlier.generation + (not same)
            job.series_digest = earlier.series_digest if same else None

    def is_outdated(self, transaction: Transaction, job: Job, *, more_to_do: bool) -> bool:
        """Whether the job should start again with a current provenance, as none of it was sent."""
        if not job.provenance:
            return False
        assigned = Provenance.from_json(job.provenance)
        more_to_do = more_to_do or any(task.state != TaskState.DONE for task in job.tasks)
        unusable = not assigned.content_based_uids or (
            more_to_do and not self._weights_exist(job.model, assigned)
        )
        return unusable and not may_have_been_sent(transaction, job)

    def _weights_exist(self, model: str, assigned: Provenance) -> bool:
        if assigned.weights_sha256 in {one.weights_sha256 for one in self._current.values()}:
            return True
        try:
            return find_checkpoint(model).sha256 == assigned.weights_sha256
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
