"""A node with no threads, network or neural network: each step happens when a test asks for it."""

import copy
from types import SimpleNamespace

import numpy as np
import torch
from sqlalchemy import update

from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.instance import to_bytes
from cinesr.node import open_node
from cinesr.node.db.tables import Base
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery import receipts
from cinesr.node.ingest.associations import AssociationLog
from cinesr.node.ingest.intake import Intake
from cinesr.node.ingest.legacy_files import register_legacy_files
from cinesr.node.ingest.planning import Planner
from cinesr.node.jobs import queries, retention
from cinesr.node.settings import Settings
from cinesr.node.tasks import leases
from cinesr.node.tasks.slice_files import store_result
from cinesr.phantom import Phantom
from cinesr.pipeline import round_to_stored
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


class SynchronousNode:
    def __init__(self, **settings):
        self.settings = {"pacs": "PACS@127.0.0.1:1", "min_free_mb": 0}
        self.node = None
        self.sent = []  # (destination, DerivedIds)
        self.restart(**settings)

    def restart(self, **settings):
        if self.node:
            self.node.close()
        self.settings |= settings
        self.node = open_node(Settings(**self.settings), create=True)
        self.intake, self.planner = Intake(self.node), Planner(self.node)
        self.outbox, self.notes = Outbox(self.node), AssociationLog(self.node)
        register_legacy_files(self.node, self.intake)
        self.planner.resume()

    def receive(self, images, calling_ae="SCANNER", quiet=True, ending="release"):
        """One association, which ends with a "release" or an "abort", or is left "open"."""
        keys = []
        for image in images:
            content = image if isinstance(image, bytes) else to_bytes(image)
            self.intake.admit(header := read_header(content), content, calling_ae)
            keys.append(header.series_key)
        if ending == "release":
            self.notes.record_release(keys)
        elif ending == "abort" and keys:
            self.notes.record_abort(keys[-1])
        self.plan(quiet)

    def plan(self, quiet=True):
        self.notes.flush()
        senders = SimpleNamespace(is_quiet=lambda key: quiet)
        for study_id in self.planner.unplanned():
            self.planner.plan(study_id, senders)

    def claim(self, worker="worker"):
        return leases.claim(self.node, worker)

    def complete(self, lease, rounding=0):
        """Doubles each pixel; `rounding` stands for another device's arithmetic."""
        source = lease.work.decode(self.node.spool)
        pixels = np.kron(source.loop.pixels, np.ones((2, 2), np.float32)) + rounding
        stored = round_to_stored(torch.tensor(pixels), source)
        result = store_result(self.node.spool, lease.work, stored)
        leases.complete(self.node, lease, result, 0.1)

    def compute(self, rounding=0):
        while lease := self.claim():
            self.complete(lease, rounding)

    def deliver(self, destination="pacs", commitment=False, on_send=None):
        """Does what a sender does, for a destination that stores all. Returns what it was sent."""
        before = len(self.sent)
        while (attempt := deliveries.next_attempt(self.node, destination)) and (
            attempt.state == "pending"
        ):
            try:
                for task_id, _ in receipts.pending_slices(self.node, attempt):
                    self.deliver_slice(attempt, task_id, on_send=on_send)
                deliveries.finish(self.node, attempt, 0.1, commitment=commitment)
            except deliveries.Superseded:
                continue
        return [identity for _, identity in self.sent[before:]]

    def deliver_slice(self, attempt, task_id, confirm=True, on_send=None):
        with self.outbox.images(task_id, classic=False) as images:
            made = [image.ids for image in images]
            owed = receipts.record_before_sending(self.node, attempt, task_id, made)
            for image in images:
                if on_send and image.ids.sop_instance_uid in owed:
                    on_send(attempt.job_id, image.path.read_bytes())
        self.sent += [(attempt.destination, one) for one in made if one.sop_instance_uid in owed]
        if confirm:
            receipts.record_stored(self.node, attempt, owed)

    def run(self, images=(), rounding=0, **options):
        self.receive(images, **options)
        self.compute(rounding)
        self.plan(options.get("quiet", True))
        return self.deliver()

    def let_days_pass(self, days):
        retention.add_uptime(self.node, 0)
        retention.purge(self.node, retention.add_uptime(self.node, days * retention.DAY_S))

    def step_clock(self, seconds):
        """A test cannot set the clock, but moving every stored time the other way is the same."""
        with self.node.database.write() as transaction:
            for table in Base.metadata.tables.values():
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
