import pytest

from cinesr.node.delivery import commitment as commitments
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery import receipts
from cinesr.node.errors import JobError, UnknownJobError
from cinesr.node.jobs import actions
from cinesr_service.housekeeping import Housekeeping
from tests.support.synchronous_node import series

SPARE = {"name": "spare", "address": "SPARE@127.0.0.1:1"}


def test_resend_repeats_the_same_bytes_under_the_same_uids(sync_node):
    first = sync_node.run(series())
    sync_node.restart(marker="NEW")
    actions.resend(sync_node.node, 1, "a test")
    assert sync_node.deliver() == first
    assert "Resend was asked for by a test." in [
        event.reason for event in sync_node.detail().events
    ]


def test_resend_can_name_a_destination_that_the_job_never_had(sync_node):
    first = sync_node.run(series())
    sync_node.restart(destinations=[SPARE])
    with pytest.raises(JobError, match="no such destination"):
        actions.resend(sync_node.node, 1, "a test", "misspelt")
    actions.resend(sync_node.node, 1, "a test", "spare")
    assert (sync_node.deliver("pacs"), sync_node.deliver("spare")) == ([], first)


def test_reprocess_makes_a_new_series_with_the_current_settings(sync_node):
    first = sync_node.run(series())
    sync_node.restart(marker="NEW")
    actions.reprocess(sync_node.node, 1, "a test")
    second = sync_node.run()
    assert len({one.sop_instance_uid for one in first + second}) == 16
    with sync_node.outbox.images(sync_node.detail().slices[0].id, classic=False) as images:
        assert b"NEW v2" in images[0].path.read_bytes()
    assert [len(sent.stored) for sent in sync_node.detail().sent] == [8, 8]


def test_cancel_stops_work_in_hand_and_retry_takes_it_back(sync_node):
    sync_node.receive(series())
    lease = sync_node.claim()
    actions.cancel(sync_node.node, 1, "a test")
    sync_node.complete(lease)
    assert sync_node.run() == []
    assert (sync_node.job().state, sync_node.job().reason) == ("skipped", "Cancelled by a test.")
    actions.retry(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 8


def test_a_cancelled_series_stays_stopped_whatever_arrives_even_after_retention(sync_node):
    images = series(slices=3)
    sync_node.receive(images[:8])
    actions.cancel(sync_node.node, 1, "a test")
    assert sync_node.run(images[:1]) == sync_node.run(images) == []
    assert (sync_node.job().state, sync_node.job().reason) == ("skipped", "Cancelled by a test.")
    sync_node.let_days_pass(8)
    assert sync_node.run(images) == []
    assert "was cancelled as job 1" in sync_node.job(2).reason
    actions.release(sync_node.node, 2, "a test")
    assert len(sync_node.run()) == 12


def test_taking_back_a_cancellation_does_not_lift_a_hold(sync_node):
    sync_node.receive(series() + series(PatientName="Other^Name"))
    actions.cancel(sync_node.node, 1, "a test")
    actions.retry(sync_node.node, 1, "a test")
    assert sync_node.run() == []
    assert sync_node.job().state == "held"


def test_one_destination_can_be_cancelled_alone(sync_node):
    sync_node.restart(destinations=[SPARE])
    sync_node.run(series())
    assert sync_node.job().state == "sending"
    actions.cancel(sync_node.node, 1, "a test", "spare")
    assert sync_node.job().reason == "Delivered to pacs."


def test_withdraw_stops_the_whole_study_and_lists_what_left_even_after_retention(sync_node):
    delivered = sync_node.run(series())
    sync_node.let_days_pass(8)
    sync_node.receive(series(series_number=2) + series(seed=1))
    sync_node.compute()
    attempt = deliveries.next_attempt(sync_node.node, "pacs")
    (first, _), (second, _) = receipts.pending_slices(sync_node.node, attempt)
    sync_node.deliver_slice(attempt, first, confirm=False)

    purged, half_sent = actions.withdraw(sync_node.node, 1, "a test")
    assert sorted(purged.stored) == sorted(one.sop_instance_uid for one in delivered)
    assert (half_sent.job_id, half_sent.stored, len(half_sent.unconfirmed)) == (2, [], 4)
    with pytest.raises(deliveries.Superseded):
        sync_node.deliver_slice(attempt, second)
    assert len(sync_node.run(series(series_number=2) + series(series_number=3))) == 8
    assert [job.state for job in sync_node.jobs()] == ["skipped", "skipped", "delivered", "held"]
    actions.release(sync_node.node, 2, "a test")
    assert len(sync_node.run()) == 8


def test_images_that_are_not_committed_are_sent_again_and_then_fail(sync_node):
    sync_node.receive(series())
    sync_node.compute()
    sent = []
    for _ in range(3):
        sent.append(len(sync_node.deliver(commitment=True)))
        uid, asked = commitments.begin_request(
            sync_node.node, deliveries.next_attempt(sync_node.node, "pacs"), 10
        )
        commitments.apply_report(sync_node.node, "1.2.3.4", set(asked))
        sync_node.let_days_pass(8)
        assert (sync_node.job().state, sync_node.job().purged) == ("sending", False)
        commitments.apply_report(sync_node.node, uid, sorted(asked)[1:])
    assert sent == [8, 1, 1]
    assert sync_node.job().state == "failed"


def test_what_does_not_apply_is_refused_in_words(sync_node):
    sync_node.run(series())
    for action in (actions.retry, actions.release, actions.cancel):
        with pytest.raises(JobError, match="Job 1 is delivered"):
            action(sync_node.node, 1, "a test")
    for job_id in (2, -1, 10**30):
        with pytest.raises(UnknownJobError):
            actions.resend(sync_node.node, job_id, "a test")
    sync_node.let_days_pass(8)
    with pytest.raises(JobError, match="past retention"):
        actions.resend(sync_node.node, 1, "a test")


def test_a_withdrawn_study_stays_stopped_though_a_series_was_first_skipped(sync_node):
    sync_node.run(series())
    actions.withdraw(sync_node.node, 1, "a test")
    no_count = series(series_number=2, CardiacNumberOfImages=None)
    sync_node.receive(no_count[:1])  # judged as a series: one frame is no cine
    sync_node.receive(series(series_number=3, SeriesDescription="4CH"))  # judged image by image
    assert [job.state for job in sync_node.jobs()] == ["skipped"] * 3
    assert "release" not in sync_node.detail(2).actions
    assert sync_node.run(no_count + series(series_number=3)) == []
    assert all("study was withdrawn" in job.reason for job in sync_node.jobs()[1:])
    actions.release(sync_node.node, 3, "a test")
    assert len(sync_node.run()) == 8


def test_images_under_two_patients_are_held_though_they_were_first_skipped(sync_node):
    images, other = (series(CardiacNumberOfImages=None, PatientID=name) for name in "AB")
    sync_node.receive(images[:1])
    sync_node.receive(other[:1])
    assert [job.state for job in sync_node.jobs()] == ["skipped"] * 2
    assert sync_node.run(images + other) == []
    assert all("another patient" in job.reason for job in sync_node.jobs())


def test_a_skipped_series_can_be_released_from_a_withdrawal(sync_node):
    sync_node.receive(series(SeriesDescription="4CH"))
    actions.withdraw(sync_node.node, 1, "a test")
    assert sync_node.run(series()) == []
    actions.release(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 8


def test_a_changed_copy_of_a_withdrawn_series_still_says_that_it_is_withdrawn(sync_node):
    sync_node.receive(series())
    actions.withdraw(sync_node.node, 1, "a test")
    assert sync_node.run(series(PatientName="Other^Name")) == []
    assert (sync_node.job().state, sync_node.job().withdrawn) == ("skipped", True)
    withdrawal, change = sync_node.detail().holds
    assert sync_node.job().reason == f"Withdrawn by a test. {change.reason}"
    actions.release(sync_node.node, 1, "a test", [change.id])
    assert (sync_node.run(), sync_node.detail().holds) == ([], [withdrawal])


@pytest.mark.parametrize("action", [actions.resend, actions.reprocess])
def test_no_job_waits_for_a_destination_that_has_left_the_settings(sync_node, action):
    sync_node.run(series())
    sync_node.restart(pacs=None, destinations=[SPARE])
    action(sync_node.node, 1, "a test")
    sync_node.plan()
    sync_node.compute()
    Housekeeping(sync_node.node)._step()
    assert sync_node.job().state == "failed"
    assert "no longer in the settings" in sync_node.job().reason


def test_an_image_that_gave_way_to_another_class_is_owed_until_it_is_stored(sync_node):
    sync_node.receive(series())
    sync_node.compute()
    attempt = deliveries.next_attempt(sync_node.node, "pacs")
    task_id, _ = receipts.pending_slices(sync_node.node, attempt)[0]
    for uid in ("1.1", "1.2", "1.1"):  # enhanced, classic, enhanced; none is stored
        image = deliveries.DerivedIds(uid, "1", "1", uid)
        assert receipts.record_before_sending(sync_node.node, attempt, task_id, [image]) == {uid}
        assert task_id in dict(receipts.pending_slices(sync_node.node, attempt))


def _fail_and_retry(sync_node):
    actions.resend(sync_node.node, 1, "a test", "pacs")
    deliveries.defer(
        sync_node.node, deliveries.next_attempt(sync_node.node, "pacs"), "No.", 0, "failed"
    )
    actions.retry(sync_node.node, 1, "a test")


def _correct_and_release(sync_node):
    sync_node.receive(series(PatientName="Right^Name"))
    actions.release(sync_node.node, 1, "a test")


def _withdraw_and_release(sync_node):
    actions.resend(sync_node.node, 1, "a test", "pacs")
    actions.withdraw(sync_node.node, 1, "a test")
    actions.release(sync_node.node, 1, "a test")


def test_a_cancelled_destination_gets_nothing_more_until_it_is_named(sync_node):
    sync_node.restart(destinations=[SPARE])
    sync_node.run(series())
    actions.cancel(sync_node.node, 1, "a test", "spare")
    for act in (
        lambda sync_node: actions.resend(sync_node.node, 1, "a test"),
        lambda sync_node: actions.reprocess(sync_node.node, 1, "a test"),
        _fail_and_retry,
        _correct_and_release,
        _withdraw_and_release,
    ):
        act(sync_node)
        assert (len(sync_node.run()), sync_node.deliver("spare")) == (8, [])
        assert sync_node.job().reason == "Delivered to pacs."
    actions.resend(sync_node.node, 1, "a test", "spare")
    assert len(sync_node.deliver("spare")) == 8


def test_resend_says_when_every_destination_was_cancelled(sync_node):
    sync_node.receive(series())
    sync_node.compute()
    actions.cancel(sync_node.node, 1, "a test", "pacs")
    with pytest.raises(JobError, match="name the one"):
        actions.resend(sync_node.node, 1, "a test")
