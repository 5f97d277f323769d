"""A slice's sources and result in the spool."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinesr.dicom.instance import open_instance
from cinesr.dicom.loop import CineLoop
from cinesr.dicom.pixels import Sources, decode_slice
from cinesr.dicom.provenance import Provenance
from cinesr.dicom.slices import Slice
from cinesr.dicom.stored import Stored
from cinesr.node.errors import JobError
from cinesr.node.jobs import find_job, provenance_of
from cinesr.node.spool import Spool
from cinesr.node.store import Node
from cinesr.node.tables import Job, Task

_open_multi_frame = lru_cache(1)(open_instance)  # a whole stack's header serves all its slices


@dataclass(frozen=True)
class SliceFiles:
    job_id: int
    task_id: int
    provenance: Provenance
    slice: Slice
    files: dict[str, str]
    result: str | None

    def sources(self, spool: Spool) -> Sources:
        if len(self.files) == 1:
            return {uid: _open_multi_frame(spool.path(file)) for uid, file in self.files.items()}
        return {uid: spool.path(file) for uid, file in self.files.items()}

    def stored(self, spool: Spool) -> Sequence[Stored]:
        """The result's frames, in the source's stored units."""
        return _FramesOnDisk(spool.path(self.result or ""))


class _FramesOnDisk(Sequence[Stored]):
    """Reads a frame when it is asked for: a result can be larger than the service may be."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._layout = np.load(path, mmap_mode="r")  # pages read through it would stay resident
        except (OSError, ValueError, EOFError):
            raise JobError("A result is missing from the spool or damaged; reprocess it.") from None

    def __len__(self) -> int:
        return len(self._layout)

    def __getitem__(self, place: Any) -> Any:
        frame = self._layout[place]
        offset = self._layout.offset + place * frame.nbytes
        return np.fromfile(self._path, frame.dtype, frame.size, offset=offset).reshape(frame.shape)


def files_of(job: Job, task: Task) -> SliceFiles:
    slice_ = Slice.from_json(task.slice)
    return SliceFiles(job.id, task.id, provenance_of(job), slice_, task.files, task.result)


def store_result(spool: Spool, stored: Stored) -> str:
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(stored))
    return spool.store(".npy", header.getvalue(), stored.data)


def load_slice(
    node: Node, job_id: int, slice_id: int
) -> tuple[CineLoop, NDArray[np.float32] | None]:
    """The source loop and, once there is one, the result in the same units."""
    with node.database.read() as transaction:
        job = find_job(transaction, job_id)
        task = next((task for task in job.tasks if task.id == slice_id), None)
        if task is None or not task.slice:
            raise JobError(f"Job {job_id} has no such complete slice.")
        work = files_of(job, task)
    decoded = decode_slice(work.slice, work.sources(node.spool))
    result = decoded.signal(np.stack(work.stored(node.spool))) if work.result else None
    return decoded.loop, result
