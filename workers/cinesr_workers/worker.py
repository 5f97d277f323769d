"""A worker process: one device, one loaded model, and one or two slices at a time."""

import logging
import os
import sys
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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


@dataclass(eq=False)
class _RunningSlice:
    lease: Lease
    lost: bool = False
    idle_s: int = 0  # since its last batch, as the watchdog counts
    overtaken: int = 0  # by how many slices that began after its last batch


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
        # While one slice is decoded, filtered, checked or stored, the other keeps the cores busy.
        has_spare_core = self._model.device.type == "cpu" and torch.get_num_threads() > 1
        self._max_slices = 2 if has_spare_core else 1
        self._threads = ThreadPoolExecutor(self._max_slices, "slice")
        self._running: dict[Future[None], _RunningSlice] = {}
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

    def shut_down(
        self, error_message: str = "", *, blamed: _RunningSlice | None = None
    ) -> NoReturn:
        """Hand back the slices and end the process, from any thread. `blamed` loses a try."""
        status = 1 if error_message else 0
        if error_message:
            print(error_message, file=sys.stderr, flush=True)
        threading.Timer(SHUTDOWN_S, os._exit, [status]).start()
        with self._claiming, suppress(UnavailableError, SchemaError):
            for running in self._slices():
                if running is not blamed:
                    leases.requeue(self._node, running.lease)
            leases.reclaim_expired(self._node, dead_worker=self._name)
        os._exit(status)

    def _work(self) -> None:
        """Take slices until none is left. The message that woke us names none."""
        self._unwoken_heartbeats = 0
        try:
            self._drain_queue()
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

    def _drain_queue(self) -> None:
        try:
            while self._start_slice() or self._await_slice():
                pass
        finally:  # a fault in one slice lets the other finish
            wait(self._running)
            self._running = {}

    def _start_slice(self) -> bool:
        """Returns whether there was room for the next slice, and one was queued."""
        others = self._running.values()
        if len(others) >= self._max_slices or not all(other.lease.shareable for other in others):
            return False
        self._node.spool.check_free_space(share=0.5)  # the rest is for the database and the outbox
        with self._claiming:
            if lease := leases.claim(self._node, self._name, only_shareable=bool(others)):
                for other in others:
                    other.overtaken += 1
                running = _RunningSlice(lease)
                arguments = self._node, lease, self._models, partial(self._on_batch, running)
                self._running[self._threads.submit(process, *arguments)] = running
        return lease is not None

    def _on_batch(self, running: _RunningSlice, _frames: int) -> None:
        """Counts as progress for the other slice too, whose batches may be waiting behind these.

        They are served in order, so one that a second slice overtakes was not waiting, but hangs.
        """
        running.idle_s = running.overtaken = 0
        for other in self._slices():
            if other.overtaken <= 1:
                other.idle_s = 0
        if running.lost:
            raise LeaseLost

    def _await_slice(self) -> bool:
        """Returns once a slice has ended, and raises its fault. False if none was running."""
        ended, _ = wait(self._running, return_when=FIRST_COMPLETED)
        for future in ended:
            del self._running[future]
            future.result()
        return bool(ended)

    def _slices(self) -> list[_RunningSlice]:
        """The slices under way, for any thread."""
        return [running for future, running in self._running.copy().items() if not future.done()]

    def _heartbeat_loop(self) -> None:
        while True:
            try:
                for running in self._slices():
                    running.lost = not leases.renew(self._node, running.lease)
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
        unwoken = not self._running and task_counts(self._node)[0]
        self._unwoken_heartbeats = self._unwoken_heartbeats + 1 if unwoken else 0
        if self._unwoken_heartbeats == 2 * HEARTBEATS_PER_LEASE:
            log.warning(
                "Slices wait, but worker %s is not woken: check that the service runs, "
                "and that both reach the same broker_url.",
                self._name,
            )

    def _watchdog(self) -> None:
        """Ends a worker that hangs. It counts turns, so that a paused machine is not blamed."""
        while not (stalled := self._count_second()):
            time.sleep(1)
        message = f"The worker finished no batch in {self._node.settings.stall_s:g} s (stall_s)."
        self.shut_down(message, blamed=stalled)

    def _count_second(self) -> _RunningSlice | None:
        """Returns a slice that has now been idle for too long."""
        for running in self._slices():
            running.idle_s += 1
            if running.idle_s > self._node.settings.stall_s + 1:
                return running
        return None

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
