"""An association with a destination."""

import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import Any, BinaryIO

from pydicom import Dataset, dcmread
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, JPEGLSLossless
from pynetdicom import evt
from pynetdicom.dimse_primitives import C_ECHO, N_ACTION
from pynetdicom.dsutils import encode
from pynetdicom.events import Event
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StorageCommitmentPushModel,
    StorageCommitmentPushModelInstance,
    Verification,
)

from cinesr.dicom.instance import MR_CLASSES
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination, split_address
from cinesr_service import network
from cinesr_service.scu.outbox import Image
from cinesr_service.scu.statuses import LinkError, RefusedError, unreachable
from cinesr_service.scu.streaming import Exchange, Read

SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
CONNECT_S = 10


class DimseLink:
    def __init__(self, settings: Settings, destination: Destination) -> None:
        self._destination = destination
        self._connected = False
        called_ae, host, port = split_address(destination.location)
        tls = network.client_tls(settings, destination) if destination.tls else None
        ae = network.application_entity(settings)
        ae.connection_timeout = min(CONNECT_S, destination.timeout_s)
        ae.acse_timeout = ae.dimse_timeout = destination.timeout_s
        ae.network_timeout = None
        ae.add_requested_context(Verification, list(SYNTAXES))
        # A context each, or the peer might choose the syntax that needs converting.
        for sop_class in MR_CLASSES:
            for syntax in SYNTAXES:
                ae.add_requested_context(sop_class, syntax)
            if destination.compression == "jpeg-ls":
                ae.add_requested_context(sop_class, JPEGLSLossless)
        if destination.commitment:
            ae.add_requested_context(StorageCommitmentPushModel, list(SYNTAXES))
        try:
            self._association = ae.associate(
                host,
                port,
                ae_title=called_ae,
                max_pdu=network.MAX_PDU_BYTES,
                tls_args=(tls, host) if tls else None,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, self._on_connection),
                    (evt.EVT_DATA_SENT, network.await_peer, [network.LAST_OF_DATA]),
                ],
            )
            if not self._connected:  # pynetdicom keeps the cause to itself
                with socket.create_connection((host, port), ae.connection_timeout) as probe:
                    if tls:
                        tls.wrap_socket(probe, server_hostname=host).close()
        except (OSError, UnicodeError) as error:
            raise unreachable(destination.location, error) from None
        if not self._association.is_established:
            raise LinkError(f"{destination.location} {self._why_not_established()}.")
        self._exchange = Exchange(self._association)

    def close(self) -> None:
        self._association.release()

    def accepts(self, sop_class: str) -> bool:
        return any((sop_class, syntax) in self._exchange.contexts for syntax in SYNTAXES)

    def echo(self) -> None:
        if self.accepts(Verification):
            request = C_ECHO()
            request.AffectedSOPClassUID = Verification
            if status := self._exchange.request(request, self._context(Verification)[0]):
                raise LinkError(f"It answered C-ECHO with 0x{status:04X}.")

    def store(self, images: Sequence[Image]) -> Iterator[str]:
        """Yields the UID of each image once it is stored."""
        for image in images:
            sop_class = UID(image.identity.sop_class_uid)
            if not self.accepts(sop_class):
                raise RefusedError(f"It does not accept {sop_class.name}.")
            path, (context_id, implicit) = image.path, self._context(sop_class)
            jpeg_ls_id = self._exchange.contexts.get((sop_class, JPEGLSLossless))
            if image.compressed_path and jpeg_ls_id:
                path, context_id, implicit = image.compressed_path, jpeg_ls_id, False
            with path.open("rb") as file:
                read = _implicit_data_set(file) if implicit else _data_set(file)
                self._exchange.store(sop_class, image.identity.sop_instance_uid, context_id, read)
            yield image.identity.sop_instance_uid

    def ask_commitment(
        self, transaction_uid: str, classes: dict[str, str], on_report: Callable[[Event], Any]
    ) -> None:
        """The report comes on this association while it lasts, or on one that the peer opens."""
        if not self.accepts(StorageCommitmentPushModel):
            raise RefusedError("It stored the images, but does not offer storage commitment.")
        wanted = Dataset()
        wanted.TransactionUID, wanted.ReferencedSOPSequence = transaction_uid, []
        for instance_uid, class_uid in classes.items():
            wanted.ReferencedSOPSequence.append(item := Dataset())
            item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = class_uid, instance_uid
        self._association.bind(evt.EVT_N_EVENT_REPORT, on_report)
        context_id, implicit = self._context(StorageCommitmentPushModel)
        request = N_ACTION()
        request.RequestedSOPClassUID, request.ActionTypeID = StorageCommitmentPushModel, 1
        request.RequestedSOPInstanceUID = StorageCommitmentPushModelInstance
        request.ActionInformation = BytesIO(encode(wanted, implicit, True) or b"")
        try:
            status = self._exchange.request(request, context_id)
        except LinkError as error:  # as Orthanc does to a node that it does not know
            raise LinkError(f"Stored, but storage commitment was not given. {error}") from None
        if status:
            raise LinkError(f"It answered the request for storage commitment with 0x{status:04X}.")

    def _context(self, sop_class: UID) -> tuple[int, bool]:
        """The ID of the better context that was accepted, and whether its VRs are implicit."""
        accepted = self._exchange.contexts
        syntax = next(syntax for syntax in SYNTAXES if (sop_class, syntax) in accepted)
        return accepted[sop_class, syntax], syntax.is_implicit_VR

    def _on_connection(self, event: Event) -> None:
        self._connected = True
        if connection := network.socket_of(event):
            network.tune(connection, self._destination.timeout_s)

    def _why_not_established(self) -> str:
        answer: Any = self._association.acceptor.primitive
        if self._association.is_rejected:
            return f"rejected the association ({answer.reason_str.lower()})"
        if answer is not None:
            return "accepts neither MR images nor C-ECHO from this node"
        return "did not answer the association request (it may hang, or differ about TLS)"


def _data_set(file: BinaryIO) -> Read:
    """An outbox file as it is, after the meta information, whose length is its first value."""
    file.seek(144 + int.from_bytes(file.read(144)[-4:], "little"))
    return file.read


def _implicit_data_set(file: BinaryIO) -> Read:
    """Only the header needs converting: the pixels come last, and are the same in both."""
    header = encode(dcmread(file, stop_before_pixels=True), True, True)
    if header is None:
        raise RefusedError("It takes only Implicit VR, in which an image cannot be encoded.")
    tag, length = struct.unpack("4s4x4s", file.read(12))
    start = BytesIO(header + tag + length)
    return lambda size: start.read(size) or file.read(size)
