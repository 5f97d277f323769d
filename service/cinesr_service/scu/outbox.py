"""Derived instances, encoded once for all destinations and ahead of time.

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

from cinesr.dicom.derived import derive_slice
from cinesr.dicom.errors import InputError
from cinesr.dicom.jpeg_ls import compressed_parts
from cinesr.errors import CinesrError
from cinesr.node import Node
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery.queue import Identity, Superseded
from cinesr.node.errors import UnavailableError
from cinesr.node.spool import open_private, private_folder
from cinesr_service.periodic import IDLE_S, PeriodicThread
from cinesr_service.scp.quiet_period import Silence

BUDGET_BYTES = 256 << 20
KEEP_S = 30
LULL_S = 0.1


@dataclass(frozen=True)
class Image:
    identity: Identity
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
    def __init__(self, node: Node, silence: Silence) -> None:
        self._node, self._silence = node, silence
        self._folder = node.settings.data_dir / "outbox"
        self.empty()
        private_folder(self._folder)
        destinations = node.settings.all_destinations
        self._compresses = any(each.compression != "none" for each in destinations)
        self._lock = threading.Lock()
        self._entries: dict[tuple[int, int, bool], _Entry] = {}
        self._tried: set[tuple[int, int]] = set()
        self.thread = PeriodicThread("outbox", self._encode_ahead)

    def empty(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def images(self, task_id: int, generation: int, *, classic: bool) -> Iterator[list[Image]]:
        with self._lock:
            entry = self._entries.setdefault((task_id, generation, classic), _Entry())
            entry.users += 1
        try:
            with entry.encoding:
                if not entry.images:
                    self._encode(entry, task_id, generation, classic)
            yield entry.images
        finally:
            with self._lock:
                entry.users, entry.used_s = entry.users - 1, monotonic()
            self._evict()

    def _encode(self, entry: _Entry, task_id: int, generation: int, classic: bool) -> None:
        work, spool = deliveries.finished_slice(self._node, task_id), self._node.spool
        if work.provenance.generation != generation:
            raise Superseded
        images, paths = [], []
        made = derive_slice(
            work.slice, work.stored(spool), work.sources(spool), work.provenance, classic
        )
        try:
            for instance in made:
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
                images.append(Image(Identity(*uids, digest.hexdigest()), paths[-1]))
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

    def _evict(self) -> int:
        """Drop what is stale or over the budget, and return the bytes that remain."""
        with self._lock:
            size, now = sum(entry.size for entry in self._entries.values()), monotonic()
            for key, entry in list(self._entries.items()):
                if not entry.users and (size > BUDGET_BYTES or now - entry.used_s > KEEP_S):
                    size -= self._entries.pop(key).size
                    _remove(entry.paths)
            return size

    def _encode_ahead(self) -> float:
        size = self._evict()
        if monotonic() - self._silence.last_image_s < LULL_S:
            return LULL_S  # the receiver has more need of the interpreter
        early = deliveries.early_slices(self._node)
        self._tried.intersection_update(early)
        key = next((key for key in early if key not in self._tried), None)
        if key is None or size > 0.9 * BUDGET_BYTES:
            return IDLE_S
        self._tried.add(key)
        classic = all(destination.classic for destination in self._node.settings.all_destinations)
        # The sender will meet any fault again, and record it with the job.
        with suppress(Superseded, CinesrError), self.images(*key, classic=classic):
            pass
        return 0


def _with_compressed_copy(image: Image, path: Path) -> Image:
    """An image that cannot be compressed goes as it is."""
    with open(path, "xb", opener=open_private) as file, suppress(InputError):
        file.writelines(compressed_parts(image.path))
        return replace(image, compressed_path=path)
    return image


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
