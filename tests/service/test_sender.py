"""One node with many destinations. Each test's calling AE title routes its series to its own."""

import socket
from contextlib import ExitStack
from datetime import date
from types import SimpleNamespace

import pydicom
import pytest
from pydicom import uid

from cinesr.node.jobs import actions
from cinesr.node.monitoring import health
from cinesr_service.scu.statuses import LinkError, RefusedError, check_stored
from tests.support.peers import Orthanc, StoreScp, free_port, wait_until
from tests.support.scripted_pacs import ScriptedPacs
from tests.support.service_fixture import ServiceFixture, new_series
from tests.support.synchronous_node import series
from tests.support.variants import enhanced


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sender")
    with ExitStack() as stack:
        start = stack.enter_context
        rig = SimpleNamespace(
            orthanc=start(Orthanc(folder / "orthanc", dicomweb=True)),
            plain=start(StoreScp(folder / "plain")),
            implicit=start(StoreScp(folder / "implicit", "+xi")),
            scripted=start(ScriptedPacs()),
            single=start(ScriptedPacs(associations=1)),
            hanging=start(ScriptedPacs()),
            timing_out=start(ScriptedPacs(associations=100)),
            late=StoreScp(folder / "late"),
        )
        stack.callback(rig.late.close)
        deaf = start(socket.create_server(("127.0.0.1", free_port())))
        routes = {
            "plain": {"address": rig.plain.address, "from_ae_titles": ["plain", "late"]},
            "deaf": {"address": f"A@127.0.0.1:{deaf.getsockname()[1]}", "from_ae_titles": ["late"]},
            "late": {"address": rig.late.address},
            "implicit": {"address": rig.implicit.address},
            "scripted": {"address": rig.scripted.address, "timeout_s": 3, "associations": 1},
            "single": {"address": rig.single.address, "commitment": True},
            "hanging": {"address": rig.hanging.address, "timeout_s": 100},
            "timing_out": {"address": rig.timing_out.address, "timeout_s": 1},
            "stacks": {"address": rig.plain.address, "whole_stacks": True},
            "commit": {"address": rig.orthanc.address, "commitment": True},
            "stow": {"url": rig.orthanc.dicomweb_url},
            "astray": {"url": rig.orthanc.url + "/no-such-root"},
        }
        destinations = [{"name": n, "from_ae_titles": [n]} | more for n, more in routes.items()]
        settings = {"allowed_senders": list(routes), "stack_quiet_s": 0.5, "quiet_unreleased_s": 2}
        rig.site = start(ServiceFixture(folder / "site", destinations=destinations, **settings))
        yield rig
        assert "Traceback" not in rig.site.log


def received(pacs, images):
    results = map(pydicom.dcmread, pacs.files())
    return [result for result in results if result.StudyInstanceUID == images[0].StudyInstanceUID]


def test_dead_and_hung_destinations_delay_no_other_and_are_caught_up_with(rig):
    rig.site.store(images := new_series(), calling="late")
    wait_until(lambda: len(received(rig.plain, images)) == 8, "the healthy destination")
    job = rig.site.reach(images, "sending", "connection refused")
    assert {row.name: row.up for row in health.destinations(rig.site.node)}["late"] is False
    rig.late.start()
    actions.cancel(rig.site.node, job.id, "a test", "deaf")
    rig.site.reach(images, "delivered", "late, plain")
    assert received(rig.late, images) == received(rig.plain, images)


def test_a_pacs_that_fails_half_way_gets_the_rest_with_the_same_bytes(rig):
    faults = {2: 0xA700, 4: "store and abort", 6: 0xB000, 7: "hang", 9: 0xB007}
    rig.scripted.offers.clear()
    rig.scripted.answer = lambda n: faults.get(n, 0)
    rig.site.store(images := new_series(), calling="scripted")
    rig.site.reach(images, "delivered")
    assert len(set(rig.scripted.offers)) == 8
    assert len(rig.scripted.offers) == 11
    assert all(len(digests) == 1 for digests in rig.scripted.contents.values())


def two_series_that_hang(pacs, seed):
    """Of today, so that they would go before any other study."""
    today = f"{date.today():%Y%m%d}"
    images = [i for n in (1, 2) for i in series(seed=seed, series_number=n, StudyDate=today)]
    pacs.hangs_on.add(images[0].StudyInstanceUID)
    return images


def test_a_study_on_which_the_pacs_hangs_holds_up_no_other(rig):
    rig.site.store(hung := two_series_that_hang(rig.hanging, 901), calling="hanging")
    wait_until(lambda: rig.hanging.offers, "the hang")
    rig.site.store(other := new_series(StudyDate="20200101"), calling="hanging")
    rig.site.reach(other, "delivered")
    assert len(rig.hanging.offers) == 1 + 8  # the first answer is still awaited
    assert rig.site.detail(hung).job.state == "sending"


def test_other_studies_go_between_the_tries_of_one_that_times_out(rig):
    pacs = rig.timing_out
    rig.site.store(hung := two_series_that_hang(pacs, 902), calling="timing_out")
    rig.site.reach(hung, "sending", "did not answer in time")
    rig.site.store(other := new_series(StudyDate="20200101"), calling="timing_out")
    rig.site.reach(other, "delivered")
    pacs.hangs_on.clear()
    for images in (hung[:8], hung[8:]):
        rig.site.reach(images, "delivered")


def test_a_permanent_refusal_fails_the_job_in_words_until_it_is_retried(rig):
    rig.scripted.answer = lambda n: 0xA900
    rig.site.store(images := new_series(), calling="scripted")
    job = rig.site.reach(images, "failed", "0xA900 (data set does not match sop class)")
    rig.scripted.answer = lambda n: 0
    assert rig.site.cli("jobs", "retry", job.id).returncode == 0
    rig.site.reach(images, "delivered")


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ([0x0000, 0x0001, 0x0107, 0x0111, 0x0116, 0xB000, 0xB006, 0xB007], None),
        ([0x0110, 0x0213, 0xA700, 0xA77A, 0xA7FF], LinkError),
        ([0x0106, 0x0122, 0xA777, 0xA779, 0xA77B, 0xA900, 0xA9FF, 0xC000, 0xCFFF], RefusedError),
    ],
)
def test_statuses_mean_stored_try_again_or_never(statuses, expected):
    for status in statuses:
        try:
            outcome = check_stored(status)
        except LinkError as error:
            outcome = type(error)
        assert outcome is expected


def test_a_pacs_that_takes_only_implicit_vr_gets_it(rig):
    rig.site.store(images := new_series(), calling="implicit")
    rig.site.reach(images, "delivered")
    syntaxes = [result.file_meta.TransferSyntaxUID for result in received(rig.implicit, images)]
    assert syntaxes == [uid.ImplicitVRLittleEndian] * 8


def test_enhanced_mr_goes_as_such_or_as_classic_images(rig):
    rig.scripted.answer = lambda n: 0
    rig.scripted.stored.clear()
    sources = {name: [enhanced(new_series())] for name in ("plain", "scripted")}
    for name, images in sources.items():
        rig.site.store(images, calling=name, options=["--required"])
        rig.site.reach(images, "delivered")
    assert [result.NumberOfFrames for result in received(rig.plain, sources["plain"])] == [4, 4]
    assert [one.SOPClassUID for one in rig.scripted.stored.values()] == [uid.MRImageStorage] * 8


def test_a_stack_is_never_split_between_an_enhanced_and_a_classic_series(rig):
    rig.scripted.answer = lambda n: 0
    rig.scripted.stored.clear()
    images = new_series(slices=3)
    counts = []
    for number, taken in enumerate((True, False, True)):
        rig.scripted.take_enhanced(taken)
        late = [enhanced(images[4 * number : 4 * number + 4], number + 1)]
        rig.site.store(late, calling="scripted", options=["--required"])
        rig.site.reach(late, "delivered")
        classes = [one.SOPClassUID for one in rig.scripted.stored.values()]
        counts.append(
            (classes.count(uid.EnhancedMRImageStorage), classes.count(uid.MRImageStorage))
        )
    rig.scripted.take_enhanced(False)
    assert counts == [(1, 0), (1, 8), (1, 12)]


def test_a_pacs_with_one_association_gets_all_and_commits_on_it(rig):
    rig.site.store(images := new_series(slices=3, phases=12), calling="single")
    rig.site.reach(images, "delivered")
    assert rig.site.detail(images).deliveries[0].reason == "Stored and committed."
    assert len(rig.single.stored) == 36


def test_a_whole_stack_destination_gets_nothing_while_a_slice_is_missing(rig):
    slices = [series(slices=4, seed=900, series_number=n + 1)[4 * n : 4 * n + 4] for n in range(4)]
    rig.site.store(slices[0] + slices[1] + slices[3], calling="stacks")
    rig.site.reach(slices[0], "held", "a gap between")
    rig.site.store(slices[2][1:], calling="stacks")
    rig.site.reach(slices[0], "held", "series 3 is held")
    assert received(rig.plain, slices[0]) == []
    rig.site.store(slices[2][:1], calling="stacks")
    for images in slices:
        rig.site.reach(images, "delivered")
    assert len(received(rig.plain, slices[0])) == 16


def test_a_stack_whose_sender_broke_off_is_not_taken_for_a_whole_one(rig):
    images = new_series(slices=3)
    rig.site.store(images[:8], calling="stacks", options=["--abort"])
    rig.site.reach(images, "held", "broke off")
    assert received(rig.plain, images) == []
    rig.site.store(images[8:], calling="stacks", options=["--abort"])
    wait_until(lambda: rig.site.detail(images).job.slices_done == 3, "the last slice")
    rig.site.reach(images, "held", "broke off")
    rig.site.store(images, calling="stacks")  # nothing is new, but it ends cleanly
    rig.site.reach(images, "delivered")
    assert len(received(rig.plain, images)) == 12


def test_a_job_is_delivered_only_once_orthanc_has_committed_to_it(rig):
    rig.site.store(images := new_series(), calling="commit")
    rig.site.reach(images, "sending", "storage commitment")  # Orthanc does not know us yet
    rig.orthanc.clear()
    rig.orthanc.know(rig.site)
    rig.site.reach(images, "delivered")
    timeline = " ".join(event.reason for event in rig.site.detail(images).events)
    assert "did not commit to keeping 8" in timeline
    assert rig.orthanc.count() == 8


def test_stow_rs_reaches_orthanc(rig):
    rig.orthanc.clear()
    rig.site.store(images := new_series(phases=12), calling="stow")
    rig.site.reach(images, "delivered")
    results = rig.orthanc.datasets()
    assert sorted(one.SOPInstanceUID for one in results) == sorted(
        rig.site.detail(images).sent[0].stored
    )
    assert [one.Rows for one in results] == [64] * 24


def test_a_wrong_dicomweb_root_is_named_and_not_taken_for_success(rig):
    rig.site.store(images := new_series(), calling="astray")
    rig.site.reach(images, "sending", "HTTP 404")
