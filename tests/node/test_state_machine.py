"""Arrivals, aborts, copies, renames, restarts and actions in any order break no promise.

What counts as a hole is worked out here from what was sent, without the node's verdict.
"""

import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from io import BytesIO

import pydicom
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from sqlalchemy import select

from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.instance import to_bytes
from cinesr.node.db.tables import Hold, InstanceRow, Job
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from tests.support.synchronous_node import SynchronousNode, series
from tests.support.variants import changed

SLICES, PHASES = 4, 2
IMAGES = range(SLICES * PHASES)
FOR_A_PERSON = {
    "cancelled",
    "withdrawn",
    "other_patient",
    "patient_changed",
    "study_withdrawn",
    "changed_copy",
}
MOSTLY = {
    "patient": st.sampled_from("AAAAAAAB"),
    "name": st.sampled_from(["Ann"] * 6 + ["Ann^^^", "Bea"]),
}
OPENINGS = [  # slices, how their association ends, and refused images
    ((0,), "release", ()),
    ((0, 1, 3), "release", ()),
    ((0, 1), "abort", ()),
    ((0, 1, 2), "release", (7,)),
]
SELECTIONS = st.one_of(
    st.lists(st.integers(0, SLICES - 1), min_size=1, unique=True).map(
        lambda slices: [PHASES * n + phase for n in slices for phase in range(PHASES)]
    ),
    st.integers(0, SLICES - 1).map(lambda n: list(IMAGES[PHASES * n :][:PHASES])),
    st.integers(1, len(IMAGES)).map(lambda count: list(IMAGES[:count])),
    st.lists(st.sampled_from(IMAGES), min_size=1, max_size=3),
)


@cache
def image(number, apart, patient, name):
    dataset = series(SLICES, PHASES, PatientID=patient, PatientName=name)[number]
    if apart:
        changed([dataset], SeriesNumber=number // PHASES, SeriesInstanceUID=f"1.{number // PHASES}")
    return to_bytes(dataset)


class StudyMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.sync_node = SynchronousNode(data_dir=self.folder.name)
        self.apart, self.rounding = False, 0
        # By patient:
        self.acknowledged, self.refused = defaultdict(set), defaultdict(set)
        self.accepted = defaultdict(set)  # the kinds of hole that a person has released
        self.broken = set()
        self.decisions = {}  # the job of each standing hold that only a person lifts
        self.stopped = defaultdict(set)  # what a person did to each job, and has not undone
        self.contents, self.identities, self.frames = {}, {}, {}

    @initialize(apart=st.booleans(), opening=st.sampled_from(OPENINGS))
    def begin(self, apart, opening):
        """Chance alone would seldom leave one hole by itself, as later sendings tend to fill it."""
        self.apart, (slices, ending, refused) = apart, opening
        for number in refused:
            self.refuse(number)
        numbers = [number for number in IMAGES if number // PHASES in slices]
        self.send(numbers, ending, True, "A", "Ann")

    @rule(
        numbers=SELECTIONS,
        ending=st.sampled_from(["release", "release", "abort", "open"]),
        pause=st.sampled_from([True, True, False]),
        **MOSTLY,
    )
    def send(self, numbers, ending, pause, patient, name):
        if ending == "release":
            self.broken.discard(patient)
        elif ending == "abort" and numbers[-1] not in self.acknowledged[patient]:
            self.broken.add(patient)
        self.acknowledged[patient].update(numbers)
        images = [image(number, self.apart, patient, name) for number in numbers]
        self.sync_node.receive(images, quiet=pause, ending=ending)
        self.work(pause)

    @rule(number=st.sampled_from(IMAGES))
    def refuse(self, number):
        self.refused["A"].add(number)
        self.sync_node.notes.record_refusal(read_header(image(number, self.apart, "A", "Ann")))
        self.sync_node.notes.flush()

    @rule(rounding=st.integers(0, 1))
    def restart_on_another_processor(self, rounding):
        self.rounding = rounding
        self.sync_node.restart()

    @rule(
        action=st.sampled_from(
            ["release"] * 4 + ["retry", "retry", "resend", "cancel", "reprocess", "withdraw"]
        ),
        choice=st.integers(0, 7),
        then_work=st.booleans(),
    )
    def act(self, action, choice, then_work):
        possible = [
            job for job in self.sync_node.jobs() if action in self.sync_node.detail(job.id).actions
        ]
        if possible:
            self.perform(action, possible[choice % len(possible)])
        if then_work:
            self.work()

    @rule()
    def let_retention_pass(self):
        before = self.sync_node.jobs()
        self.sync_node.let_days_pass(8)
        for job in before:
            if not job.purged and self.sync_node.job(job.id).purged:
                patient = job.patient_id
                self.acknowledged[patient] -= set(self.numbers_of(job))
                if not self.acknowledged[patient]:
                    self.broken.discard(patient)
                    self.refused[patient].clear()
                    self.accepted[patient].clear()

    def perform(self, action, job):
        with suppress(JobError):
            result = getattr(actions, action)(self.sync_node.node, job.id, "a test")
            if action == "release":
                self.accepted[job.patient_id].update(hold.kind for hold in result)
                for hold in result:
                    self.decisions.pop(hold.id, None)
                self.stopped[job.id].discard("withdraw")
            elif action == "retry":
                self.decisions = {
                    n: hold for n, hold in self.decisions.items() if hold != (job.id, "cancelled")
                }
                self.stopped[job.id].discard("cancel")
            elif action == "cancel":
                self.stopped[job.id].add(action)
            elif action == "withdraw":
                for other in self.sync_node.jobs():
                    if other.patient_id == job.patient_id:
                        self.stopped[other.id].add(action)

    def numbers_of(self, job):
        first = PHASES * int(job.series_instance_uid[2:]) if self.apart else 0
        return IMAGES[first:][: PHASES if self.apart else None]

    def work(self, quiet=True):
        self.sync_node.plan(quiet)
        self.sync_node.compute(self.rounding)
        self.sync_node.plan(quiet)
        self.sync_node.deliver(on_send=self.check_sent)

    def check_sent(self, job_id, content):
        sent = pydicom.dcmread(BytesIO(content), stop_before_pixels=True)
        assert self.contents.setdefault(sent.SOPInstanceUID, content) == content
        identity = sent.PatientID, str(sent.PatientName).rstrip("^")
        assert self.identities.setdefault(sent.SeriesInstanceUID, identity) == identity
        frame = sent.SeriesInstanceUID, sent.InstanceNumber
        assert self.frames.setdefault(frame, sent.SOPInstanceUID) == sent.SOPInstanceUID
        assert not self.stopped[job_id]
        assert job_id not in {job for job, _ in self.decisions.values()}

        patient = sent.PatientID
        phases = Counter(number // PHASES for number in self.acknowledged[patient])
        assert phases[(sent.InstanceNumber - 1) // PHASES] == PHASES
        holes = {
            "sibling_held": min(phases.values()) < PHASES,
            "gap": max(phases) - min(phases) >= len(phases) and set(phases) != {0, 3},
            "broke_off": patient in self.broken,
            "images_refused": self.refused[patient] - self.acknowledged[patient],
        }
        assert {kind for kind, known in holes.items() if known} <= self.accepted[patient]

    @invariant()
    def no_hold_vanishes_and_no_image_is_lost(self):
        with self.sync_node.node.database.read() as transaction:
            rows = transaction.scalars(select(Hold).filter_by(lifted_at=None))
            standing = {row.id: (row.job_id, row.kind) for row in rows if row.kind in FOR_A_PERSON}
            query = select(InstanceRow.file).join(Job).where(InstanceRow.copy == 0, ~Job.purged)
            files = transaction.scalars(query).all()
        assert self.decisions.keys() <= standing.keys()
        self.decisions = standing
        kept = [file for file in files if file and self.sync_node.node.spool.path(file).exists()]
        assert len(kept) == sum(map(len, self.acknowledged.values()))

    def teardown(self):
        """Whatever happened, the whole study and a person's consent bring every frame through."""
        try:
            self.send(list(IMAGES), "release", True, "A", "Final")
            for _ in range(4):
                for job in self.sync_node.jobs():
                    if job.patient_id == "A" and job.state != "delivered":
                        self.no_hold_vanishes_and_no_image_is_lost()
                        self.perform("release", job)
                        self.perform("retry", job)
                self.work()
            final = [uid for uid, who in self.identities.items() if who == ("A", "Final")]
            assert {n - 1 for uid, n in self.frames if uid in final} == set(IMAGES)
        finally:
            self.sync_node.node.close()
            self.folder.cleanup()


TestStudy = StudyMachine.TestCase
TestStudy.settings = settings(max_examples=20, stateful_step_count=14)
