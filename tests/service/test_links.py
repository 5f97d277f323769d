import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
from pynetdicom.dsutils import encode

from cinesr.node.delivery.queue import DerivedIds
from cinesr.node.settings import Settings
from cinesr_service.network import MAX_PDU_BYTES
from cinesr_service.scu import dimse, links
from cinesr_service.scu.outbox import Image
from cinesr_service.scu.statuses import LinkError
from tests.support.peers import StoreScp
from tests.support.scripted_pacs import ScriptedPacs
from tests.support.synchronous_node import series
from tests.support.variants import set_pixels


def as_image(dataset, folder):
    dataset.save_as(path := folder / "image.dcm", enforce_file_format=True)
    return Image(DerivedIds(dataset.SOPInstanceUID, dataset.SOPClassUID, "", ""), path)


def connect(pacs, timeout_s=30):
    destination = {"name": "pacs", "address": pacs.address, "timeout_s": timeout_s}
    settings = Settings(destinations=[destination])
    return links.connect(settings, settings.all_destinations[0])


def send(pacs, images):
    with connect(pacs) as link:
        return list(link.store(images))


@pytest.fixture
def large():
    return set_pixels(series()[0], np.random.default_rng(0).integers(0, 4096, (1500, 1001)), "<u2")


@pytest.mark.parametrize("options", [["+xe", "-pdu", 4096], ["+xi", "-pdu", 131072]])
def test_a_large_image_arrives_whole_in_either_syntax(start, tmp_path, large, options):
    pacs = start(StoreScp(tmp_path / "pacs", *options))
    assert send(pacs, [as_image(large, tmp_path)]) == [large.SOPInstanceUID]
    assert [pydicom.dcmread(file) for file in pacs.files()] == [large]


def test_a_peer_with_no_pdu_limit_gets_it_too(start, tmp_path, large):
    pacs = start(ScriptedPacs(pdu_bytes=0))
    send(pacs, [as_image(large, tmp_path)])
    assert pacs.stored[large.SOPInstanceUID] == large


def test_no_answer_is_lost_while_other_threads_keep_the_interpreter_busy(start, tmp_path):
    def spin():
        while not done.is_set():
            pass

    pacs, done = start(StoreScp(tmp_path / "pacs", "--ignore", "--fork")), threading.Event()
    images, interval_s = [as_image(series()[0], tmp_path)] * 100, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(6) as pool:
        try:
            pool.submit(spin)
            stored = list(pool.map(lambda _: len(send(pacs, images)), range(4)))
        finally:
            done.set()
            sys.setswitchinterval(interval_s)
    assert stored == [100] * 4


@pytest.mark.parametrize("spare", [-2, 0, 2])
def test_a_data_set_that_ends_at_the_end_of_a_write_arrives_whole(start, tmp_path, spare):
    pacs, image = start(ScriptedPacs(pdu_bytes=(1 << 16) + 6)), series()[0]
    image.PixelData = b""
    length = MAX_PDU_BYTES + spare - len(encode(image, False, True))
    image.PixelData = np.random.default_rng(0).bytes(length)
    send(pacs, [as_image(image, tmp_path)] * 2)
    assert (len(pacs.offers), pacs.stored[image.SOPInstanceUID]) == (2, image)


def test_a_peer_that_stops_reading_is_given_up(start, tmp_path, large):
    large.PixelData = bytes(40 << 20)  # more than the sockets hold
    pacs, image = start(StoreScp(tmp_path / "pacs")), as_image(large, tmp_path)
    with connect(pacs, timeout_s=2) as link, ExitStack() as stack:
        pacs.process.send_signal(signal.SIGSTOP)
        stack.callback(pacs.process.send_signal, signal.SIGCONT)
        with pytest.raises(LinkError, match="in time"):
            list(link.store([image]))


def test_a_file_that_fails_half_way_is_not_stored(start, tmp_path, large, monkeypatch):
    def failing(file):
        read = data_set(file)
        return lambda size: read(size) if file.tell() < 2 * MAX_PDU_BYTES else os.read(-1, 1)

    pacs, data_set = start(ScriptedPacs()), dimse._data_set
    monkeypatch.setattr(dimse, "_data_set", failing)
    with pytest.raises(OSError, match="Bad file descriptor"):
        send(pacs, [as_image(large, tmp_path)])
    assert not pacs.offers
