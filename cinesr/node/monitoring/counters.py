"""Counters and histograms, kept in the database so that they outlive workers and purges."""

import math
from dataclasses import dataclass
from itertools import accumulate

from sqlalchemy import select

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Counter

OUTCOMES = {
    "images": ("stored", "duplicate", "conflict", "skipped", "own_output", "refused"),
    "series": ("delivered", "shadow", "skipped", "held", "failed"),
    "slices": ("done", "rejected", "failed", "abandoned"),
    "associations": ("rejected", "cut_off"),
}
PER_DESTINATION = ("images_sent", "send_failures")
STAGES = ("receive", "queue", "compute", "send", "end_to_end")
BOUNDS_S = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, math.inf)


@dataclass(frozen=True)
class Histogram:
    buckets: tuple[tuple[float, int], ...]  # (upper bound in seconds, cumulative count)
    sum_s: float


@dataclass(frozen=True)
class Totals:
    """Every counter and histogram, as read for one scrape."""

    counters: dict[str, dict[str, int]]  # by name, then by outcome or destination
    stages: dict[str, Histogram]


def observe(transaction: Transaction, stage: str, seconds: float) -> None:
    seconds = max(seconds, 0)  # the clock may have stepped back
    transaction.count(f"{stage}_s", str(next(bound for bound in BOUNDS_S if seconds <= bound)))
    transaction.count(f"{stage}_s", "sum", seconds)


def count(node: Node, name: str, label: str, amount: int = 1) -> None:
    with node.database.write() as transaction:
        transaction.count(name, label, amount)


def read_totals(node: Node) -> Totals:
    """Reads every counter. Each label is always present, so that a rate sees its first rise."""
    with node.database.read() as transaction:
        rows = transaction.execute(select(Counter.name, Counter.label, Counter.value))
        values = {(name, label): value for name, label, value in rows}
    destinations = tuple(destination.name for destination in node.settings.all_destinations)
    counters = {
        name: {label: int(values.get((name, label), 0)) for label in labels}
        for name, labels in {**OUTCOMES, **dict.fromkeys(PER_DESTINATION, destinations)}.items()
    }
    stages = {}
    for stage in STAGES:
        counts = accumulate(int(values.get((f"{stage}_s", str(bound)), 0)) for bound in BOUNDS_S)
        buckets = tuple(zip(BOUNDS_S, counts, strict=True))
        stages[stage] = Histogram(buckets, values.get((f"{stage}_s", "sum"), 0))
    return Totals(counters, stages)
