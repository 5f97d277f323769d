"""Separate `cinesr worker` processes, made to stop in the middle of a slice."""

import os
import signal
import subprocess
import sys

from cinesr.node.monitoring import health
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
