"""`cinesr fetch` without --out: Orthanc sends to a running node."""

from datetime import date

import pytest

from cinesr.errors import CinesrError
from cinesr.node import fetch_requests
from cinesr_service.fetch import run, to_node
from tests.fetch.conftest import study
from tests.support.peers import Orthanc, StoreScp, cinesr
from tests.support.service_fixture import ServiceFixture
from tests.support.synchronous_node import SynchronousNode

RULES = {"max_study_age_days": 30, "skip_calling_aes": ["PACS"], "skip_descriptions": ["*stress*"]}


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("pacs")) as pacs:
        yield pacs


@pytest.fixture(scope="module")
def site(tmp_path_factory, pacs):
    with ServiceFixture(tmp_path_factory.mktemp("site"), pacs=pacs.address, rules=RULES) as site:
        pacs.know(site)
        yield site
        assert "Traceback" not in site.log


def test_an_old_study_is_fetched_past_the_rules_enhanced_and_not_fetched_again(site, pacs):
    cine = pacs.upload(study(11, "N1"))
    pacs.upload(study(11, "N1", series_number=2, SeriesDescription="4CH cine"))
    pacs.upload(study(11, "N1", series_number=3, SeriesDescription="SAx cine stress"))
    assert "Would fetch 1 series" in site.cli("fetch", "--accession", "N1", "--dry-run").stdout
    assert site.jobs(search="N1") == []
    done = site.cli("fetch", "--accession", "N1")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("Fetched 1 series (8 images) of 1 study.\n")
    site.reach(cine, "delivered")
    assert len(site.jobs(search="N1")) == 1

    outcomes = run.fetch_accession(site.node.settings, " N1 ")
    assert run.summary(outcomes) == "Had 1 series (8 images) of 1 study already."
    assert "already enhanced" in outcomes[-1].sentence


def test_a_prior_that_the_rules_skipped_is_enhanced_once_it_is_fetched(site, pacs):
    site.store(cine := pacs.upload(study(12, "N2")))
    site.reach(cine, "skipped", "older than")
    assert run.succeeded(run.fetch_accession(site.node.settings, "N2"))
    site.reach(cine, "delivered")


def test_images_that_the_pacs_sends_elsewhere_do_not_count(
    site, pacs, start, tmp_path, monkeypatch
):
    monkeypatch.setattr(to_node, "ARRIVAL_S", 0.1)
    pacs.upload(study(13, "N3"))
    pacs.know(elsewhere := start(StoreScp(tmp_path, ae_title=site.ae_title)))
    for _ in ("it takes them", "it is down"):
        [outcome] = run.fetch_accession(site.node.settings, "N3")
        assert "only 0 of its 8 images came" in outcome.sentence
        assert "check that the PACS has CINESR at this node's address" in outcome.sentence
        elsewhere.stop()
    pacs.know(site)


def test_without_a_running_node_it_says_so_and_can_still_list(archive, tmp_path):
    command = ["fetch", "--pacs", archive.address, "--accession", "A2", "--data-dir", tmp_path]
    assert "No `cinesr serve` is running" in cinesr(*command).stderr
    assert "Would fetch 1 series" in cinesr(*command, "--dry-run").stdout


def test_the_console_gets_a_sentence_for_what_is_not_there(site):
    [outcome] = run.fetch_accession(site.node.settings, "*")
    assert outcome.sentence == 'The PACS has no study with accession number "*".'
    with pytest.raises(CinesrError, match="cannot be empty"):
        run.fetch_accession(site.node.settings, " ")


def test_fetched_series_go_behind_all_others_and_a_request_ends(tmp_path):
    sync_node, today = SynchronousNode(data_dir=tmp_path, rules=RULES), f"{date.today():%Y%m%d}"
    fetched, sent, late = study(1, "A", today), study(2, "B", today), study(3, "C")
    for images in (fetched, late):
        fetch_requests.record_request(sync_node.node, images[0].SeriesInstanceUID)
    sync_node.receive(fetched, "PACS")
    sync_node.receive(sent)
    leases = [sync_node.claim() for _ in range(4)]
    assert [lease.work.job_id for lease in leases] == [2, 2, 1, 1]
    for lease in leases:
        sync_node.complete(lease)
    assert len(sync_node.deliver()) == 16
    first, second = (sync_node.detail(job_id).events[-1].at for job_id in (1, 2))
    assert second < first

    sync_node.step_clock(2 * 86400)
    sync_node.receive(late, "PACS")
    assert sync_node.job(3).state == "skipped"
    sync_node.node.close()
