"""Orthanc's modality entry and routing rule, as docs/install.md gives them."""

import json
import re
from pathlib import Path

import pytest

from cinesr.dicom.instance import to_bytes
from cinesr.phantom import Phantom
from tests.peers import Orthanc, wait_until
from tests.service.site import Site

PAGE = (Path(__file__).parents[2] / "docs/install.md").read_text()


def listing(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def routing(start, tmp_path):
    """A node, and an Orthanc that routes to it."""
    config, rule = json.loads(listing("json")), tmp_path / "cinesr.lua"
    rule.write_text(listing("lua"))
    pacs = Orthanc(tmp_path / "pacs", **config | {"LuaScripts": [str(rule)], "StableAge": 1})
    site = start(Site(tmp_path / "site", pacs=pacs.address))
    pacs.config["DicomModalities"]["cinesr"] |= {"Host": "127.0.0.1", "Port": site.port}
    return site, start(pacs)


def archive(pacs, images):
    for image in images:
        pacs.request("POST", "/instances", data=to_bytes(image))


def phantom(seed=1):
    return Phantom(2, 4, (32, 32), seed=seed).datasets()


def test_an_archived_cine_comes_back_and_its_result_is_not_routed(routing):
    site, pacs = routing
    archive(pacs, phantom())
    site.wait_for("delivered", timeout=60)
    wait_until(lambda: all(series["IsStable"] for series in pacs.get("/series?expand")))
    archive(pacs, phantom(seed=2))  # the rule sees series in order, so this one is the last
    site.wait_for("delivered", count=2, timeout=60)

    assert sum(image.SeriesDescription.startswith("SR") for image in pacs.datasets()) == 16
    assert len(pacs.get("/jobs")) == 2
