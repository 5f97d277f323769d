import random
import select
import socket
import threading

import pytest

from cinesr_service.whole_pdus import WholePduSocket


def pdu(body):
    return b"\4\0" + len(body).to_bytes(4, "big") + body


@pytest.fixture
def ends():
    near, far = socket.socketpair()
    with WholePduSocket(fileno=near.detach()) as reader, far:
        reader.settimeout(30)
        yield reader, far


def has_more(reader):
    return bool(select.select([reader], [], [], 0)[0])


@pytest.mark.parametrize("seed", range(5))
def test_the_bytes_come_out_as_they_went_in_however_they_are_cut(ends, seed):
    (reader, writer), rng = ends, random.Random(seed)
    sent = b"".join(pdu(rng.randbytes(rng.choice([0, 1, 6, 5000]))) for _ in range(40))
    sent += pdu(bytes(100))[:50]

    def write(at=0):
        while at < len(sent):
            at += writer.send(sent[at : at + rng.choice([1, 3, 700, 9000])])
        writer.close()

    threading.Thread(target=write).start()
    sizes, received = random.Random(seed), b""
    while data := reader.recv(size := sizes.choice([1, 6, 4096])):
        assert len(data) <= size
        received += data
    assert received == sent


def test_one_read_takes_a_whole_pdu_and_leaves_the_next_to_be_seen(ends):
    reader, writer = ends
    writer.sendall(2 * pdu(bytes(9000)))
    assert [len(reader.recv(size)) for size in (6, 4096, 4096, 4096)] == [6, 4096, 4096, 808]
    assert has_more(reader)
    assert [len(reader.recv(size)) for size in (6, 1)] == [6, 1]
    assert not has_more(reader)
