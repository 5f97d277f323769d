"""Brings images from the PACS into this process: by C-GET, or by C-MOVE where that fails."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pynetdicom.events import Event

from cinesr.dicom.errors import InputError
from cinesr.dicom.io.instance import open_instance
from cinesr.dicom.io.writer import preamble_and_meta
from cinesr.node.settings import Settings
from cinesr_service.fetch.move_receiver import MoveReceiver
from cinesr_service.fetch.pacs import GET, Pacs, RetrievalError
from cinesr_service.fetch.query import FetchError, ListedSeries
from cinesr_service.network import NOT_AUTHORISED, OUT_OF_RESOURCES, SUCCESS

OnImage = Callable[[str, bytes], None]  # takes a SOP Instance UID and the bytes of a file


class Downloader:
    """Retrieves images from one PACS, and remembers whether its C-GET works."""

    def __init__(self, settings: Settings, pacs: Pacs, *, may_listen: bool) -> None:
        """Sets it up. Without `may_listen` there is no C-MOVE, as the node has the port."""
        self._settings, self._pacs, self._may_listen = settings, pacs, may_listen
        self._receiver: MoveReceiver | None = None
        self._get_works: bool | None = None
        self._wanted: tuple[ListedSeries, OnImage] | None = None
        self._received = 0
        self._fault: FetchError | None = None

    def close(self) -> None:
        if self._receiver:
            self._receiver.close()

    def download(
        self, series: ListedSeries, image_uids: list[str] | None, on_image: OnImage
    ) -> None:
        """Retrieves the whole series, or those images. Raises RetrievalError if the PACS fails."""
        self._wanted, self._received = (series, on_image), 0
        try:
            self._retrieve(series, image_uids)
        finally:
            self._wanted = None
            if self._fault:  # what failed here explains whatever the PACS says
                raise self._fault

    def sample(self, series: ListedSeries) -> bytes | None:
        """One image of a series, if the PACS will give one."""
        images: list[bytes] = []
        can = self._may_listen or self._get_works is not False
        if can and len(uids := self._pacs.image_uids(series)) > 1:
            with suppress(RetrievalError):
                self.download(series, [uids[len(uids) // 2]], lambda _, image: images.append(image))
        return images[0] if images else None

    def _retrieve(self, series: ListedSeries, image_uids: list[str] | None) -> None:
        """Retrieves by C-GET, or else by C-MOVE.

        A PACS may accept C-GET's context and still not allow it, so only an image proves it.
        """
        identifier, get_error = series.identifier(image_uids), None
        if self._get_works is not False:
            try:
                return self._pacs.get(identifier, self._on_store)
            except RetrievalError as error:
                if self._get_works or self._received:
                    raise
                get_error = error
            finally:
                self._get_works = True if self._received else self._get_works
        if not self._may_listen:
            self._get_works = False
            raise get_error or RetrievalError("the PACS offers no C-GET")
        try:
            self._receiver = self._receiver or MoveReceiver(
                self._settings, self._pacs.peer, self._on_store
            )
            self._pacs.move(identifier, lambda _: None)
        except RetrievalError as error:
            causes = get_error, error, self._receiver and self._receiver.last_rejection
            raise RetrievalError("; ".join(map(str, filter(None, causes)))) from None
        except FetchError as error:
            if get_error and self._pacs.offers(GET):  # which may yet work for other series
                raise RetrievalError(f"{get_error}. {str(error).rstrip('.')}") from None
            raise
        finally:
            self._get_works = False if self._received else self._get_works

    def _on_store(self, event: Event) -> int:
        request: Any = event.request
        uid = str(request.AffectedSOPInstanceUID)
        start = preamble_and_meta(request.AffectedSOPClassUID, uid, event.context.transfer_syntax)
        image = start + event.encoded_dataset(include_meta=False)
        if not (wanted := self._wanted) or not _may_belong(image, wanted[0]):
            return NOT_AUTHORISED
        try:
            wanted[1](uid, image)
        except FetchError as error:
            self._fault = error
            return OUT_OF_RESOURCES
        self._received += 1
        return SUCCESS


def _may_belong(image: bytes, series: ListedSeries) -> bool:
    """Whether an image is of the series that was asked for.

    A PACS may route other studies to the same port, or retrieve more than was asked.
    """
    try:
        tags = open_instance(image).tags
    except InputError:
        return False
    uids = tags.text("StudyInstanceUID"), tags.text("SeriesInstanceUID")
    return uids == (series.study.uid, series.uid)
