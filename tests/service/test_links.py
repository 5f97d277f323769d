import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest

from cinesr.node.delivery.queue import DerivedIds
from cinesr.node.settings import Settings
from cinesr_service.scu import links
from cinesr_service.scu.outbox import Image
from tests.support.peers import StoreScp
from tests.support.scripted_pacs import ScriptedPacs
from tests.support.synchronous_node import series
from tests.support.variants import set_pixels


def as_image(dataset, folder):
    dataset.save_as(path := folder / "image.dcm", enforce_file_format=True)
    return Image(DerivedIds(dataset.SOPInstanceUID, dataset.SOPClassUID, "", ""), path)


def send(pacs, images):
    settings = Settings(destinations=[{"name": "pacs", "address": pacs.address, "timeout_s": 30}])
    with links.connect(settings, settings.all_destinations[0]) as link:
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
