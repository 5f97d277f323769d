"""A worker process: one device, one loaded model, one slice at a time."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from importlib.metadata import version
from typing import NoReturn

import torch

from cinesr.node import open_node
from cinesr.node.db import tables
from cinesr.node.errors import SchemaError, UnavailableError
from cinesr.node.logs import describe
from cinesr.node.monitoring.health import task_counts
from cinesr.node.settings import Settings
from cinesr.node.signals import on_termination
from cinesr.node.tasks import leases
from cinesr.node.tasks.broker import WAKE_UP, make_celery
from cinesr.node.tasks.leases import Lease
from cinesr.self_test import run_self_test
from cinesr_workers.tasks import LeaseLost, Models, process

log = logging.getLogger("cinesr.worker")
HEARTBEATS_PER_LEASE = 5
SHUTDOWN_S = 10  # to hand a slice back; after that its lease runs out instead


class Worker:
    def __init__(self, settings: Settings, index: int = 0) -> None:
        """With the device `auto`, workers with successive indices take successive GPUs."""
        self._node = open_node(settings)
        if not self._node.spool.folder.is_dir():
            raise UnavailableError(
                f"The service's spool is not in {settings.data_dir}; a worker needs the same "
                "--data-dir, on a shared volume if it runs on another machine."
            )
        device = settings.device
        if device == "auto" and torch.cuda.is_available():
            device = f"cuda:{index % torch.cuda.device_count()}"
        self_test = run_self_test(device)
        if self_test.unused_gpu:
            log.warning("This worker runs on the CPU. %s", self_test.unused_gpu)
        self._models = Models(settings.model, str(self_test.device))
        self._model = self._models.own
        self._celery = make_celery(settings)
        self._name = leases.worker_name(os.getpid())
        self._lease: Lease | None = None
        self._lost: Lease | None = None
        self._progress_s = 0.0
        self._claiming = threading.Lock()
        self._last_error = ""
        self._unwoken_heartbeats = 0

    def run(self) -> NoReturn:
        on_termination(self.shut_down)

        def wake_up() -> None:
            self._work()

        self._celery.task(wake_up, name=WAKE_UP, shared=False)
        self._celery.set_current()
        # Solo: no fork, which CUDA would not survive.
        controller = self._celery.WorkController(
            hostname=self._name,
            pool_cls="solo",
            concurrency=1,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        for duty in (self._heartbeat_loop, self._watchdog):
            threading.Thread(target=duty, daemon=True).start()
        log.info(
            "Worker %s has %s on %s.", self._name, self._model.checkpoint.name, self._model.device
        )
        controller.start()
        self.shut_down("The worker lost its broker for good; start it again.")

    def shut_down(self, error_message: str = "", *, blame_slice: bool = False) -> NoReturn:
        """Hand back the slice and end the process, from any thread."""
        status = 1 if error_message else 0
        if error_message:
            print(error_message, file=sys.stderr, flush=True)
        threading.Timer(SHUTDOWN_S, os._exit, [status]).start()
        with self._claiming, suppress(UnavailableError, SchemaError):
            if self._lease and not blame_slice:
                leases.requeue(self._node, self._lease)
            leases.reclaim_expired(self._node, dead_worker=self._name)
        os._exit(status)

    def _work(self) -> None:
        """Take slices until none is left. The message that woke us names none."""
        self._unwoken_heartbeats = 0
        try:
            while lease := self._claim():
                try:
                    process(self._node, lease, self._models, self._on_batch)
                finally:
                    self._lease = None
            self._last_error = ""
        except UnavailableError as error:  # the service will wake us again
            if self._last_error != str(error):
                log.warning("Worker %s waits: %s", self._name, error)
            self._last_error = str(error)
        except SchemaError as error:
            self.shut_down(str(error))
        except Exception:
            log.exception("A slice met a fault.")
            if self._model.device.type == "cuda":  # a CUDA fault spoils the whole process
                self.shut_down("The worker ends after a fault on its GPU; start it again.")

    def _claim(self) -> Lease | None:
        self._node.spool.check_free_space(share=0.5)  # the rest is for the database and the outbox
        with self._claiming:
            lease = leases.claim(self._node, self._name)
            self._progress_s, self._lease = time.monotonic(), lease
        return lease

    def _on_batch(self, _frames: int) -> None:
        self._progress_s = time.monotonic()
        if self._lost is self._lease:
            raise LeaseLost

    def _heartbeat_loop(self) -> None:
        while True:
            try:
                if (lease := self._lease) and not leases.renew(self._node, lease):
                    self._lost = lease
                with self._claiming:  # never after signing off
                    leases.heartbeat(self._node, self._worker_row())
                self._warn_if_never_woken()
            except UnavailableError:
                pass
            except SchemaError as error:
                self.shut_down(str(error))
            except Exception as error:  # without a heartbeat, nothing would wake or replace it
                device = self._model.device
                self.shut_down(
                    f"The worker on {device} ends after {describe(error)}; start it again."
                )
            time.sleep(self._node.settings.lease_s / HEARTBEATS_PER_LEASE)

    def _warn_if_never_woken(self) -> None:
        """Warns if work waits and no message comes, as when the worker has the wrong broker."""
        unwoken = not self._lease and task_counts(self._node)[0]
        self._unwoken_heartbeats = self._unwoken_heartbeats + 1 if unwoken else 0
        if self._unwoken_heartbeats == 2 * HEARTBEATS_PER_LEASE:
            log.warning(
                "Slices wait, but worker %s is not woken: check that the service runs, "
                "and that both reach the same broker_url.",
                self._name,
            )

    def _watchdog(self) -> None:
        """Ends a worker that hangs. It counts turns, so that a paused machine is not blamed."""
        stall_s, seen, turns = self._node.settings.stall_s, self._progress_s, 0
        while turns <= stall_s:
            time.sleep(1)
            turns = turns + 1 if self._lease and seen == self._progress_s else 0
            seen = self._progress_s
        self.shut_down(
            f"The worker finished no batch in {stall_s:g} s (stall_s).", blame_slice=True
        )

    def _worker_row(self) -> tables.WorkerRow:
        device, checkpoint = self._model.device, self._model.checkpoint
        free, total = torch.cuda.mem_get_info(device) if device.type == "cuda" else (0, None)
        return tables.WorkerRow(
            name=self._name,
            device=str(device),
            device_memory_bytes=total and total - free,
            device_memory_total_bytes=total,
            model=checkpoint.name,
            model_sha256=checkpoint.sha256,
            version=version("cinesr"),
        )
