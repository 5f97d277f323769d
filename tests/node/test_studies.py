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
from tests.crowd import add_old_jobs
from tests.dicom.variants import changed
from tests.node.desk import Desk, series
from tests.node.layouts import a_series_a_slice

RESEARCH = [{"name": "research", "address": "RESEARCH@127.0.0.1:2"}]


@pytest.fixture
def lone_desk(tmp_path):
    """On SQLite alone, for what asks the database nothing new."""
    desk = Desk(data_dir=tmp_path)
    yield desk
    desk.node.close()


def do(desk, action, study_id=1, hold_ids=None, **scope):
    act(desk.node, study_id, Action(action), "a test", Scope(**scope), hold_ids)
    return show_study(desk.node, study_id)


def stacks(desk, study_id=1):
    [listed] = (one for one in list_studies(desk.node).studies if one.id == study_id)
    assert listed == show_study(desk.node, study_id).study
    return [(stack.verdict, stack.line) for stack in listed.stacks]


def test_a_search_takes_any_part_in_any_case_and_any_uid(desk):
    names = {"SpecificCharacterSet": "ISO_IR 192", "AccessionNumber": "50%_A"}
    [sent, *_] = desk.run(images := series(PatientName="STRAßE^Ærin^Юлия", **names))
    desk.run(series(seed=1))

    def found(search, **filters):
        return [study.id for study in list_studies(desk.node, search=search, **filters).studies]

    uids = [images[0].StudyInstanceUID, images[0].SeriesInstanceUID]
    uids += [sent.series_instance_uid, sent.sop_instance_uid]
    for text in "rasse", "ærin, STRAßE", "юЛИ", "0%_a", "tom-0", images[3].SOPInstanceUID, *uids:
        assert found(text) == [1], text
    assert found(" phantom ", state="delivered") == [2, 1]
    assert found("5_%") == found("' OR 1=1 --\0") == found("ærin", state="held") == []
    assert list_studies(desk.node, limit=1).next_offset == 1

    desk.let_days_pass(30)
    assert found("rasse") == []
    assert [found(uid) for uid in uids] == [[1]] * 4
    purged = show_study(desk.node, 1)
    assert (purged.study.patient_name, purged.actions) == ("", ["withdraw"])
    assert stacks(desk) == [("delivered", "short axis: 2 of 2 slices in pacs")]
    [derived] = do(desk, "withdraw").destinations[0].series
    assert (derived.series_number, derived.description, len(derived.stored)) == (100001, "SR …", 8)


@given(st.text(st.characters(categories=["Lu", "Ll"]), min_size=1), st.data())
def test_any_part_of_a_name_is_found_in_it(name, data):
    part = name[data.draw(st.slices(len(name)).map(lambda s: slice(s.start, s.stop)))]
    assert search_text(part) in search_text(name)


def test_no_query_of_the_list_or_a_search_scans_a_table_that_grows(tmp_path):
    add_old_jobs(tmp_path, 60, kept=20)
    with closing(Desk(data_dir=tmp_path).node) as node, node.database.connect() as connection:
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


def test_a_withdrawal_lists_what_was_sent_of_the_study_before_retention(lone_desk):
    sent = lone_desk.run(series())
    lone_desk.let_days_pass(30)
    sent += lone_desk.run(series(series_number=2))
    [pacs] = do(lone_desk, "withdraw", study_id=2).destinations
    stored = [uid for one in pacs.series for uid in one.stored]
    assert sorted(stored) == sorted(image.sop_instance_uid for image in sent)


def test_each_generation_is_named_as_its_images_are(lone_desk):
    desk, in_pacs = lone_desk, []
    desk.receive(series(series_number=7, SeriesDescription="SAx cine " + "long " * 11))
    for marker in "AI", "SR":
        desk.run()
        with desk.outbox.images(desk.detail().slices[0].id, classic=False) as images:
            image = dcmread(images[0].path)
        in_pacs.append((image.SeriesNumber, image.SeriesDescription, marker == "AI"))
        if marker == "AI":
            desk.restart(marker=marker)
            do(desk, "reprocess")
            line = "short axis: 0 of 2 slices sharpened; not yet in pacs; an earlier series in"
            assert stacks(desk) == [("processing", f"{line} pacs")]
            with pytest.raises(JobError, match="nothing to reprocess"):  # a second click
                do(desk, "reprocess")
    shown = show_study(desk.node, 1).destinations[0].series
    assert [(one.series_number, one.description, one.earlier) for one in shown] == in_pacs[::-1]


def test_an_action_keeps_to_its_stack_and_its_destination(desk):
    desk.restart(destinations=RESEARCH)
    rest = a_series_a_slice(series(slices=3))
    stress = series(slices=3, series_number=9, ProtocolName="Second")
    desk.run(rest[:8] + stress)
    first, second = (stack.id for stack in show_study(desk.node, 1).stacks)
    do(desk, "cancel", stack_id=first, destination="research")
    assert stacks(desk) == [
        ("partly delivered", "short axis: 2 of 2 slices in pacs; cancelled for research"),
        ("sending", "short axis: 3 of 3 slices in pacs; sending to research"),
    ]
    assert len(desk.run(rest[8:])) == 4
    assert len(desk.deliver("research")) == 12  # no arrival undoes the cancellation
    do(desk, "resend", stack_id=first, destination="research")
    assert (len(desk.deliver("research")), desk.deliver()) == (12, [])
    assert stacks(desk)[0] == ("delivered", "short axis: 3 of 3 slices in pacs and research")
    do(desk, "resend", stack_id=second)
    assert len(desk.deliver()) == 12
    do(desk, "cancel")
    assert desk.job(3).reason == "Cancelled by a test. Delivered to pacs."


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
def test_an_action_that_does_not_apply_is_refused_with_the_cause(lone_desk, action, scope, cause):
    lone_desk.run(series())
    with pytest.raises(JobError, match=cause):
        do(lone_desk, action, **scope)
    with pytest.raises(UnknownStudyError):
        do(lone_desk, action, 2**70)


def test_an_action_that_fails_for_one_series_is_done_to_none(lone_desk, monkeypatch):
    lone_desk.run(a_series_a_slice(series()))
    resend = job_actions.resend

    def all_but_the_last(node, job_id, *more, **options):
        resend(node, job_id if job_id == 1 else 99, *more, **options)

    monkeypatch.setattr(job_actions, "resend", all_but_the_last)
    with pytest.raises(JobError):
        do(lone_desk, "resend")
    assert lone_desk.deliver() == []


def test_a_release_lifts_what_was_shown_and_does_not_let_siblings_go_alone(lone_desk):
    desk, images = lone_desk, a_series_a_slice(series(slices=3))
    desk.receive(images)
    other = changed(copy.deepcopy(images[4:8]), PixelData=bytes(len(images[0].PixelData)))
    assert desk.run(other) == []
    holds = {hold.kind: hold for hold in show_study(desk.node, 1).holds}
    assert {kind: (hold.series, hold.releasable) for kind, hold in holds.items()} == {
        "changed_copy": ("series 2", True),
        "sibling_held": ("series 1, 3", False),
    }
    with pytest.raises(JobError, match="no such hold"):
        do(desk, "release", hold_ids=holds["sibling_held"].ids)
    do(desk, "release")
    assert len(desk.run()) == 12


def test_a_shadow_result_is_a_stack_that_one_resend_sends(lone_desk):
    desk = lone_desk
    desk.restart(shadow=True)
    assert desk.run(a_series_a_slice(series())) == []
    detail = show_study(desk.node, 1)
    assert stacks(desk) == [("shadow", "short axis: 2 of 2 slices sharpened")]
    assert (detail.study.skipped, detail.holds, detail.offers[0].first_sending) == ([], [], True)
    do(desk, "resend")
    assert len(desk.run()) == 8
    assert stacks(desk) == [("delivered", "short axis: 2 of 2 slices in pacs")]


def test_one_release_sends_a_backlog(lone_desk):
    desk = lone_desk
    desk.restart(pacs=None)
    desk.run(a_series_a_slice(series()))
    desk.restart(pacs="PACS@127.0.0.1:1")
    assert desk.run() == []
    [hold] = show_study(desk.node, 1).holds
    assert (hold.kind, hold.series, hold.releasable) == ("backlog", "series 1\N{EN DASH}2", True)
    do(desk, "release", hold_ids=hold.ids)
    assert len(desk.run()) == 8


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_offered_is_accepted_and_nothing_else_is(lone_desk, seed):
    desk, dice = lone_desk, random.Random(seed)
    desk.restart(destinations=RESEARCH, shadow=seed == 3)
    images = a_series_a_slice(series(slices=3))
    twin = changed(copy.deepcopy(images[:4]), PatientID="OTHER")
    arrivals = [
        images[:4],
        images[4:7],
        images[7:],
        twin,
        series(SeriesDescription="4CH", series_number=9),
    ]
    desk.receive(arrivals[0])
    for _ in range(25):
        dice.choice([lambda: desk.receive(dice.choice(arrivals)), desk.run, desk.plan])()
        offer, action = dice.choice(show_study(desk.node, 1).offers), dice.choice(list(Action))
        if offer.actions and dice.random() < 0.6:
            action = dice.choice(offer.actions)
        scope = {"stack_id": offer.stack_id, "destination": offer.destination}
        with nullcontext() if action in offer.actions else pytest.raises(JobError):
            do(desk, action, **scope)


def test_jobs_are_listed_by_the_name_or_the_digest_of_their_weights(desk):
    desk.run(series() + series(seed=1, SeriesDescription="4CH"))
    digest = desk.detail().pins.weights_sha256

    def found(model):
        return [job.id for job in queries.list_jobs(desk.node, model=model).jobs]

    assert found("default") == found(digest[:8].upper()) == found(digest) == [1]
    assert found("fault") == found(digest[1:9]) == found("%") == []
