"""How an association ends, and what was refused on it, as DCMTK and pynetdicom bring it about."""

import html

import pytest
import requests

from cinesr_cli.demo.stand_ins import sending
from tests.support.peers import StoreScp
from tests.support.service_fixture import ServiceFixture, new_series
from tests.support.variants import changed, new_uid


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endings")
    settings = {"aborting_senders": ["RUDE"], "quiet_s": 0.5, "quiet_unreleased_s": 1.5}
    with (
        StoreScp(folder / "pacs") as pacs,
        ServiceFixture(folder, pacs=pacs.address, **settings) as site,
    ):
        yield site
        assert "Traceback" not in site.log


def series_a_slice():
    images = new_series(slices=3)
    slices = [images[4 * n :][:4] for n in range(3)]
    return [changed(one, SeriesInstanceUID=new_uid()) for one in slices]


def test_an_abort_holds_the_stack_until_the_shown_hold_is_released(site):
    first, second, _ = series_a_slice()
    site.store(first + second, options=["--abort"])
    job = site.reach(first, "held", "broke off")
    site.reach(second, "held", "broke off")
    assert site.detail(first).sent == site.detail(second).sent == []

    [hold] = site.get(f"/api/jobs/{job.id}").json()["holds"]
    assert (hold["kind"], hold["on"], hold["releasable"]) == ("broke_off", "stack", True)
    assert hold["reason"] in html.unescape(site.get(f"/jobs/{job.id}").text)
    assert (
        requests.post(f"{site.url}/api/jobs/{job.id}/release?hold={hold['id'] + 1}").status_code
        == 409
    )
    assert requests.post(f"{site.url}/api/jobs/{job.id}/release?hold={hold['id']}").ok
    site.reach(first, "delivered")
    site.reach(second, "delivered")


def test_a_sender_that_always_aborts_can_be_exempted(site):
    site.store(images := new_series(), calling="RUDE", options=["--abort"])
    site.reach(images, "delivered")


def test_an_association_that_is_left_open_holds_nothing(site):
    with sending(site.save(images := new_series()), site.ae_title, site.port):
        site.reach(images, "delivered")


def test_a_last_slice_that_is_refused_holds_its_stack_until_it_comes_whole(site):
    first, second, last = series_a_slice()
    whole = site.save(last)
    changed(last, PixelData=lambda image: image.PixelData[:-64])
    report = site.store(first + second + last, options=["-v", "--no-halt"], check=False).stdout
    assert report.count("CannotUnderstand") == 4
    site.reach(first, "held", "4 of its images were refused")
    assert site.detail(first).sent == []
    site.send(*whole)
    for images in (first, second, last):
        site.reach(images, "delivered")
