"""An association with a destination."""

import struct
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import Any, BinaryIO

from pydicom import Dataset, dcmread
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, JPEGLSLossless
from pynetdicom import build_context, evt
from pynetdicom.dimse_primitives import C_ECHO, N_ACTION
from pynetdicom.dsutils import encode
from pynetdicom.events import Event
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StorageCommitmentPushModel,
    StorageCommitmentPushModelInstance,
    Verification,
)

from cinesr.dicom.io.instance import MR_CLASSES
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination
from cinesr_service.scu.association import associate
from cinesr_service.scu.outbox import Image
from cinesr_service.scu.statuses import LinkError, RefusedError
from cinesr_service.scu.streaming import DimseChannel, Read

SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)


class DimseLink:
    """An association with a destination, for C-ECHO, C-STORE and storage commitment."""

    def __init__(self, settings: Settings, destination: Destination) -> None:
        syntaxes = [*SYNTAXES, *([JPEGLSLossless] if destination.compression == "jpeg-ls" else [])]
        contexts = [build_context(Verification, list(SYNTAXES))]
        # A context each, or the peer might choose the syntax that needs converting.
        contexts += [build_context(each, syntax) for each in MR_CLASSES for syntax in syntaxes]
        if destination.commitment:
            contexts.append(build_context(StorageCommitmentPushModel, list(SYNTAXES)))
        self._association = associate(
            settings, destination, contexts, purpose="MR images or C-ECHO"
        )
        self._channel = DimseChannel(self._association)

    def close(self) -> None:
        self._association.release()

    def accepts(self, sop_class: str) -> bool:
        return any((sop_class, syntax) in self._channel.contexts for syntax in SYNTAXES)

    def echo(self) -> None:
        if self.accepts(Verification):
            request = C_ECHO()
            request.AffectedSOPClassUID = Verification
            if status := self._channel.request(request, self._context(Verification)[0]):
                raise LinkError(f"It answered C-ECHO with 0x{status:04X}.")

    def store(self, images: Sequence[Image]) -> Iterator[str]:
        """Sends images by C-STORE, and yields the UID of each once it is stored."""
        for image in images:
            sop_class = UID(image.ids.sop_class_uid)
            if not self.accepts(sop_class):
                raise RefusedError(f"It does not accept {sop_class.name}.")
            path, (context_id, implicit) = image.path, self._context(sop_class)
            jpeg_ls_id = self._channel.contexts.get((sop_class, JPEGLSLossless))
            if image.compressed_path and jpeg_ls_id:
                path, context_id, implicit = image.compressed_path, jpeg_ls_id, False
            with path.open("rb") as file:
                read = _implicit_data_set(file) if implicit else _data_set(file)
                self._channel.store(sop_class, image.ids.sop_instance_uid, context_id, read)
            yield image.ids.sop_instance_uid

    def request_commitment(
        self, transaction_uid: str, classes: dict[str, str], on_report: Callable[[Event], Any]
    ) -> None:
        """Sends the N-ACTION. The report comes on this association, or one that the peer opens."""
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
            status = self._channel.request(request, context_id)
        except LinkError as error:  # as Orthanc does to a node that it does not know
            raise LinkError(f"Stored, but storage commitment was not given. {error}") from None
        if status:
            raise LinkError(f"It answered the request for storage commitment with 0x{status:04X}.")

    def _context(self, sop_class: UID) -> tuple[int, bool]:
        """The ID of the better context that was accepted, and whether its VRs are implicit."""
        accepted = self._channel.contexts
        syntax = next(syntax for syntax in SYNTAXES if (sop_class, syntax) in accepted)
        return accepted[sop_class, syntax], syntax.is_implicit_VR


def _data_set(file: BinaryIO) -> Read:
    """An outbox file as it is, after the meta information, whose length is its first value."""
    file.seek(144 + int.from_bytes(file.read(144)[-4:], "little"))
    return file.read


def _implicit_data_set(file: BinaryIO) -> Read:
    """Reads a file's data set as Implicit VR Little Endian.

    Only the header needs converting: the pixels come last, and are the same in both.
    """
    header = encode(dcmread(file, stop_before_pixels=True), True, True)
    if header is None:
        raise RefusedError("It takes only Implicit VR, in which an image cannot be encoded.")
    tag, length = struct.unpack("4s4x4s", file.read(12))
    start = BytesIO(header + tag + length)
    return lambda size: start.read(size) or file.read(size)
