import pytest

from cinesr.node.delivery import commitment as commitments
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery import receipts
from cinesr.node.errors import JobError, UnknownJobError
from cinesr.node.jobs import actions
from cinesr_service.housekeeping import Housekeeping
from tests.node.desk import series

SPARE = {"name": "spare", "address": "SPARE@127.0.0.1:1"}


def test_resend_repeats_the_same_bytes_under_the_same_uids(desk):
    first = desk.run(series())
    desk.restart(marker="NEW")
    actions.resend(desk.node, 1, "a test")
    assert desk.deliver() == first
    assert "Resend was asked for by a test." in [event.reason for event in desk.detail().events]


def test_resend_can_name_a_destination_that_the_job_never_had(desk):
    first = desk.run(series())
    desk.restart(destinations=[SPARE])
    with pytest.raises(JobError, match="no such destination"):
        actions.resend(desk.node, 1, "a test", "misspelt")
    actions.resend(desk.node, 1, "a test", "spare")
    assert (desk.deliver("pacs"), desk.deliver("spare")) == ([], first)


def test_reprocess_makes_a_new_series_with_the_current_settings(desk):
    first = desk.run(series())
    desk.restart(marker="NEW")
    actions.reprocess(desk.node, 1, "a test")
    second = desk.run()
    assert len({one.sop_instance_uid for one in first + second}) == 16
    with desk.outbox.images(desk.detail().slices[0].id, classic=False) as images:
        assert b"NEW v2" in images[0].path.read_bytes()
    assert [len(sent.stored) for sent in desk.detail().sent] == [8, 8]


def test_cancel_stops_work_in_hand_and_retry_takes_it_back(desk):
    desk.receive(series())
    lease = desk.claim()
    actions.cancel(desk.node, 1, "a test")
    desk.complete(lease)
    assert desk.run() == []
    assert (desk.job().state, desk.job().reason) == ("skipped", "Cancelled by a test.")
    actions.retry(desk.node, 1, "a test")
    assert len(desk.run()) == 8


def test_a_cancelled_series_stays_stopped_whatever_arrives_even_after_retention(desk):
    images = series(slices=3)
    desk.receive(images[:8])
    actions.cancel(desk.node, 1, "a test")
    assert desk.run(images[:1]) == desk.run(images) == []
    assert (desk.job().state, desk.job().reason) == ("skipped", "Cancelled by a test.")
    desk.let_days_pass(8)
    assert desk.run(images) == []
    assert "was cancelled as job 1" in desk.job(2).reason
    actions.release(desk.node, 2, "a test")
    assert len(desk.run()) == 12


def test_taking_back_a_cancellation_does_not_lift_a_hold(desk):
    desk.receive(series() + series(PatientName="Other^Name"))
    actions.cancel(desk.node, 1, "a test")
    actions.retry(desk.node, 1, "a test")
    assert desk.run() == []
    assert desk.job().state == "held"


def test_one_destination_can_be_cancelled_alone(desk):
    desk.restart(destinations=[SPARE])
    desk.run(series())
    assert desk.job().state == "sending"
    actions.cancel(desk.node, 1, "a test", "spare")
    assert desk.job().reason == "Delivered to pacs."


def test_withdraw_stops_the_whole_study_and_lists_what_left_even_after_retention(desk):
    delivered = desk.run(series())
    desk.let_days_pass(8)
    desk.receive(series(series_number=2) + series(seed=1))
    desk.compute()
    attempt = deliveries.next_attempt(desk.node, "pacs")
    (first, _), (second, _) = receipts.pending_slices(desk.node, attempt)
    desk.deliver_slice(attempt, first, confirm=False)

    purged, half_sent = actions.withdraw(desk.node, 1, "a test")
    assert sorted(purged.stored) == sorted(one.sop_instance_uid for one in delivered)
    assert (half_sent.job_id, half_sent.stored, len(half_sent.unconfirmed)) == (2, [], 4)
    with pytest.raises(deliveries.Superseded):
        desk.deliver_slice(attempt, second)
    assert len(desk.run(series(series_number=2) + series(series_number=3))) == 8
    assert [job.state for job in desk.jobs()] == ["skipped", "skipped", "delivered", "held"]
    actions.release(desk.node, 2, "a test")
    assert len(desk.run()) == 8


def test_images_that_are_not_committed_are_sent_again_and_then_fail(desk):
    desk.receive(series())
    desk.compute()
    sent = []
    for _ in range(3):
        sent.append(len(desk.deliver(commitment=True)))
        uid, asked = commitments.begin(desk.node, deliveries.next_attempt(desk.node, "pacs"), 10)
        commitments.conclude(desk.node, "1.2.3.4", set(asked))
        desk.let_days_pass(8)
        assert (desk.job().state, desk.job().purged) == ("sending", False)
        commitments.conclude(desk.node, uid, sorted(asked)[1:])
    assert sent == [8, 1, 1]
    assert desk.job().state == "failed"


def test_what_does_not_apply_is_refused_in_words(desk):
    desk.run(series())
    for action in (actions.retry, actions.release, actions.cancel):
        with pytest.raises(JobError, match="Job 1 is delivered"):
            action(desk.node, 1, "a test")
    for job_id in (2, -1, 10**30):
        with pytest.raises(UnknownJobError):
            actions.resend(desk.node, job_id, "a test")
    desk.let_days_pass(8)
    with pytest.raises(JobError, match="past retention"):
        actions.resend(desk.node, 1, "a test")


def test_a_withdrawn_study_stays_stopped_though_a_series_was_first_skipped(desk):
    desk.run(series())
    actions.withdraw(desk.node, 1, "a test")
    no_count = series(series_number=2, CardiacNumberOfImages=None)
    desk.receive(no_count[:1])  # judged as a series: one frame is no cine
    desk.receive(series(series_number=3, SeriesDescription="4CH"))  # judged image by image
    assert [job.state for job in desk.jobs()] == ["skipped"] * 3
    assert "release" not in desk.detail(2).actions
    assert desk.run(no_count + series(series_number=3)) == []
    assert all("study was withdrawn" in job.reason for job in desk.jobs()[1:])
    actions.release(desk.node, 3, "a test")
    assert len(desk.run()) == 8


def test_images_under_two_patients_are_held_though_they_were_first_skipped(desk):
    images, other = (series(CardiacNumberOfImages=None, PatientID=name) for name in "AB")
    desk.receive(images[:1])
    desk.receive(other[:1])
    assert [job.state for job in desk.jobs()] == ["skipped"] * 2
    assert desk.run(images + other) == []
    assert all("another patient" in job.reason for job in desk.jobs())


def test_a_skipped_series_can_be_released_from_a_withdrawal(desk):
    desk.receive(series(SeriesDescription="4CH"))
    actions.withdraw(desk.node, 1, "a test")
    assert desk.run(series()) == []
    actions.release(desk.node, 1, "a test")
    assert len(desk.run()) == 8


def test_a_changed_copy_of_a_withdrawn_series_still_says_that_it_is_withdrawn(desk):
    desk.receive(series())
    actions.withdraw(desk.node, 1, "a test")
    assert desk.run(series(PatientName="Other^Name")) == []
    assert (desk.job().state, desk.job().withdrawn) == ("skipped", True)
    withdrawal, change = desk.detail().holds
    assert desk.job().reason == f"Withdrawn by a test. {change.reason}"
    actions.release(desk.node, 1, "a test", [change.id])
    assert (desk.run(), desk.detail().holds) == ([], [withdrawal])


@pytest.mark.parametrize("action", [actions.resend, actions.reprocess])
def test_no_job_waits_for_a_destination_that_has_left_the_settings(desk, action):
    desk.run(series())
    desk.restart(pacs=None, destinations=[SPARE])
    action(desk.node, 1, "a test")
    desk.plan()
    desk.compute()
    Housekeeping(desk.node)._step()
    assert desk.job().state == "failed"
    assert "no longer in the settings" in desk.job().reason


def test_an_image_that_gave_way_to_another_class_is_owed_until_it_is_stored(desk):
    desk.receive(series())
    desk.compute()
    attempt = deliveries.next_attempt(desk.node, "pacs")
    task_id, _ = receipts.pending_slices(desk.node, attempt)[0]
    for uid in ("1.1", "1.2", "1.1"):  # enhanced, classic, enhanced; none is stored
        image = deliveries.Identity(uid, "1", "1", uid)
        assert receipts.record_offer(desk.node, attempt, task_id, [image]) == {uid}
        assert task_id in dict(receipts.pending_slices(desk.node, attempt))


def _fail_and_retry(desk):
    actions.resend(desk.node, 1, "a test", "pacs")
    deliveries.defer(desk.node, deliveries.next_attempt(desk.node, "pacs"), "No.", 0, "failed")
    actions.retry(desk.node, 1, "a test")


def _correct_and_release(desk):
    desk.receive(series(PatientName="Right^Name"))
    actions.release(desk.node, 1, "a test")


def _withdraw_and_release(desk):
    actions.resend(desk.node, 1, "a test", "pacs")
    actions.withdraw(desk.node, 1, "a test")
    actions.release(desk.node, 1, "a test")


def test_a_cancelled_destination_gets_nothing_more_until_it_is_named(desk):
    desk.restart(destinations=[SPARE])
    desk.run(series())
    actions.cancel(desk.node, 1, "a test", "spare")
    for act in (
        lambda desk: actions.resend(desk.node, 1, "a test"),
        lambda desk: actions.reprocess(desk.node, 1, "a test"),
        _fail_and_retry,
        _correct_and_release,
        _withdraw_and_release,
    ):
        act(desk)
        assert (len(desk.run()), desk.deliver("spare")) == (8, [])
        assert desk.job().reason == "Delivered to pacs."
    actions.resend(desk.node, 1, "a test", "spare")
    assert len(desk.deliver("spare")) == 8


def test_resend_says_when_every_destination_was_cancelled(desk):
    desk.receive(series())
    desk.compute()
    actions.cancel(desk.node, 1, "a test", "pacs")
    with pytest.raises(JobError, match="name the one"):
        actions.resend(desk.node, 1, "a test")
