"""Peers that are too large, too slow or too many, from loopback addresses that are not listed."""

import socket
import struct
import time
from contextlib import ExitStack, suppress
from select import select

import psutil
import pytest
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from cinesr.node.monitoring import counters
from cinesr_service.scp.listener import MAX_PENDING
from tests.support.peers import dcmtk, free_port, wait_until
from tests.support.service_fixture import ServiceFixture

UNLISTED = "127.0.0.2"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    reporter = {"name": "pacs", "address": f"PACS@127.0.0.1:{free_port()}", "commitment": True}
    settings = {"allowed_senders": ["SCANNER@127.0.0.1"], "max_associations": 4}
    folder = tmp_path_factory.mktemp("site")
    with ServiceFixture(folder, computing=False, destinations=[reporter], **settings) as site:
        yield site
        assert "Traceback" not in site.log


def connect(site, source=UNLISTED):
    return socket.create_connection(("127.0.0.1", site.port), 60, (source, 0))


def pdu_header(kind, length):
    return struct.pack(">BxL", kind, length)


def associate(site, calling_ae, source="127.0.0.1"):
    ae = AE(calling_ae)
    ae.add_requested_context(Verification)
    return ae.associate("127.0.0.1", site.port, ae_title=site.ae_title, bind_address=(source, 0))


def counted(site, outcome):
    return counters.read_totals(site.node).counters["associations"][outcome]


def test_a_huge_association_request_is_cut_off_at_its_header(site):
    service, before = psutil.Process(site.process.pid), counted(site, "cut_off")
    memory, sent = service.memory_info().rss, 0
    with connect(site) as peer, suppress(ConnectionError):
        peer.sendall(pdu_header(1, 600 << 20))
        while sent < 600 << 20:
            sent += peer.send(bytes(1 << 20))
    assert sent < 20 << 20  # what the system's buffers take
    assert service.memory_info().rss < memory + (20 << 20)
    wait_until(lambda: counted(site, "cut_off") == before + 1, "the count")
    assert f"Cut off {UNLISTED}: its association request is over 512 KiB." in site.log


def test_a_listed_sender_is_cut_off_at_a_huge_pdu_too(site):
    association = associate(site, "SCANNER")
    association.dul.socket.socket.sendall(pdu_header(4, 600 << 20))
    wait_until(lambda: not association.is_established, "the end of the association")
    assert "Cut off 127.0.0.1: a PDU is over 2 MiB." in site.log


def test_slow_requests_shut_no_listed_sender_out_and_end_at_the_limit(site):
    before, number = counted(site, "cut_off"), MAX_PENDING + 64
    with ExitStack() as stack:
        listed = stack.enter_context(connect(site, "127.0.0.1"))
        slow = [stack.enter_context(connect(site)) for _ in range(number)]
        for peer in slow:
            with suppress(ConnectionError):
                peer.sendall(pdu_header(1, 1000))
        wait_until(lambda: counted(site, "cut_off") > before + 64, "the oldest to be cut off")
        assert select([listed], [], [], 0)[0] == []  # though it is older still
        assert dcmtk.echoscu(site)
        deadline_s = time.monotonic() + 60
        while counted(site, "cut_off") < before + number:  # no byte wins them more time
            assert time.monotonic() < deadline_s
            for peer in slow:
                with suppress(ConnectionError):
                    peer.send(b"\0")
            time.sleep(0.5)
    assert 1 <= site.log.count(f"Cut off {UNLISTED}: its association request took over 10 s.") <= 2
    assert f"Cut off {UNLISTED}: over 128 connections" in site.log


def test_callers_with_a_destinations_title_cannot_take_the_senders_places(site):
    associations = [associate(site, "PACS", UNLISTED) for _ in range(4)]
    assert [association.is_established for association in associations] == [True] + [False] * 3
    assert dcmtk.echoscu(site)
    associations[0].release()


def test_a_sender_that_must_wait_is_logged_and_counted(site):
    before = counted(site, "rejected")
    associations = [associate(site, "SCANNER") for _ in range(5)]
    assert associations[-1].is_rejected
    wait_until(lambda: counted(site, "rejected") > before, "the count")
    assert "SCANNER at 127.0.0.1 must wait, as max_associations are open" in site.log
    for association in associations:
        association.release()
