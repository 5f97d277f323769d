"""Fetches series into a folder, under names that say nothing of a patient."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cinesr.dicom.headers.header import short_hash
from cinesr.node.spool import open_private
from cinesr_service.fetch.download import Downloader
from cinesr_service.fetch.pacs import Pacs, RetrievalError
from cinesr_service.fetch.query import FetchError, ListedSeries

UIDS_PER_REQUEST = 200


class FolderTarget:
    """Retrieves series into a folder.

    Until it is whole, a series is in a hidden folder that `enhance` and `evaluate` skip.
    """

    where = "in the folder"

    def __init__(self, folder: Path, pacs: Pacs, downloader: Downloader) -> None:
        self._folder, self._pacs, self._downloader = folder, pacs, downloader

    def has(self, series: ListedSeries) -> bool:
        whole, _ = self._folders(series)
        return len(_images_in(whole)) >= max(series.images, 1)

    def retrieve(self, series: ListedSeries, on_progress: Callable[[int], None]) -> None:
        whole, partial = self._folders(series)

        def keep(uid: str, image: bytes) -> None:
            with self._writing():
                for folder in (self._folder, partial.parent, partial):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(arriving := partial / "arriving", "wb", opener=open_private) as file:
                    file.write(image)
                    file.flush()
                    os.fsync(file.fileno())
                arriving.rename(partial / _file_name(uid))
            present.add(_file_name(uid))
            on_progress(len(present))

        with self._writing():
            if whole.exists():  # the PACS has gained images since
                partial.mkdir(mode=0o700, exist_ok=True)
                for file in whole.iterdir():
                    file.replace(partial / file.name)
                whole.rmdir()
        present = _images_in(partial)
        on_progress(len(present))
        if not (present and self._fetch_missing(series, present, keep)):
            self._downloader.download(series, None, keep)
        if len(present) < max(series.images, 1):
            raise RetrievalError("the PACS sent no more")
        with self._writing():
            (partial / "arriving").unlink(missing_ok=True)
            partial.rename(whole)

    def _fetch_missing(
        self, series: ListedSeries, present: set[str], keep: Callable[[str, bytes], None]
    ) -> bool:
        """Asks for the missing images alone, which not every PACS can do."""
        uids = self._pacs.image_uids(series)
        missing = [uid for uid in uids if _file_name(uid) not in present]
        with suppress(RetrievalError):
            for start in range(0, len(missing), UIDS_PER_REQUEST):
                self._downloader.download(series, missing[start : start + UIDS_PER_REQUEST], keep)
        return bool(uids) and present.issuperset(map(_file_name, uids))

    def _folders(self, series: ListedSeries) -> tuple[Path, Path]:
        study = self._folder / f"study-{short_hash(series.study.uid)[:16]}"
        name = f"series-{series.number or 0}-{short_hash(series.uid)[:16]}"
        return study / name, study / f".{name}.partial"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FetchError(f"Cannot write in {self._folder}: {error.strerror}.") from None


def _images_in(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("[!.]*.dcm")}


def _file_name(uid: str) -> str:
    return f"{short_hash(uid)}.dcm"
