"""A scanner and a PACS, just enough of each to speak DICOM to a node on this machine."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydicom import dcmread
from pydicom.uid import UID
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from cinesr.dicom.instance import open_instance
from cinesr.errors import CinesrError
from cinesr_service.links.answers import keep_answers

LOOPBACK = "127.0.0.1"


@contextmanager
def pacs(folder: Path, port: int) -> Iterator[None]:
    """Keeps what it is sent in `folder`, in a folder for each series."""

    def store(event: evt.Event) -> int:
        series = folder / f"series-{int(event.dataset.SeriesNumber)}"
        series.mkdir(parents=True, exist_ok=True)
        name = event.dataset.SOPInstanceUID  # made by the node, so fit for a path
        (series / f"{name}.dcm").write_bytes(event.encoded_dataset())
        return 0

    entity = AE("PACS")
    entity.maximum_pdu_size = 0
    entity.supported_contexts = AllStoragePresentationContexts
    entity.add_supported_context(Verification)
    entity.start_server((LOOPBACK, port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield
    finally:
        entity.shutdown()


def send_series(files: list[Path], ae_title: str, port: int) -> None:
    """Sends over one association, each image in the encoding that it has."""
    instances = [open_instance(file) for file in files]
    entity = AE("SCANNER")
    for sop_class, syntax in {(each.sop_class_uid, each.transfer_syntax) for each in instances}:
        entity.add_requested_context(sop_class, syntax)
    association = entity.associate(LOOPBACK, port, ae_title=ae_title)
    keep_answers(association)
    try:
        for file, instance in zip(files, instances, strict=True):
            image = dcmread(file, force=True)
            image.file_meta.TransferSyntaxUID = UID(instance.transfer_syntax)
            try:
                answer = association.send_c_store(image)
            except (AttributeError, RuntimeError, ValueError) as error:
                raise CinesrError(f"Cannot send {file}: {error}.") from None
            if answer.get("Status") != 0:
                cause = answer.get("ErrorComment", "it did not answer")
                raise CinesrError(f"The node did not take {file}: {cause}.")
    finally:
        association.release()


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports
