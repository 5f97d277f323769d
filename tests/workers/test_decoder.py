import threading

import numpy as np
import pytest

from cinesr.node.db.tables import Task
from cinesr.node.tasks import leases
from cinesr.node.tasks.slice_files import SliceFiles
from cinesr_workers.decoder import Decoder
from tests.node.desk import Desk, series
from tests.peers import wait_until


@pytest.fixture
def desk(tmp_path):
    desk = Desk(data_dir=tmp_path)
    desk.receive(series(slices=3) + series(slices=3, seed=1))
    return desk


@pytest.fixture
def decodings(monkeypatch):
    """The task of each finished decoding, and whether it was done ahead."""
    seen, decode = [], SliceFiles.decode

    def noting(work, spool):
        try:
            return decode(work, spool)
        finally:
            seen.append((work.task_id, threading.current_thread() is not threading.main_thread()))

    monkeypatch.setattr(SliceFiles, "decode", noting)
    return seen


def take(desk, decoder):
    lease = desk.claim()
    return lease, decoder.decode(lease).loop.pixels


def expected(desk, lease):
    return lease.work.decode(desk.node.spool).loop.pixels


def test_each_slice_after_the_first_is_decoded_ahead_and_once(desk, decodings):
    decoder, taken = Decoder(desk.node), []
    for count in (2, 3, 4, 5, 6, 6):
        taken.append(take(desk, decoder))
        wait_until(lambda count=count: len(decodings) == count, "the decoding ahead")
        leases.complete(desk.node, taken[-1][0], "result", 0)
    assert decodings == [(task, task > 1) for task in range(1, 7)]
    for lease, pixels in taken:
        np.testing.assert_array_equal(pixels, expected(desk, lease))


def test_workers_in_turn_foresee_different_slices(desk):
    first, _ = desk.claim("first"), desk.claim("second")
    assert leases.forecast(desk.node).task_id == 4
    leases.complete(desk.node, first, "result", 0)
    desk.claim("first")
    assert leases.forecast(desk.node).task_id == 5


def test_a_foreseen_slice_that_another_worker_took_is_not_mistaken_for_the_next(desk, decodings):
    decoder = Decoder(desk.node)
    take(desk, decoder)
    wait_until(lambda: (2, True) in decodings, "the decoding ahead")
    assert desk.claim("other").work.task_id == 2
    lease, pixels = take(desk, decoder)
    np.testing.assert_array_equal(pixels, expected(desk, lease))


def test_a_fault_met_ahead_is_not_held_against_the_slice(desk, decodings):
    decoder, first = Decoder(desk.node), desk.claim()
    file = desk.node.spool.path(next(iter(leases.forecast(desk.node).files.values())))
    away = file.rename(file.with_suffix(".away"))
    decoder.decode(first)
    wait_until(lambda: (2, True) in decodings, "the decoding ahead")
    away.rename(file)
    lease, pixels = take(desk, decoder)
    np.testing.assert_array_equal(pixels, expected(desk, lease))


def test_a_slice_whose_worker_died_is_tried_again_alone(desk, monkeypatch):
    desk.claim("dead")
    leases.reap(desk.node, dead_worker="dead")
    monkeypatch.setattr(leases, "forecast", lambda node: pytest.fail("It looked ahead."))
    assert take(desk, Decoder(desk.node))[0].work.task_id == 1


def test_a_next_slice_that_cannot_be_read_does_not_fail_the_present_one(desk):
    with desk.node.database.write() as transaction:
        transaction.get_one(Task, 2).slice = "{}"
    lease, pixels = take(desk, Decoder(desk.node))
    np.testing.assert_array_equal(pixels, expected(desk, lease))
