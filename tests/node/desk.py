"""A node with no threads, network or neural network: each step happens when a test asks for it."""

import copy

import numpy as np
import torch
from sqlalchemy import update

from cinesr.dicom.instance import to_bytes
from cinesr.dicom.reading import read_header
from cinesr.node import open_node
from cinesr.node.db.tables import Table
from cinesr.node.delivery import queue as deliveries
from cinesr.node.ingest.intake import Intake
from cinesr.node.ingest.planning import Planner
from cinesr.node.jobs import queries, retention
from cinesr.node.settings import Settings
from cinesr.node.tasks import leases
from cinesr.node.tasks.slice_files import store_result
from cinesr.phantom import Phantom
from cinesr.pipeline import round_to_stored
from cinesr_service.scp.quiet_period import Silence
from cinesr_service.scu.outbox import Outbox

_series = {}


def series(slices=2, phases=4, seed=0, series_number=1, **changes):
    """A tiny phantom's images, slice by slice. A change to None removes the attribute."""
    phantom = Phantom(slices, phases, (32, 32), seed=seed, series_number=series_number)
    if phantom not in _series:
        _series[phantom] = phantom.datasets()
    images = copy.deepcopy(_series[phantom])
    for image in images:
        for keyword, value in changes.items():
            delattr(image, keyword) if value is None else setattr(image, keyword, value)
    return images


class Desk:
    def __init__(self, **settings):
        self.settings = {"pacs": "PACS@127.0.0.1:1", "min_free_mb": 0}
        self.node = None
        self.sent = []  # (destination, Identity)
        self.restart(**settings)

    def restart(self, **settings):
        if self.node:
            self.node.close()
        self.settings |= settings
        self.node = open_node(Settings(**self.settings), create=True)
        self.intake, self.planner = Intake(self.node), Planner(self.node)
        self.outbox = Outbox(self.node, Silence(self.node.settings))
        self.planner.reroute()

    def receive(self, images, calling_ae="SCANNER", quiet=True, released=True):
        for image in images:
            content = image if isinstance(image, bytes) else to_bytes(image)
            self.intake.admit(read_header(content), content, calling_ae)
        self.plan(quiet, released)

    def plan(self, quiet=True, released=True):
        for job_id, _ in self.planner.unplanned():
            self.planner.plan(job_id, lambda: quiet, lambda: released)

    def claim(self, worker="worker"):
        return leases.claim(self.node, worker)

    def complete(self, lease, rounding=0):
        """Doubles each pixel; `rounding` stands for another device's arithmetic."""
        source = lease.work.decode(self.node.spool)
        pixels = np.kron(source.loop.pixels, np.ones((2, 2), np.float32)) + rounding
        result = store_result(self.node.spool, round_to_stored(torch.tensor(pixels), source))
        leases.complete(self.node, lease, result, 0.1)

    def compute(self, rounding=0):
        while lease := self.claim():
            self.complete(lease, rounding)

    def deliver(self, destination="pacs", commitment=False):
        """Does what a sender does, for a destination that stores all. Returns what it was sent."""
        before = len(self.sent)
        while (attempt := deliveries.next_attempt(self.node, destination)) and (
            attempt.state == "pending"
        ):
            try:
                for task_id, _ in deliveries.owed_slices(self.node, attempt):
                    self.deliver_slice(attempt, task_id)
                deliveries.finish(self.node, attempt, 0.1, commitment=commitment)
            except deliveries.Superseded:
                continue
        return [identity for _, identity in self.sent[before:]]

    def deliver_slice(self, attempt, task_id, confirm=True):
        with self.outbox.images(task_id, attempt.generation, classic=False) as images:
            made = [image.identity for image in images]
        owed = deliveries.offer(self.node, attempt, task_id, made)
        self.sent += [(attempt.destination, one) for one in made if one.sop_instance_uid in owed]
        if confirm:
            deliveries.confirm(self.node, attempt, owed)

    def run(self, images=(), rounding=0, **options):
        self.receive(images, **options)
        self.compute(rounding)
        return self.deliver()

    def let_days_pass(self, days):
        retention.add_uptime(self.node, 0)
        retention.purge(self.node, retention.add_uptime(self.node, days * retention.DAY_S))

    def step_clock(self, seconds):
        """A test cannot set the clock, but moving every stored time the other way is the same."""
        with self.node.database.write() as transaction:
            for table in Table.metadata.tables.values():
                times = [c for c in table.columns if c.name == "at" or c.name.endswith("_at")]
                if times:
                    transaction.execute(update(table).values({c: c - seconds for c in times}))

    def detail(self, job_id=1):
        return queries.show_job(self.node, job_id)

    def job(self, job_id=1):
        return self.detail(job_id).job

    def jobs(self):
        return queries.list_jobs(self.node).jobs[::-1]

    def files(self, pattern="*"):
        return list(self.node.spool.folder.glob(pattern))
