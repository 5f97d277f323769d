"""A scanner and a PACS, just enough of each to speak DICOM to a node on this machine."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from cinesr.dicom.headers.read_header import instance_uid
from cinesr.dicom.io.instance import open_instance
from cinesr.errors import CinesrError
from cinesr_service.scu.statuses import LinkError
from cinesr_service.scu.streaming import DimseChannel

LOOPBACK = "127.0.0.1"


@contextmanager
def pacs(folder: Path, port: int) -> Iterator[None]:
    """Runs a Storage SCP that keeps what it is sent in `folder`, in a folder for each series."""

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


@contextmanager
def sending(files: list[Path], ae_title: str, port: int) -> Iterator[None]:
    """Sends each file as it is, over one association that stays open until the block ends."""
    instances = [open_instance(file) for file in files]
    entity = AE("SCANNER")
    for sop_class, syntax in {(each.sop_class_uid, each.transfer_syntax) for each in instances}:
        entity.add_requested_context(sop_class, syntax)
    association = entity.associate(LOOPBACK, port, ae_title=ae_title)
    channel = DimseChannel(association)
    try:
        for file, instance in zip(files, instances, strict=True):
            try:
                sop_class, uid = instance.sop_class_uid, instance_uid(instance)[:64]
                context_id = channel.contexts[sop_class, instance.transfer_syntax]
                with file.open("rb") as stream:
                    stream.seek(instance.start)
                    channel.store(sop_class, uid, context_id, stream.read)
            except KeyError:
                raise CinesrError(f"The node did not accept a connection for {file}.") from None
            except LinkError as error:
                raise CinesrError(f"The node did not take {file}. {error}") from None
        yield
    finally:
        association.release()


def send_series(files: list[Path], ae_title: str, port: int) -> None:
    with sending(files, ae_title, port):
        pass


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports
