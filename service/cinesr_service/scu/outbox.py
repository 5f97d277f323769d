"""Derived instances, encoded once for all destinations.

It is only a cache: the same files can always be made again from the spool.
"""

import hashlib
import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic

from cinesr.dicom.errors import InputError
from cinesr.dicom.io.jpeg_ls import compressed_parts
from cinesr.node import Node
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery.queue import DerivedIds
from cinesr.node.errors import UnavailableError
from cinesr.node.spool import open_private, private_folder
from cinesr.node.tasks.slice_files import SliceFiles
from cinesr_service.periodic import IDLE_S, PeriodicThread

BUDGET_BYTES = 256 << 20
KEEP_S = 30


@dataclass(frozen=True)
class Image:
    """One encoded derived instance in the outbox."""

    ids: DerivedIds
    path: Path
    compressed_path: Path | None = None
    """The same in JPEG-LS, if a destination wants that. The identity holds for both."""


@dataclass
class _Entry:
    images: list[Image] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    size: int = 0
    users: int = 0
    used_s: float = 0
    encoding: threading.Lock = field(default_factory=threading.Lock)


class Outbox:
    """A cache of encoded slices on disk, shared by all destinations."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._folder = node.settings.data_dir / "outbox"
        self.empty()
        private_folder(self._folder)
        destinations = node.settings.all_destinations
        self._compresses = any(each.compression != "none" for each in destinations)
        self._lock = threading.Lock()
        self._entries: dict[tuple[int, int, str | None, bool], _Entry] = {}
        self.thread = PeriodicThread("outbox", self._evict)

    def empty(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def images(self, task_id: int, *, classic: bool) -> Iterator[list[Image]]:
        work = deliveries.finished_slice(self._node, task_id)
        key = task_id, work.provenance.generation, work.series_digest, classic
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            entry.users += 1
        try:
            with entry.encoding:
                if not entry.images:
                    self._encode(entry, work, classic)
            yield entry.images
        finally:
            with self._lock:
                entry.users, entry.used_s = entry.users - 1, monotonic()
            self._evict()

    def _encode(self, entry: _Entry, work: SliceFiles, classic: bool) -> None:
        images, paths = [], []
        try:
            for instance, draft_uid in work.derive(self._node.spool, classic=classic):
                paths.append(self._folder / f"{secrets.token_hex(16)}.dcm")
                digest = hashlib.sha256()
                with open(paths[-1], "xb", opener=open_private) as file:
                    for part in instance.parts():
                        digest.update(part)
                        file.write(part)
                uids = (
                    instance.sop_instance_uid,
                    instance.sop_class_uid,
                    instance.series_instance_uid,
                )
                images.append(Image(DerivedIds(*uids, digest.hexdigest(), draft_uid), paths[-1]))
                if self._compresses:
                    paths.append(paths[-1].with_suffix(".jls.dcm"))
                    images[-1] = _with_compressed_copy(images[-1], paths[-1])
            size = sum(path.stat().st_size for path in paths)
        except Exception as error:
            _remove(paths)
            if isinstance(error, OSError):
                raise UnavailableError(f"Cannot write to the outbox: {error.strerror}.") from None
            raise
        entry.images, entry.paths, entry.size = images, paths, size

    def _evict(self) -> float:
        """Drops what is stale or over the budget, and returns the seconds until the next look."""
        with self._lock:
            size, now = sum(entry.size for entry in self._entries.values()), monotonic()
            for key, entry in list(self._entries.items()):
                if not entry.users and (size > BUDGET_BYTES or now - entry.used_s > KEEP_S):
                    size -= self._entries.pop(key).size
                    _remove(entry.paths)
        return IDLE_S


def _with_compressed_copy(image: Image, path: Path) -> Image:
    """The image with a JPEG-LS copy at `path`, or as it is if it cannot be compressed."""
    with open(path, "xb", opener=open_private) as file, suppress(InputError):
        file.writelines(compressed_parts(image.path))
        return replace(image, compressed_path=path)
    return image


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
