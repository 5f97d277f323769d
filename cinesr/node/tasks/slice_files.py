"""A slice's sources and result in the spool."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cinesr.arrays import Signal, Stored
from cinesr.dicom.cine.decoding import DecodedSlice, Sources, decode_slice
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.derived.instances import DerivedInstance, derive_slice, slice_digest
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.geometry import Grid
from cinesr.dicom.io.instance import open_instance
from cinesr.node import Node
from cinesr.node.db.tables import Job, Task
from cinesr.node.errors import JobError
from cinesr.node.jobs.lifecycle import provenance_of
from cinesr.node.jobs.studies import find_job
from cinesr.node.spool import Spool

MAX_DECODED_PIXELS = 2 << 20  # decoded at once: all of a usual slice
Frame = TypeVar("Frame")
_open_multi_frame = lru_cache(1)(open_instance)  # a whole stack's header serves all its slices


@dataclass(frozen=True)
class SliceFiles:
    """One task's source files and result, and all that deriving its images needs."""

    job_id: int
    task_id: int
    provenance: Provenance
    slice: Slice
    files: dict[str, str]
    result: str | None
    digest: str | None
    series_digest: str | None

    def sources(self, spool: Spool) -> Sources:
        if len(self.files) == 1:
            return {uid: _open_multi_frame(spool.path(file)) for uid, file in self.files.items()}
        return {uid: spool.path(file) for uid, file in self.files.items()}

    def decode(self, spool: Spool) -> DecodedSlice:
        return decode_slice(self.slice, self.sources(spool))

    def derive(self, spool: Spool, *, classic: bool) -> Iterator[tuple[DerivedInstance, str]]:
        """The result's instances as they are sent, each with its draft's UID."""
        stored, sources = self.stored(spool), self.sources(spool)
        for draft in derive_slice(self.slice, stored, sources, self.provenance, classic):
            final = draft
            if self.provenance.content_based_uids:
                final = draft.with_final_uids(self.series_digest or "", self.digest or "")
            yield final, draft.sop_instance_uid

    def stored(self, spool: Spool) -> Sequence[Stored]:
        """The result's frames, in the source's stored units."""
        path = spool.path(self.result or "")
        try:
            layout = np.load(path, mmap_mode="r")  # pages read through it would stay resident
        except (OSError, ValueError, EOFError):
            raise JobError("A result is missing from the spool or damaged; reprocess it.") from None

        def read(phase: int) -> Stored:
            frame = layout[phase]
            offset = layout.offset + phase * frame.nbytes
            return np.fromfile(path, frame.dtype, frame.size, offset=offset).reshape(frame.shape)

        return _LazyFrames(len(layout), read)


@dataclass(frozen=True)
class _LazyFrames(Sequence[Frame]):
    """Makes a frame when it is asked for: a slice can be larger than the service may be."""

    length: int
    make: Callable[[int], Frame]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, phase: Any) -> Any:
        return self.make(range(self.length)[phase])


def slice_files_of(job: Job, task: Task) -> SliceFiles:
    slice_ = Slice.from_json(task.slice)
    made = task.result, task.digest, job.series_digest
    return SliceFiles(job.id, task.id, provenance_of(job), slice_, task.files, *made)


class StoredResult(NamedTuple):
    file: str
    digest: str


def store_result(spool: Spool, work: SliceFiles, stored: Stored) -> StoredResult:
    first = replace(work.provenance, generation=0)  # a result can outlast its generation
    digest = slice_digest(derive_slice(work.slice, stored, work.sources(spool), first))
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(stored))
    return StoredResult(spool.store(".npy", header.getvalue(), stored.data), digest)


@dataclass(frozen=True)
class SliceView:
    """A slice to look at. A frame is read when it is asked for."""

    grid: Grid
    source: Sequence[Signal]
    result: Sequence[Signal] | None
    """The SR frames, in the source's units."""
    window: Callable[[], tuple[float, float] | None]
    """Reads the level and width that the first frame states, in those units."""


def view_slice(node: Node, job_id: int, slice_id: int) -> SliceView:
    with node.database.read() as transaction:
        job = find_job(transaction, job_id)
        task = next((task for task in job.tasks if task.id == slice_id), None)
        if task is None or not task.slice:
            raise JobError(f"Job {job_id} has no such complete slice.")
        work = slice_files_of(job, task)
    frames, grid, sources = work.slice.frames, work.slice.grid, work.sources(node.spool)
    length = max(MAX_DECODED_PIXELS // math.prod(grid.shape), 1)

    black = None

    @lru_cache(1)
    def run(number: int) -> DecodedSlice:
        nonlocal black
        part = replace(work.slice, frames=frames[number * length :][:length])
        decoded = decode_slice(part, sources, black)
        black = decoded.black
        return decoded

    def before(phase: int) -> Signal:
        return run(phase // length).loop.pixels[phase % length]  # type: ignore[no-any-return]

    def after(phase: int) -> Signal:
        return run(phase // length).rescales[phase % length].signal(stored[phase])

    def window() -> tuple[float, float] | None:
        tags = open_instance(sources[frames[0].instance_uid]).frame_tags(frames[0].index)
        centre, width = tags.number("WindowCenter"), tags.number("WindowWidth")
        if centre is None or width is None or width <= 0:
            return None
        inverted_from = run(0).black
        return centre if inverted_from is None else -centre - inverted_from, width

    stored = work.stored(node.spool) if work.result else ()
    result = _LazyFrames(len(stored), after) or None
    return SliceView(grid, _LazyFrames(len(frames), before), result, window)
