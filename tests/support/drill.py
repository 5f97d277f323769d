"""A working node with a scanner and a PACS, and the seeded faults that strike it. Linux only."""

import itertools
import os
import random
import resource
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from pydicom import uid
from pynetdicom import AE

from cinesr.dicom.cine.stacks import DefectKind
from cinesr.errors import CinesrError
from cinesr.node.jobs import actions, queries
from cinesr.node.monitoring import counters as totals
from cinesr.node.monitoring import health
from cinesr.phantom import Phantom
from tests.support.peers import Postgres, Redis, WorkerProcess, wait_until
from tests.support.scripted_pacs import ScriptedPacs
from tests.support.service_fixture import ServiceFixture

LEASE_S = 3
BUSY = ("receiving", "processing", "sending")


class RetryingScanner(threading.Thread):
    """Sends series after series, and tries again whatever was not acknowledged."""

    def __init__(self, site, seed):
        super().__init__(daemon=True)
        self.site, self.chance = site, random.Random(seed)
        self.acknowledged = {}  # series UID, by SOP Instance UID
        self.finishing = threading.Event()

    def run(self):
        for number in itertools.count():
            images = Phantom(self.chance.randint(1, 3), 4, (96, 96), seed=number).datasets()
            if self.chance.random() < 0.3:
                self.chance.shuffle(images)
            images += self.chance.sample(images, self.chance.randint(0, 2))
            while images:
                self.send_some(images, self.chance.choice([4, 100]))
                time.sleep(self.chance.uniform(0.05, 0.8))
            if self.finishing.is_set():
                return

    def send_some(self, images, most):
        ae = AE("SCANNER")
        ae.dimse_timeout = 5  # on a busy machine, send_c_store now and then misses its answer
        ae.add_requested_context(uid.MRImageStorage, uid.ExplicitVRLittleEndian)
        association = ae.associate("127.0.0.1", self.site.port, ae_title=self.site.ae_title)
        with suppress(RuntimeError):  # the association has ended
            for image in images[:most]:
                if association.send_c_store(image).get("Status") != 0:
                    break
                self.acknowledged[image.SOPInstanceUID] = images.pop(0).SeriesInstanceUID
        association.release()


class Drill:
    """A service with its own worker, a second worker, a scanner and a PACS."""

    def __init__(self, folder, seed, *, shared, **settings):
        self.folder, self.chance, self.stack = Path(folder), random.Random(seed), ExitStack()
        self.seed, self.shared, self.settings = seed, shared, settings
        self.faults = [
            self.kill_service,
            self.terminate_service,
            self.kill_worker,
            self.stall_worker,
            self.fill_disk,
            self.lose_messages,
            self.stop_pacs,
            self.hang_pacs,
            self.fail_half_way,
            *([self.restart_redis, self.restart_database] if shared else []),
        ]

    def __enter__(self):
        with ExitStack() as stack:
            start = stack.enter_context
            self.pacs = start(ScriptedPacs())
            settings = {"lease_s": LEASE_S, "quiet_s": 0.3, "quiet_unreleased_s": 2} | self.settings
            settings["destinations"] = [
                {"name": "pacs", "address": self.pacs.address, "timeout_s": 4}
            ]
            if self.shared:
                self.postgres, self.redis = start(Postgres()), start(Redis(self.folder / "redis"))
                settings |= {"database_url": self.postgres.url, "broker_url": self.redis.url}
            env = {"OMP_NUM_THREADS": "1"}
            self.site = start(ServiceFixture(self.folder / "site", workers=1, env=env, **settings))
            self.worker = start(WorkerProcess(self.folder / "worker", self.site))
            self.scanner = RetryingScanner(self.site, self.seed)
            self.stack = stack.pop_all()
        self.scanner.start()
        return self

    def __exit__(self, *failure):
        self.scanner.finishing.set()
        return self.stack.__exit__(*failure)

    def strike(self, number):
        """Every kind comes once, in a seeded order, before any comes again."""
        struck = Counter()
        rounds = (self.chance.sample(self.faults, len(self.faults)) for _ in itertools.count())
        for fault in itertools.islice(itertools.chain.from_iterable(rounds), number):
            time.sleep(self.chance.uniform(0, 1))
            fault()
            struck[fault.__name__] += 1
            if not self.worker.running:
                self.worker.start()
        return struck

    def kill_service(self):
        self.restart_service(signal.SIGKILL)

    def terminate_service(self):
        self.restart_service(signal.SIGTERM)

    def restart_service(self, how):
        children = psutil.Process(self.site.process.pid).children()
        self.site.process.send_signal(how)
        self.site.process.wait(30)
        wait_until(lambda: not any(map(_is_alive, children)), "no orphan to be left", timeout=30)
        self.site.ready = "/healthz"
        self.site.start()

    def kill_worker(self):
        with suppress(psutil.NoSuchProcess):
            self.busy_worker().kill()

    def stall_worker(self):
        with suppress(psutil.NoSuchProcess):
            (worker := self.busy_worker()).suspend()
            time.sleep(LEASE_S + 1.5)
            worker.resume()

    def fill_disk(self):
        """Every write to a file fails, in every process of the node."""
        for limit, seconds in (0, self.chance.uniform(0.5, 2)), (resource.RLIM_INFINITY, 0):
            for process in [psutil.Process(self.site.process.pid), *self.workers()]:
                with suppress(psutil.NoSuchProcess):
                    process.rlimit(psutil.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            time.sleep(seconds)

    def lose_messages(self):
        for _ in range(50):
            if self.shared:
                self.redis.flush()
            for message in self.site.data_dir.glob("broker/*.msg"):
                with suppress(FileNotFoundError):
                    os.truncate(message, 0)
            time.sleep(0.02)

    def restart_redis(self):
        self.redis.kill()
        time.sleep(self.chance.uniform(0, 2))
        self.redis.start()

    def restart_database(self):
        self.postgres.stop(self.chance.choice([signal.SIGINT, signal.SIGQUIT]))  # or as in a crash
        time.sleep(self.chance.uniform(0, 2))
        self.postgres.start()

    def stop_pacs(self):
        self.pacs.stop()
        time.sleep(self.chance.uniform(0.5, 3))
        self.pacs.start()

    def hang_pacs(self):
        self.misbehave("hang")

    def fail_half_way(self):
        self.misbehave(self.chance.choice([0xA700, "abort", "store and abort"]))

    def misbehave(self, answer):
        at = len(self.pacs.offers) + self.chance.randint(1, 4)
        self.pacs.answer = lambda n: answer if n == at else 0
        wait_until(lambda: len(self.pacs.offers) >= at, "the PACS to be sent something")

    def workers(self):
        own = psutil.Process(self.site.process.pid).children()
        return own + ([psutil.Process(self.worker.process.pid)] if self.worker.running else [])

    def busy_worker(self, among=None):
        """Waits to catch a worker in the middle of a slice."""

        def caught():
            with suppress(CinesrError):
                busy = [w.name for w in health.live_workers(self.site.node) if w.job_id]
                pids = {int(name.rpartition(":")[2]) for name in busy}
                return [worker for worker in among or self.workers() if worker.pid in pids]

        return wait_until(caught, "a worker to take a slice", interval=0.02)[0]

    def takeover_s(self):
        """From killing the worker that nothing supervises until another has taken its slice."""
        worker = psutil.Process(self.worker.process.pid)
        while True:
            self.busy_worker([worker]).suspend()
            name = f":{worker.pid}"
            with suppress(CinesrError):  # it may have stopped with SQLite locked
                live = health.live_workers(self.site.node)
                if job_id := next((w.job_id for w in live if w.name.endswith(name)), None):
                    break
            worker.resume()
        self.worker.kill()
        started = time.monotonic()

        def taken():
            slices = queries.show_job(self.site.node, job_id).slices
            return any(piece.tries > 1 for piece in slices)

        wait_until(taken, "another worker to take the slice")
        return time.monotonic() - started

    def verdict(self):
        """Lets the node come to rest, and returns what is wrong and some figures."""
        self.scanner.finishing.set()
        wait_until(lambda: not self.scanner.is_alive(), "the last image to be acknowledged")
        jobs = self.jobs_at_rest()
        held = {job.series_instance_uid: job for job in jobs if job.state == "held"}
        wrong = [
            f"job {job.id} is {job.state}: {job.reason}"
            for job in jobs
            if job.state not in ("delivered", "held")
        ]
        wrong += [f"{one} is lost" for one, series in self.missing().items() if series not in held]
        # Every series was sent whole, so any held one must come through as well. A fault between
        # its last image and the release leaves a stack that only a person knows to be whole.
        for job in held.values():
            holds = queries.show_job(self.site.node, job.id).holds
            with suppress(CinesrError):
                if broke_off := [hold.id for hold in holds if hold.kind == DefectKind.BROKE_OFF]:
                    actions.release(self.site.node, job.id, "the drill", broke_off)
                actions.retry(self.site.node, job.id, "the drill")
        wrong += [
            f"job {j.id} stays {j.state}: {j.reason}"
            for j in self.jobs_at_rest()
            if j.state != "delivered"
        ]
        wrong += [f"{one} never came back" for one in self.missing()]
        wrong += [
            f"{one} had two contents" for one, seen in self.pacs.contents.items() if len(seen) > 1
        ]
        if len(self.pacs.stored) > len(self.scanner.acknowledged):
            wrong.append("an image came back under two UIDs")
        if "Traceback" in (log := self.site.log + self.worker.log) or "met a fault" in log:
            wrong.append("a log shows a bug")
        counters = totals.read_totals(self.site.node).counters
        return wrong, {
            "series": len(jobs),
            "images acknowledged": len(self.scanner.acknowledged),
            "images delivered": len(self.pacs.stored),
            "images sent again": len(self.pacs.offers) - len(self.pacs.stored),
            "slices taken from a worker": counters["slices"]["abandoned"],
            "jobs held until a retry or a release": len(held),
        }

    def jobs_at_rest(self):
        with suppress(TimeoutError):
            wait_until(
                lambda: not any(map(health.backlog(self.site.node).jobs.get, BUSY)), timeout=240
            )
        jobs, offset = [], 0
        while offset is not None:
            page = queries.list_jobs(self.site.node, offset=offset, limit=queries.MAX_PAGE)
            jobs, offset = jobs + page.jobs, page.next_offset
        return jobs

    def missing(self):
        results = list(self.pacs.stored.values())
        sources = {result.SourceImageSequence[0].ReferencedSOPInstanceUID for result in results}
        return {
            one: series for one, series in self.scanner.acknowledged.items() if one not in sources
        }


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
