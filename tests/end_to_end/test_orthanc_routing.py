"""Orthanc set up as docs/install.md says, and the runbook's steps for a wrong patient."""

import json
import re
from pathlib import Path

import pytest

from cinesr.phantom import Phantom
from tests.support.peers import Orthanc, wait_until
from tests.support.service_fixture import ServiceFixture

PAGE = (Path(__file__).parents[2] / "docs/install.md").read_text()


def listing(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def routing(start, tmp_path):
    """A node, and an Orthanc that routes to it."""
    config, rule = json.loads(listing("json")), tmp_path / "cinesr.lua"
    rule.write_text(listing("lua"))
    pacs = Orthanc(tmp_path / "pacs", **config | {"LuaScripts": [str(rule)], "StableAge": 1})
    site = start(ServiceFixture(tmp_path / "site", pacs=pacs.address))
    pacs.config["DicomModalities"]["cinesr"] |= {"Host": "127.0.0.1", "Port": site.port}
    return site, start(pacs)


def results(pacs):
    return [image for image in pacs.datasets() if image.SeriesDescription.startswith("SR")]


def phantom(seed=1):
    return Phantom(2, 4, (32, 32), seed=seed).datasets()


def test_an_archived_cine_comes_back_and_its_result_is_not_routed(routing):
    site, pacs = routing
    pacs.upload(phantom())
    site.wait_for("delivered", timeout=60)
    wait_until(lambda: all(series["IsStable"] for series in pacs.get("/series?expand")))
    pacs.upload(phantom(seed=2))  # the rule sees series in order, so this one is the last
    site.wait_for("delivered", count=2, timeout=60)

    assert len(results(pacs)) == 16
    assert len(pacs.get("/jobs")) == 2


@pytest.mark.parametrize(
    ("correction", "hold", "marker"),
    [
        ({"PatientID": "RIGHT"}, None, "SR"),
        ({"PatientID": "RIGHT"}, "other_patient", "SR"),
        ({}, "changed_copy", "SR v2"),
    ],
    ids=["new UIDs", "same UIDs", "same UIDs and patient ID"],
)
def test_a_wrong_patients_result_is_replaced_by_the_right_ones(routing, correction, hold, marker):
    site, pacs = routing
    pacs.upload(phantom())
    [wrong] = site.wait_for("delivered", timeout=60)

    withdrawn = site.cli("studies", "withdraw", wrong["study_id"])
    assert results(pacs)[0].SeriesInstanceUID in withdrawn.stdout

    pacs.clear()
    corrected = phantom(seed=1 if hold else 2)
    for image in corrected:
        image.update({"PatientName": "Right^Name"} | correction)
    pacs.upload(corrected)

    def held_study():
        newest = site.get(f"/api/jobs/{site.jobs()[0]['id']}").json()
        is_held = hold in [one["kind"] for one in newest["holds"]]
        return is_held and "release" in newest["actions"] and newest["job"]["study_id"]

    if hold:
        study_id = wait_until(held_study, f"the hold {hold}", timeout=60)
        assert results(pacs) == []
        assert site.cli("studies", "release", study_id).returncode == 0
    site.wait_for("delivered", timeout=60)

    named = [(image.PatientName, image.SeriesDescription) for image in results(pacs)]
    assert named == [("Right^Name", f"{marker} SAx cine phantom")] * 8
    assert site.jobs(state="held") == []
