"""Received images and results on disk, under random names that say nothing about them."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cinesr.node.errors import UnavailableError

PARTIAL_SUFFIX = ".part"  # ends the name of a large instance while it arrives


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UnavailableError(f"Cannot make the folder {path}: {error.strerror}.") from None
    return path


def open_private(path: str | Path, flags: int) -> int:
    """An `opener` for `open` that makes files readable by their owner only."""
    return os.open(path, flags, 0o600)


class Spool:
    """The folder of a node's received images and results."""

    def __init__(self, folder: Path, min_free_mb: int) -> None:
        self.folder = folder
        self._min_free_mb = min_free_mb

    def path(self, name: str) -> Path:
        return self.folder / name

    def disk(self) -> tuple[int, int]:
        """Free and total bytes."""
        try:
            usage = shutil.disk_usage(self.folder)
        except OSError as error:
            raise UnavailableError(f"Cannot reach the spool: {error.strerror}.") from None
        return usage.free, usage.total

    def check_free_space(self, size: int = 0, share: float = 1) -> None:
        """Raises unless `size` bytes leave `share` of the reserve for results and the database."""
        if self.disk()[0] - size < self._min_free_mb * 2**20 * share:
            raise UnavailableError(
                f"The spool's disk has less than {self._min_free_mb} MB free (min_free_mb)."
            )

    def store(self, suffix: str, *parts: bytes | memoryview) -> str:
        """Writes a new file, and returns its name once it would survive a power cut.

        It needs no rename: nothing refers to the name until the caller commits it.
        """
        name = self.write(suffix, *parts)
        with self._removing_on_error(name):
            self.sync()
        return name

    def write(self, suffix: str, *parts: bytes | memoryview) -> str:
        """As `store`, but the name is durable only after a `sync`, which many files can share."""
        name = secrets.token_hex(16) + suffix
        with self._removing_on_error(name):
            self.append(name, *parts)
        return name

    def append(self, name: str, *parts: bytes | memoryview) -> None:
        with _writing(), open(self.path(name), "ab", opener=open_private) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())

    def rename(self, name: str, new_name: str) -> None:
        with _writing(), suppress(FileNotFoundError):
            self.path(name).rename(self.path(new_name))

    def sync(self) -> None:
        with _writing():
            sync_folder(self.folder)

    def remove(self, names: Iterable[str | None]) -> None:
        for name in filter(None, names):
            try:
                self.path(name).unlink()
            except OSError:
                continue  # gone already, or left for the sweep of files that no row names

    @contextmanager
    def _removing_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except UnavailableError:
            self.remove([name])
            raise


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"Cannot write to the spool: {error.strerror}.") from None


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
