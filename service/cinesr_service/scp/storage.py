"""The C-STORE and C-ECHO SCP, which also takes storage commitment reports."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydicom import Dataset
from pynetdicom import _config, build_role, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification  # type: ignore[attr-defined]

from cinesr.dicom.errors import InputError
from cinesr.dicom.io.instance import TRANSFER_SYNTAXES
from cinesr.dicom.limits import MAX_MIB_PER_INSTANCE
from cinesr.node import Node
from cinesr.node.errors import UnavailableError
from cinesr.node.fetch_requests import is_wanted
from cinesr.node.ingest.associations import AssociationLog
from cinesr.node.ingest.intake import Intake
from cinesr.node.monitoring.counters import count
from cinesr_service import network
from cinesr_service.network import CANNOT_UNDERSTAND, NOT_AUTHORISED, OUT_OF_RESOURCES, SUCCESS
from cinesr_service.scp.allow_list import AllowList
from cinesr_service.scp.latest_image import LatestImage
from cinesr_service.scp.listener import ACSE_TIMEOUT_S, Listener
from cinesr_service.scp.quiet_period import IDLE_ASSOCIATION_S, QuietTimer
from cinesr_service.scp.spill import Spill
from cinesr_service.turns import install_socket_wait

log = logging.getLogger("cinesr.receiver")


class Receiver:
    """Accepts associations, and stores each image before it answers."""

    def __init__(
        self,
        node: Node,
        intake: Intake,
        quiet_timer: QuietTimer,
        association_log: AssociationLog,
        on_arrival: Callable[[], None],
        on_report: Callable[[Event], tuple[int, None]],
    ) -> None:
        self._node, self._quiet_timer, self._on_arrival = node, quiet_timer, on_arrival
        self._intake, self._association_log = intake, association_log
        self._stopping = False
        settings = node.settings
        self._access = AllowList(node)
        # Whole studies get routed here, and no kind of object may fail the sender's queue.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        self._ae = ae = network.application_entity(settings)
        ae.maximum_associations = settings.max_associations
        ae.acse_timeout, ae.network_timeout = ACSE_TIMEOUT_S, IDLE_ASSOCIATION_S
        ae.add_supported_context(Verification)
        ae.add_supported_context(StorageCommitmentPushModel, scu_role=False, scp_role=True)
        handlers: list[Any] = [
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_REJECTED, self._on_busy),
            (evt.EVT_N_EVENT_REPORT, on_report),
            (evt.EVT_ACSE_RECV, self._on_release_request),
            (evt.EVT_ABORTED, self._on_abort),
        ]
        tls = network.server_tls(settings)
        try:
            self._server = ae.make_server(
                (settings.host, settings.port),
                evt_handlers=handlers,
                server_class=Listener,
                tls=tls,
                access=self._access,
            )
        except OSError as error:
            raise network.cannot_listen(error, settings.host, settings.port, "--port") from None

    def start(self) -> None:
        threading.Thread(target=self._accept, name="receiver", daemon=True).start()

    def stop(self, timeout_s: float) -> None:
        """Takes no new association, and gives the open ones time to end."""
        self._stopping = True
        with suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]
        deadline = time.monotonic() + timeout_s
        for association in self._ae.active_associations:
            association.join(max(deadline - time.monotonic(), 0))

    def _accept(self) -> None:
        # Not serve_forever, in which pynetdicom runs a full garbage collection every 60 turns.
        while not self._stopping:
            self._server.handle_request()

    def _on_request(self, event: Event) -> None:
        self._serve(event.assoc)
        request: Any = event.assoc.requestor.primitive
        contexts = request.presentation_context_definition_list
        if not self._may_store(event.assoc) and not self._may_report(contexts):
            reason = self._access.reject_unlisted(*_caller(event.assoc))
            event.assoc.acse.send_reject(0x01, 0x01, reason)  # permanent, by the user
            event.assoc.kill()
        elif StorageCommitmentPushModel in event.assoc.requestor.role_selection:
            # An unrestricted SCP leaves it unanswered, which forbids the report (PS3.7 D.3.3.4).
            role = build_role(StorageCommitmentPushModel, scp_role=True)
            event.assoc.acceptor.add_negotiation_item(role)
        # An unrestricted SCP takes the first syntax offered, which might be a lossy one.
        for context in contexts:
            if usable := [ts for ts in TRANSFER_SYNTAXES if ts in context.transfer_syntax]:
                context.transfer_syntax = usable

    def _serve(self, association: Association) -> None:
        spill = Spill(association, self._node.spool)
        association.bind(evt.EVT_DATA_RECV, self._on_data, [spill])
        association.bind(evt.EVT_CONN_CLOSE, lambda _: spill.discard())
        association.bind(evt.EVT_C_STORE, self._on_store, [spill, LatestImage()])
        association.bind(evt.EVT_FSM_TRANSITION, _store_at_once)
        install_socket_wait(association)

    def _may_store(self, association: Association) -> bool:
        return self._access.may_store(*_caller(association))

    def _may_report(self, contexts: list[PresentationContext]) -> bool:
        """Whether a caller may associate to send a commitment report.

        For a caller that only its AE title let in, so it cannot take the senders' places.
        """
        requests = [a for a in self._ae.active_associations if a.requestor.primitive]
        reporting = sum(not self._may_store(association) for association in requests)
        return reporting <= max(self._node.settings.max_associations // 4, 1) and all(
            context.abstract_syntax in (StorageCommitmentPushModel, Verification)
            for context in contexts
        )

    def _on_busy(self, event: Event) -> None:
        calling_ae, host = _caller(event.assoc)
        self._access.record_rejection(
            f"{calling_ae} at {host} must wait, as max_associations are open"
        )

    def _on_data(self, event: Event, spill: Spill) -> None:
        """Spills a large instance to disk, and aborts the association once it passes the limit.

        An instance cannot be refused before all of it has come, however large.
        """
        size = spill.drain()
        if size <= MAX_MIB_PER_INSTANCE << 20 < size + len(event.data):
            sender = event.assoc.requestor.ae_title
            self._access.cut_off(sender, f"an image is over {MAX_MIB_PER_INSTANCE} MiB")
            event.assoc.abort()

    def _on_store(self, event: Event, spill: Spill, latest: LatestImage) -> int | Dataset:
        association = event.assoc
        calling_ae = association.requestor.ae_title
        # pynetdicom serves a C-STORE on any context, also on one accepted only for a report.
        if not self._may_store(association):
            return NOT_AUTHORISED
        try:
            with spill.content(event.request, event.context.context_id) as content:
                header = latest.read(event.request, content)
                if header.own_output:
                    self._count("images", "own_output")
                    return SUCCESS
                with self._quiet_timer.storing(header.series_key, id(association)):
                    self._intake.admit(header, content, calling_ae)
        except InputError as error:
            return self._refuse(event, latest, CANNOT_UNDERSTAND, error)
        except UnavailableError as error:
            return self._refuse(event, latest, OUT_OF_RESOURCES, error)
        except Exception:
            log.exception("An image from %s was refused by a fault in this node.", calling_ae)
            self._note_refusal(event, latest)
            return OUT_OF_RESOURCES
        self._on_arrival()
        return SUCCESS

    def _refuse(self, event: Event, latest: LatestImage, status: int, error: Exception) -> Dataset:
        self._note_refusal(event, latest)
        calling_ae = event.assoc.requestor.ae_title
        log.warning("Refused an image from %s with 0x%04X: %s", calling_ae, status, error)
        answer = Dataset()
        answer.Status, answer.ErrorComment = status, "The node cannot store now; try again later"
        if status == CANNOT_UNDERSTAND:
            answer.ErrorComment = str(error)[:64]
        threading.Thread(target=self._count, args=("images", "refused"), daemon=True).start()
        return answer

    def _note_refusal(self, event: Event, latest: LatestImage) -> None:
        header, calling_ae = (
            latest.header_for_refused(event.request),
            event.assoc.requestor.ae_title,
        )
        if header and is_wanted(self._node, header, calling_ae):
            self._association_log.record_refusal(header)
            self._on_arrival()

    def _on_release_request(self, event: Event) -> None:
        """Records a release before it is answered, so that no restart takes it for a break."""
        if isinstance(event.primitive, A_RELEASE):  # type: ignore[attr-defined]
            self._end(event.assoc, released=True)

    def _on_abort(self, event: Event) -> None:
        harmless = event.assoc.requestor.ae_title in self._node.settings.aborting_senders
        self._end(event.assoc, released=harmless)

    def _end(self, association: Association, *, released: bool) -> None:
        interrupted = None if released else self._quiet_timer.in_progress(id(association))
        keys = self._quiet_timer.ended(id(association), released=released)
        if interrupted:
            self._association_log.record_abort(interrupted)
        elif released:
            self._association_log.record_release(keys)
        if keys:
            with suppress(UnavailableError):  # the planner tries again
                self._association_log.flush()
        self._on_arrival()

    def _count(self, name: str, label: str) -> None:
        with suppress(UnavailableError):
            count(self._node, name, label)


def _store_at_once(event: Event) -> None:
    """Serves a C-STORE in the thread that has read it, unless the association's own was quicker.

    That one looks for requests only once a millisecond. It is left any that is malformed.
    """
    association = event.assoc
    context_id, request = association.dimse.peek_msg()
    if association.is_established and isinstance(request, C_STORE) and request.is_valid_request:
        for context in association.accepted_contexts:
            if context.context_id == context_id and association.dimse.get_msg()[1]:
                StorageServiceClass(association).SCP(request, context)


def _caller(association: Association) -> tuple[str, str]:
    """The AE title and address of a peer whose request has come."""
    request: Any = association.requestor.primitive
    return request.calling_ae_title, association.requestor.address
