"""The Query/Retrieve SCU: C-FIND, C-GET and C-MOVE in the study root model (PS3.4 annex C)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt, sop_class
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import (
    QR_FIND_SERVICE_CLASS_STATUS,
    QR_MOVE_SERVICE_CLASS_STATUS,
    STATUS_PENDING,
    code_to_category,
)

from cinesr.dicom.io.instance import MR_CLASSES, TRANSFER_SYNTAXES
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination
from cinesr_service.fetch.query import FetchError, ListedSeries, ListedStudy, Query, is_one_uid
from cinesr_service.scu.association import associate
from cinesr_service.scu.dimse import SYNTAXES

FIND, GET, MOVE = (
    getattr(sop_class, f"StudyRootQueryRetrieveInformationModel{service}")
    for service in ("Find", "Get", "Move")
)
# Filed in a cine's series by scanners. Refusing them would make the retrieval partial.
_COMPANION_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.RawDataStorage,
    "1.3.12.2.1107.5.9.1",  # Siemens, non-image
    "1.3.46.670589.11.0.0.12.2",  # Philips, series data
    "1.3.46.670589.11.0.0.12.4",  # Philips, examination card
)
STORAGE_SYNTAXES = dict.fromkeys(MR_CLASSES, TRANSFER_SYNTAXES) | dict.fromkeys(
    _COMPANION_CLASSES, SYNTAXES
)
MAX_TRUSTED_MATCHES = 50  # a PACS may cut a longer answer short, and not say so
RETRIEVAL_TIMEOUT_FACTOR = 5  # times timeout_s: old studies come from slow storage
_MOVE_DESTINATION_UNKNOWN = 0xA801


class RetrievalError(FetchError):
    """One retrieval went wrong, and others may not. Its message is a clause."""


class _RefusedQueryError(FetchError):
    pass


class Pacs:
    """An archive that is asked over one association, which is opened again if it breaks."""

    def __init__(self, settings: Settings, peer: Destination) -> None:
        self._settings, self.peer = settings, peer
        self._association: Association | None = None
        self._request_is_open = False

    def close(self) -> None:
        if self._association and self._request_is_open:  # as after Ctrl-C
            self._association.abort()
        elif self._association:
            self._association.release()

    def offers(self, model: str) -> bool:
        return any(c.abstract_syntax == model for c in self._open().accepted_contexts)

    def studies(self, query: Query) -> list[ListedStudy]:
        """The studies that match a query.

        A range of dates is halved until each answer is short enough to be whole.
        """
        since, until = query.since or date.min, query.until or date.today()
        divisible = query.is_by_date and since < until
        try:
            answers = self._find(query.identifier(), MAX_TRUSTED_MATCHES if divisible else None)
        except _RefusedQueryError:
            if not divisible:
                raise
            middle = since + (until - since) // 2
            halves = replace(query, until=middle), replace(query, since=middle + timedelta(1))
            return [study for half in halves for study in self.studies(half)]
        return list(filter(query.matches, map(ListedStudy.from_response, answers)))

    def series(self, study: ListedStudy) -> list[ListedSeries]:
        answers = self._find(ListedSeries.identifier_of_all(study))
        found = {one.uid: one for one in (ListedSeries.from_response(study, a) for a in answers)}
        return sorted(found.values(), key=lambda one: (one.number or 0, one.uid))

    def image_uids(self, series: ListedSeries) -> list[str]:
        """The UIDs of a series' images; none from a PACS that takes no query at the image level."""
        try:
            answers = self._find(series.identifier([]))
        except _RefusedQueryError:
            return []
        answers.sort(key=lambda answer: str(answer.get("SOPInstanceUID")))
        uids = (str(answer.get("SOPInstanceUID", "")) for answer in answers)
        return list(dict.fromkeys(filter(is_one_uid, uids)))

    def get(self, identifier: Dataset, on_store: Callable[[Event], int]) -> None:
        """C-GET. Raises RetrievalError unless the PACS says that it sent everything."""
        association = self._retrieval_association(GET, "C-GET")
        association.bind(evt.EVT_C_STORE, on_store)
        self._await_retrieval(association.send_c_get(identifier, GET), "C-GET", lambda _: None)

    def move(self, identifier: Dataset, on_progress: Callable[[int], None]) -> None:
        """C-MOVE to this node's AE title, at low priority. `on_progress` gets the images sent."""
        association = self._retrieval_association(MOVE, "C-MOVE")
        responses = association.send_c_move(identifier, self._settings.ae_title, MOVE, priority=2)
        self._await_retrieval(responses, "C-MOVE", on_progress)

    def _open(self) -> Association:
        if not (self._association and self._association.is_established):
            contexts: list[PresentationContext] = [
                *(build_context(model, list(SYNTAXES)) for model in (FIND, GET, MOVE)),
                # A context each, for a PACS that can send an image only as it has stored it.
                *(
                    build_context(c, s)
                    for c, syntaxes in STORAGE_SYNTAXES.items()
                    for s in syntaxes
                ),
            ]
            roles = [build_role(storage, scp_role=True) for storage in STORAGE_SYNTAXES]
            association = associate(
                self._settings, self.peer, contexts, purpose="queries (C-FIND)", roles=roles
            )
            _keep_reactor_from_responses(association)
            self._association = association
        return self._association

    def _find(self, identifier: Dataset, most: int | None = None) -> list[Dataset]:
        if not self.offers(FIND):
            raise FetchError(
                f"{self.peer.location} does not accept queries (C-FIND) from this node."
            )
        association = self._open()
        association.dimse_timeout = self.peer.timeout_s
        *matches, (final, _) = self._tracked(association.send_c_find(identifier, FIND))
        if (status := final.get("Status")) is None:
            raise FetchError(
                f"{self.peer.location} broke off a query, or did not answer it in time: check "
                f"that it knows the AE title {self._settings.ae_title}, and lets it query."
            )
        answers = [answer for _, answer in matches if answer is not None]
        if status or len(answers) < len(matches) or (most and len(answers) >= most):
            cause = (
                _describe_status(status, QR_FIND_SERVICE_CLASS_STATUS)
                if status
                else "unreadable data"
            )
            raise _RefusedQueryError(f"{self.peer.location} ended a query with {cause}.")
        return answers

    def _tracked(self, responses: Iterator[tuple[Dataset, Any]]) -> Iterator[tuple[Dataset, Any]]:
        self._request_is_open = True
        yield from responses
        self._request_is_open = False

    def _retrieval_association(self, model: str, service: str) -> Association:
        if not self.offers(model):
            raise RetrievalError(f"the PACS offers no {service}")
        association = self._open()
        association.dimse_timeout = RETRIEVAL_TIMEOUT_FACTOR * self.peer.timeout_s
        return association

    def _await_retrieval(
        self,
        responses: Iterator[tuple[Dataset, Any]],
        service: str,
        on_progress: Callable[[int], None],
    ) -> None:
        status, failed = None, 0
        for response, _ in self._tracked(responses):
            status = response.get("Status")
            failed = response.get("NumberOfFailedSuboperations", 0)
            sent = ("NumberOfCompletedSuboperations", "NumberOfWarningSuboperations")
            if status is not None and code_to_category(status) == STATUS_PENDING:
                on_progress(sum(response.get(name, 0) for name in sent))
        if status is None:
            raise RetrievalError(f"the PACS broke off the {service}, or did not answer in time")
        if status == _MOVE_DESTINATION_UNKNOWN:
            raise FetchError(
                f"{self.peer.location} does not know where {self._settings.ae_title} is: enter "
                f"that AE title there, with this machine's address and port {self._settings.port}."
            )
        if failed:
            raise RetrievalError(f"the PACS failed to send {failed} by {service}")
        if status not in (0x0000, 0xB000):  # the warning alone means that all were stored
            cause = _describe_status(status, QR_MOVE_SERVICE_CLASS_STATUS)
            raise RetrievalError(f"the PACS ended the {service} with {cause}")


def _describe_status(status: int, meanings: dict[int, tuple[str, str]]) -> str:
    category, meaning = meanings.get(status, ("", "no standard meaning"))
    return f"status 0x{status:04X} ({(meaning or category).lower()})"


def _keep_reactor_from_responses(association: Association) -> None:
    """Leaves the PACS's answers to the thread that waits for them.

    On a busy machine pynetdicom's reactor can take an answer, and drop it as unexpected.

    It alone looks without blocking.
    """
    get_msg = association.dimse.get_msg
    vars(association.dimse)["get_msg"] = lambda block=False: (
        get_msg(True) if block else (None, None)
    )
