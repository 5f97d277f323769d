"""Separate `cinesr worker` processes, made to stop in the middle of a slice."""

import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from types import SimpleNamespace

import torch
from sqlalchemy import select

from cinesr.node.db.tables import Task
from cinesr.node.monitoring import health
from cinesr.node.tasks import leases
from cinesr_workers import worker as worker_module
from tests.support.peers import StoreScp, WorkerProcess, cinesr, wait_until
from tests.support.service_fixture import ServiceFixture, new_series
from tests.support.synchronous_node import SynchronousNode, series


def test_workers_join_hang_and_leave_on_postgresql_and_redis(start, tmp_path, postgres_url, redis):
    pacs = start(StoreScp(tmp_path / "pacs"))
    shared = {"database_url": postgres_url, "broker_url": redis.url, "lease_s": 3, "stall_s": 6}
    site = start(ServiceFixture(tmp_path / "site", computing=False, pacs=pacs.address, **shared))
    site.store(images := new_series(slices=1))
    source = next(site.node.spool.folder.glob("*.dcm"))
    content = source.read_bytes()
    source.unlink()
    os.mkfifo(source)  # whoever reads it hangs, as on a dead network volume
    workers = [start(WorkerProcess(tmp_path / name, site)) for name in "abc"]

    def holder(tries):
        def found():
            [piece] = site.detail(images).slices
            running = [
                w for w in workers if w.running and piece.worker.endswith(f":{w.process.pid}")
            ]
            return (piece.state, piece.tries) == ("running", tries) and running

        return wait_until(found, f"try {tries}")[0]

    assert holder(tries=1).stop(signal.SIGTERM) == 0
    hung = holder(tries=1)  # handing back cost no try
    redis.restart()
    source.unlink()
    source.write_bytes(content)
    assert hung.process.wait(60) == 1
    assert "finished no batch" in hung.log
    site.reach(images, "delivered")
    assert len(health.live_workers(site.node)) == 1


def test_a_worker_takes_two_slices_at_once_and_blames_only_the_one_that_hangs(start, tmp_path):
    settings = {"env": {"OMP_NUM_THREADS": "2"}, "stall_s": 5}
    site = start(ServiceFixture(tmp_path / "site", computing=False, **settings))
    site.store(images := new_series(slices=4))
    site.reach(images, "processing")
    with site.node.database.read() as transaction:
        files = transaction.scalars(select(Task.files).filter_by(number=2)).one()
    (source := site.node.spool.path(min(files.values()))).unlink()
    os.mkfifo(source)
    worker = start(WorkerProcess(tmp_path / "worker", site))
    assert worker.process.wait(120) == 1
    slices = [(piece.state, piece.tries) for piece in site.detail(images).slices]
    assert slices == [("done", 1), ("queued", 1), ("done", 1), ("done", 1)]


def test_a_slice_that_waits_behind_a_slow_one_is_not_taken_for_hung(tmp_path, monkeypatch):
    sync_node = SynchronousNode(data_dir=tmp_path, device="cpu", stall_s=2)
    sync_node.receive(series(slices=5))
    leases.set_nominal_matrix_once(sync_node.node, sync_node.claim(), (32, 32))
    passed = SimpleNamespace(device="cpu", unused_gpu=None)
    monkeypatch.setattr(worker_module, "run_self_test", lambda _: passed)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    worker, begun = worker_module.Worker(sync_node.node.settings), []

    def submit(*arguments):
        begun.append((future := Future(), arguments[-1]))
        return future

    def stalled_during_slow_slice(number):
        assert worker._start_slice()
        future, on_batch = begun[number]
        for _ in range(10):
            on_batch(1)
            if stalled := worker._count_second():
                return stalled
        future.set_result(None)
        assert worker._await_slice()
        return None

    monkeypatch.setattr(worker._threads, "submit", submit)
    assert worker._start_slice()
    assert not stalled_during_slow_slice(0)  # slice 1 waits behind it
    assert not stalled_during_slow_slice(2)  # which reached the network before slice 1
    assert stalled_during_slow_slice(3) is worker._running[begun[1][0]]


def test_a_worker_that_cannot_see_the_spool_says_so(tmp_path):
    sync_node = SynchronousNode(data_dir=tmp_path / "service")
    sync_node.receive(series())
    url = f"sqlite:///{sync_node.node.database.file}"
    done = cinesr("worker", "--data-dir", tmp_path / "elsewhere", "--database-url", url)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "shared volume" in done.stderr


def test_a_worker_on_a_failing_gpu_warns_of_the_cpu_and_ends_with_its_heartbeat(tmp_path):
    SynchronousNode(data_dir=tmp_path).receive(series())
    program = """
import sys, torch
from cinesr_cli.main import main
from cinesr_workers.worker import Worker

def lost(*_):
    raise RuntimeError("CUDA error: unspecified launch failure")

torch.cuda.device_count, torch.cuda.is_available, torch.cuda.init = lambda: 1, lambda: False, lost
Worker._worker_row = lost  # which asks the GPU for its free memory
main()
"""
    command = [sys.executable, "-c", program, "worker", "--data-dir", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "runs on the CPU. The GPU cannot be used: CUDA error: unspecified" in done.stderr
    assert done.returncode == 1
    assert "The worker on cpu ends after RuntimeError" in done.stderr
