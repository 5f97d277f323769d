"""Probes and metrics. Each scrape reads the database, so workers need no exporter of their own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)

from cinesr.errors import CinesrError
from cinesr.node import Node
from cinesr.node.monitoring import health
from cinesr.node.monitoring.counters import PER_DESTINATION, read_totals
from cinesr_service.web.auth import ThisNode

router = APIRouter(default_response_class=PlainTextResponse)

_VERSION = version("cinesr")
_COUNTERS = {
    "images": "Images sent to this node.",
    "series": "Times that a job reached an outcome.",
    "slices": "Slices worked on; rejected ones failed the fidelity check.",
    "associations": "DICOM associations that were turned away.",
    "images_sent": "Derived images that a destination stored.",
    "send_failures": "Attempts at sending that failed.",
}


@router.get("/healthz")
async def alive() -> str:
    return "ok\n"


@router.get("/readyz")
def ready(node: ThisNode) -> Response:
    problems = health.why_not_ready(node)
    return PlainTextResponse("\n".join(problems or ["ok"]) + "\n", 503 if problems else 200)


@router.get("/metrics")
def metrics(node: ThisNode) -> Response:
    return Response(generate_latest(_Collector(node)), media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Collector:
    node: Node

    def collect(self) -> Iterator[Metric]:
        yield from PROCESS_COLLECTOR.collect()
        yield InfoMetricFamily("cinesr_build", "The service's release.", {"version": _VERSION})
        ready = not health.why_not_ready(self.node)
        yield _gauge("ready", "1 if a study sent now would be processed.", ready)
        for group in (_totals, _backlog, _destinations, _workers, _disk):
            with suppress(CinesrError):  # cinesr_ready reports it; the other groups still matter
                yield from group(self.node)


def _totals(node: Node) -> Iterator[Metric]:
    totals = read_totals(node)
    for name, meaning in _COUNTERS.items():
        label = "destination" if name in PER_DESTINATION else "outcome"
        counter = CounterMetricFamily(f"cinesr_{name}", meaning, labels=[label])
        for value, number in totals.counters[name].items():
            counter.add_metric([value], number)
        yield counter
    meaning = "Time in each stage, and end_to_end from a job's first image to its delivery."
    histogram = HistogramMetricFamily("cinesr_stage_seconds", meaning, labels=["stage"])
    for stage, times in totals.stages.items():
        buckets = [(f"{bound:g}".replace("inf", "+Inf"), number) for bound, number in times.buckets]
        histogram.add_metric([stage], buckets, times.sum_s)
    yield histogram


def _backlog(node: Node) -> Iterator[Metric]:
    backlog = health.backlog(node)
    yield _gauge("shadow", "1 if results are not sent, as shadow is set.", node.settings.shadow)
    yield _gauges("jobs", "Unfinished jobs.", "state", backlog.jobs)
    yield _gauges("oldest_job_age_seconds", "The oldest one's age.", "state", backlog.oldest_s)
    yield _gauge("queued_slices", "Slices that wait for a worker.", backlog.slices_queued)
    yield _gauge("running_slices", "Slices that a worker has.", backlog.slices_running)
    yield _gauge("fidelity_holds", "Rejected slices that await a person.", backlog.slices_rejected)


def _destinations(node: Node) -> Iterator[Metric]:
    known = health.destinations(node)
    up = {each.name: each.up for each in known if each.up is not None}
    pending = {each.name: each.pending for each in known}
    yield _gauges("destination_up", "1 if the last contact went well.", "destination", up)
    yield _gauges("destination_queued_jobs", "Jobs yet to be sent there.", "destination", pending)


def _workers(node: Node) -> Iterator[Metric]:
    workers = health.live_workers(node)
    yield _gauge("workers", "Workers that are alive.", len(workers))
    models = InfoMetricFamily("cinesr_model", "Weights in use.", labels=["name", "sha256"])
    for name, sha256 in sorted({(worker.model, worker.model_sha256) for worker in workers}):
        models.add_metric([name, sha256], {})
    yield models
    # By device, not by worker, whose name changes with every restart.
    used, size = Counter[str](), Counter[str]()
    for worker in workers:
        if worker.device_memory_total_bytes:
            used[worker.device] += worker.device_memory_bytes or 0
            size[worker.device] += worker.device_memory_total_bytes
    yield _gauges("device_memory_used_bytes", "GPU memory in use.", "device", used)
    yield _gauges("device_memory_size_bytes", "GPU memory in all.", "device", size)


def _disk(node: Node) -> Iterator[Metric]:
    free, size = node.spool.disk()
    reserve = node.settings.min_free_mb * 2**20
    yield _gauge("disk_free_bytes", "Free space on the spool's disk.", free)
    yield _gauge("disk_size_bytes", "That disk's size.", size)
    yield _gauge("disk_reserve_bytes", "With less free than this, images are refused.", reserve)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"cinesr_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"cinesr_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
