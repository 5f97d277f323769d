"""What a worker does with a slice."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import torch

from cinesr.errors import CinesrError, FidelityError, ModelError
from cinesr.models.devices import raising_out_of_memory
from cinesr.models.inference import Model, load_model
from cinesr.node import Node
from cinesr.node.errors import UnavailableError
from cinesr.node.jobs.states import TaskState
from cinesr.node.logs import describe
from cinesr.node.tasks import leases
from cinesr.node.tasks.leases import Lease
from cinesr.node.tasks.slice_files import StoredResult, store_result
from cinesr.offline.stack_matrix import nominal_matrix, with_nominal_matrix
from cinesr.pipeline import enhance_stored

log = logging.getLogger("cinesr.worker")


class LeaseLost(Exception):
    """The slice has passed to another worker, or is wanted no more."""


class Models:
    """The worker's own model and any other that a job is pinned to, each loaded once."""

    def __init__(self, name_or_file: str, device: str) -> None:
        self.own = load_model(name_or_file, device)
        self._by_sha256 = {self.own.checkpoint.sha256: self.own}

    def pinned(self, lease: Lease) -> Model:
        wanted = lease.work.provenance.weights_sha256
        if wanted not in self._by_sha256:
            with suppress(ModelError):
                model = load_model(lease.model, str(self.own.device))
                self._by_sha256.setdefault(model.checkpoint.sha256, model)
        if wanted not in self._by_sha256:
            raise ModelError(
                f"the weights that this job is pinned to ({lease.model}, {wanted[:12]}) are gone; "
                "reprocess it with the current model, or restore them and retry"
            )
        return self._by_sha256[wanted]


def process(node: Node, lease: Lease, models: Models, on_batch: Callable[[int], None]) -> None:
    """Sharpen the slice and commit the result, or record why not."""
    work, started_s = lease.work, time.monotonic()
    try:
        source = work.decode(node.spool)
        nominal = lease.nominal_matrix or leases.set_nominal_matrix_once(
            node, lease, nominal_matrix(source.loop)
        )
        source = with_nominal_matrix(source, nominal)
        with raising_out_of_memory():
            scale, denoise = work.provenance.scale, work.provenance.denoise or 0.0
            stored = enhance_stored(source, models.pinned(lease), scale, on_batch, denoise=denoise)
        result = store_result(node.spool, work, stored)
    except LeaseLost:
        log.info("A slice was taken from this worker.", extra={"job_id": work.job_id})
    except UnavailableError:
        leases.requeue(node, lease)
        raise
    except FidelityError as error:
        leases.fail(node, lease, f"the fidelity check held it back: {error}", TaskState.REJECTED)
    except CinesrError as error:
        leases.fail(node, lease, str(error))
    except (torch.OutOfMemoryError, MemoryError):  # the model has tried smaller batches
        leases.fail(node, lease, "the device ran out of memory", TaskState.QUEUED)
    except Exception as error:
        leases.fail(node, lease, f"a worker met {describe(error)}", TaskState.QUEUED)
        raise
    else:
        _commit(node, lease, result, time.monotonic() - started_s)


def _commit(node: Node, lease: Lease, result: StoredResult, compute_s: float) -> None:
    """Records a result, and waits out a restart of the database to do so."""
    for _ in range(int(node.settings.lease_s)):
        with suppress(UnavailableError):
            return leases.complete(node, lease, result, compute_s)
        time.sleep(1)
    return leases.complete(node, lease, result, compute_s)
