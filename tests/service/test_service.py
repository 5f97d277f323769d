"""The processes of a node: their deaths, their replacement and their ending."""

import json
import signal
from pathlib import Path

import psutil

from cinesr.node.monitoring import health
from cinesr.node.tasks import leases
from tests.support.peers import StoreScp, cinesr, free_port, wait_until
from tests.support.scripted_pacs import ScriptedPacs
from tests.support.service_fixture import ServiceFixture, new_series


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_dead_or_frozen_worker_is_replaced_and_none_outlives_the_service(start, tmp_path):
    pacs = start(StoreScp(tmp_path / "pacs"))
    site = start(ServiceFixture(tmp_path / "site", workers=1, pacs=pacs.address, lease_s=2))
    service = psutil.Process(site.process.pid)
    for fault in (signal.SIGKILL, signal.SIGSTOP):
        [worker] = service.children()
        worker.send_signal(fault)
        site.store(images := new_series())
        site.reach(images, "delivered")
        assert has_ended(worker)
    assert "libtorch" not in Path(f"/proc/{service.pid}/maps").read_text()
    [worker] = service.children()
    site.kill()
    wait_until(lambda: has_ended(worker), "the worker to follow its service", timeout=30)
    assert health.live_workers(site.node) == []


def test_sigterm_ends_it_though_the_pacs_hangs_and_the_next_start_goes_on(start, tmp_path):
    pacs = start(ScriptedPacs(lambda n: "hang" if n == 3 else 0))
    site = start(ServiceFixture(tmp_path / "site", pacs=pacs.address, retention_days=0))
    site.store(images := new_series())
    wait_until(lambda: len(pacs.offers) == 3, "the PACS to hang")
    site.process.terminate()
    assert site.process.wait(30) == 0
    site.start()
    wait_until(lambda: site.detail(images).job.purged, "delivery, and then retention")
    assert [len(digests) for digests in pacs.contents.values()] == [1] * 8
    wait_until(lambda: not list(site.node.spool.folder.iterdir()), "an empty spool")

    listed = json.loads(site.cli("jobs", "withdraw", 1, "--json").stdout)
    assert sorted(listed["sent"][0]["stored"]) == sorted(pacs.stored)


def test_a_slice_that_a_vanished_worker_holds_is_queued_again(start, tmp_path):
    site = start(ServiceFixture(tmp_path / "site", computing=False, lease_s=1))
    site.store(new_series(slices=1))
    first, second = (wait_until(lambda: leases.claim(site.node, "a")) for _ in range(2))
    assert (second.work.task_id, second.token) == (first.work.task_id, first.token + 1)


def test_a_device_that_is_not_there_stops_the_start(tmp_path):
    ports = ["--port", free_port(), "--http-port", free_port()]
    done = cinesr("serve", "--data-dir", tmp_path, *ports, "--device", "cuda:63")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("There is no device cuda:63")
    assert "Traceback" not in done.stderr
