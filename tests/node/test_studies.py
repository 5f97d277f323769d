"""Studies as they are listed, shown and acted on, on both databases."""

import copy
import random
from contextlib import closing, nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread
from sqlalchemy import event

from cinesr.node.db.tables import Base
from cinesr.node.errors import JobError, UnknownStudyError
from cinesr.node.jobs import actions as job_actions
from cinesr.node.jobs import queries
from cinesr.node.jobs.search import search_text
from cinesr.node.jobs.states import Action
from cinesr.node.studies.actions import Scope, act
from cinesr.node.studies.detail import show_study
from cinesr.node.studies.listing import list_studies
from tests.support.layouts import a_series_a_slice
from tests.support.many_jobs import add_old_jobs
from tests.support.synchronous_node import SynchronousNode, series
from tests.support.variants import changed

RESEARCH = [{"name": "research", "address": "RESEARCH@127.0.0.1:2"}]


@pytest.fixture
def lone_sync_node(tmp_path):
    """On SQLite alone, for what asks the database nothing new."""
    sync_node = SynchronousNode(data_dir=tmp_path)
    yield sync_node
    sync_node.node.close()


def do(sync_node, action, study_id=1, hold_ids=None, **scope):
    act(sync_node.node, study_id, Action(action), "a test", Scope(**scope), hold_ids)
    return show_study(sync_node.node, study_id)


def stacks(sync_node, study_id=1):
    [listed] = (one for one in list_studies(sync_node.node).studies if one.id == study_id)
    assert listed == show_study(sync_node.node, study_id).study
    return [(stack.verdict, stack.line) for stack in listed.stacks]


def test_a_search_takes_any_part_in_any_case_and_any_uid(sync_node):
    names = {"SpecificCharacterSet": "ISO_IR 192", "AccessionNumber": "50%_A"}
    [sent, *_] = sync_node.run(images := series(PatientName="STRAßE^Ærin^Юлия", **names))
    sync_node.run(series(seed=1))

    def found(search, **filters):
        return [
            study.id for study in list_studies(sync_node.node, search=search, **filters).studies
        ]

    uids = [images[0].StudyInstanceUID, images[0].SeriesInstanceUID]
    uids += [sent.series_instance_uid, sent.sop_instance_uid]
    for text in "rasse", "ærin, STRAßE", "юЛИ", "0%_a", "tom-0", images[3].SOPInstanceUID, *uids:
        assert found(text) == [1], text
    assert found(" phantom ", state="delivered") == [2, 1]
    assert found("5_%") == found("' OR 1=1 --\0") == found("ærin", state="held") == []
    assert list_studies(sync_node.node, limit=1).next_offset == 1

    sync_node.let_days_pass(30)
    assert found("rasse") == []
    assert [found(uid) for uid in uids] == [[1]] * 4
    purged = show_study(sync_node.node, 1)
    assert (purged.study.patient_name, purged.actions) == ("", ["withdraw"])
    assert stacks(sync_node) == [("delivered", "short axis: 2 of 2 slices in pacs")]
    [derived] = do(sync_node, "withdraw").destinations[0].series
    assert (derived.series_number, derived.description, len(derived.stored)) == (100001, "SR …", 8)


@given(st.text(st.characters(categories=["Lu", "Ll"]), min_size=1), st.data())
def test_any_part_of_a_name_is_found_in_it(name, data):
    part = name[data.draw(st.slices(len(name)).map(lambda s: slice(s.start, s.stop)))]
    assert search_text(part) in search_text(name)


def test_no_query_of_the_list_or_a_search_scans_a_table_that_grows(tmp_path):
    add_old_jobs(tmp_path, 60, kept=20)
    with (
        closing(SynchronousNode(data_dir=tmp_path).node) as node,
        node.database.connect() as connection,
    ):
        asked = []

        def note(_connection, _cursor, statement, parameters, *_):
            asked.append((statement, parameters))

        event.listen(connection.engine, "before_cursor_execute", note)
        for search in "", "old-1", "2.25.37", "2.25.999":
            for state in "", "held", "delivered":
                list_studies(node, search=search, state=state)
        show_study(node, 60)
        event.remove(connection.engine, "before_cursor_execute", note)
        steps = {
            step[-1]
            for statement, parameters in asked
            for step in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
        }
    grows = Base.metadata.tables.keys() - {"identifiers"}
    scans = {step for step in steps if step.split()[0] == "SCAN" and step.split()[1] in grows}
    assert scans == {"SCAN studies USING INDEX ix_studies_created_at_id"}  # which ends with a page


def test_a_withdrawal_lists_what_was_sent_of_the_study_before_retention(lone_sync_node):
    sent = lone_sync_node.run(series())
    lone_sync_node.let_days_pass(30)
    sent += lone_sync_node.run(series(series_number=2))
    [pacs] = do(lone_sync_node, "withdraw", study_id=2).destinations
    stored = [uid for one in pacs.series for uid in one.stored]
    assert sorted(stored) == sorted(image.sop_instance_uid for image in sent)


def test_each_generation_is_named_as_its_images_are(lone_sync_node):
    sync_node, in_pacs = lone_sync_node, []
    sync_node.receive(series(series_number=7, SeriesDescription="SAx cine " + "long " * 11))
    for marker in "AI", "SR":
        sync_node.run()
        with sync_node.outbox.images(sync_node.detail().slices[0].id, classic=False) as images:
            image = dcmread(images[0].path)
        in_pacs.append((image.SeriesNumber, image.SeriesDescription, marker == "AI"))
        if marker == "AI":
            sync_node.restart(marker=marker)
            do(sync_node, "reprocess")
            line = "short axis: 0 of 2 slices sharpened; not yet in pacs; an earlier series in"
            assert stacks(sync_node) == [("processing", f"{line} pacs")]
            with pytest.raises(JobError, match="nothing to reprocess"):  # a second click
                do(sync_node, "reprocess")
    shown = show_study(sync_node.node, 1).destinations[0].series
    assert [(one.series_number, one.description, one.earlier) for one in shown] == in_pacs[::-1]


def test_an_action_keeps_to_its_stack_and_its_destination(sync_node):
    sync_node.restart(destinations=RESEARCH)
    rest = a_series_a_slice(series(slices=3))
    stress = series(slices=3, series_number=9, ProtocolName="Second")
    sync_node.run(rest[:8] + stress)
    first, second = (stack.id for stack in show_study(sync_node.node, 1).stacks)
    do(sync_node, "cancel", stack_id=first, destination="research")
    assert stacks(sync_node) == [
        ("partly delivered", "short axis: 2 of 2 slices in pacs; cancelled for research"),
        ("sending", "short axis: 3 of 3 slices in pacs; sending to research"),
    ]
    assert len(sync_node.run(rest[8:])) == 4
    assert len(sync_node.deliver("research")) == 12  # no arrival undoes the cancellation
    do(sync_node, "resend", stack_id=first, destination="research")
    assert (len(sync_node.deliver("research")), sync_node.deliver()) == (12, [])
    assert stacks(sync_node)[0] == ("delivered", "short axis: 3 of 3 slices in pacs and research")
    do(sync_node, "resend", stack_id=second)
    assert len(sync_node.deliver()) == 12
    do(sync_node, "cancel")
    assert sync_node.job(3).reason == "Cancelled by a test. Delivered to pacs."


@pytest.mark.parametrize(
    ("action", "scope", "cause"),
    [
        ("withdraw", {"stack_id": 1}, "covers the whole study"),
        ("release", {"destination": "pacs"}, "for all destinations alike"),
        ("resend", {"stack_id": 7}, "has no stack 7"),
        ("resend", {"destination": "pax"}, r"no such destination \(it has pacs\)"),
        ("retry", {}, "Study 1 has nothing to retry"),
    ],
)
def test_an_action_that_does_not_apply_is_refused_with_the_cause(
    lone_sync_node, action, scope, cause
):
    lone_sync_node.run(series())
    with pytest.raises(JobError, match=cause):
        do(lone_sync_node, action, **scope)
    with pytest.raises(UnknownStudyError):
        do(lone_sync_node, action, 2**70)


def test_an_action_that_fails_for_one_series_is_done_to_none(lone_sync_node, monkeypatch):
    lone_sync_node.run(a_series_a_slice(series()))
    resend = job_actions.resend

    def all_but_the_last(node, job_id, *more, **options):
        resend(node, job_id if job_id == 1 else 99, *more, **options)

    monkeypatch.setattr(job_actions, "resend", all_but_the_last)
    with pytest.raises(JobError):
        do(lone_sync_node, "resend")
    assert lone_sync_node.deliver() == []


def test_a_release_lifts_what_was_shown_and_does_not_let_siblings_go_alone(lone_sync_node):
    sync_node, images = lone_sync_node, a_series_a_slice(series(slices=3))
    sync_node.receive(images)
    other = changed(copy.deepcopy(images[4:8]), PixelData=bytes(len(images[0].PixelData)))
    assert sync_node.run(other) == []
    holds = {hold.kind: hold for hold in show_study(sync_node.node, 1).holds}
    assert {kind: (hold.series, hold.releasable) for kind, hold in holds.items()} == {
        "changed_copy": ("series 2", True),
        "sibling_held": ("series 1, 3", False),
    }
    with pytest.raises(JobError, match="no such hold"):
        do(sync_node, "release", hold_ids=holds["sibling_held"].ids)
    do(sync_node, "release")
    assert len(sync_node.run()) == 12


def test_a_shadow_result_is_a_stack_that_one_resend_sends(lone_sync_node):
    sync_node = lone_sync_node
    sync_node.restart(shadow=True)
    assert sync_node.run(a_series_a_slice(series())) == []
    detail = show_study(sync_node.node, 1)
    assert stacks(sync_node) == [("shadow", "short axis: 2 of 2 slices sharpened")]
    assert (detail.study.skipped, detail.holds, detail.offers[0].first_sending) == ([], [], True)
    do(sync_node, "resend")
    assert len(sync_node.run()) == 8
    assert stacks(sync_node) == [("delivered", "short axis: 2 of 2 slices in pacs")]


def test_one_release_sends_a_backlog(lone_sync_node):
    sync_node = lone_sync_node
    sync_node.restart(pacs=None)
    sync_node.run(a_series_a_slice(series()))
    sync_node.restart(pacs="PACS@127.0.0.1:1")
    assert sync_node.run() == []
    [hold] = show_study(sync_node.node, 1).holds
    assert (hold.kind, hold.series, hold.releasable) == ("backlog", "series 1\N{EN DASH}2", True)
    do(sync_node, "release", hold_ids=hold.ids)
    assert len(sync_node.run()) == 8


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_offered_is_accepted_and_nothing_else_is(lone_sync_node, seed):
    sync_node, dice = lone_sync_node, random.Random(seed)
    sync_node.restart(destinations=RESEARCH, shadow=seed == 3)
    images = a_series_a_slice(series(slices=3))
    twin = changed(copy.deepcopy(images[:4]), PatientID="OTHER")
    arrivals = [
        images[:4],
        images[4:7],
        images[7:],
        twin,
        series(SeriesDescription="4CH", series_number=9),
    ]
    sync_node.receive(arrivals[0])
    for _ in range(25):
        dice.choice(
            [lambda: sync_node.receive(dice.choice(arrivals)), sync_node.run, sync_node.plan]
        )()
        offer, action = dice.choice(show_study(sync_node.node, 1).offers), dice.choice(list(Action))
        if offer.actions and dice.random() < 0.6:
            action = dice.choice(offer.actions)
        scope = {"stack_id": offer.stack_id, "destination": offer.destination}
        with nullcontext() if action in offer.actions else pytest.raises(JobError):
            do(sync_node, action, **scope)


def test_jobs_are_listed_by_the_name_or_the_digest_of_their_weights(sync_node):
    sync_node.run(series() + series(seed=1, SeriesDescription="4CH"))
    digest = sync_node.detail().pins.weights_sha256

    def found(model):
        return [job.id for job in queries.list_jobs(sync_node.node, model=model).jobs]

    assert found("default") == found(digest[:8].upper()) == found(digest) == [1]
    assert found("fault") == found(digest[1:9]) == found("%") == []
