"""The way from a real archive to going live, as docs/sign-off.md takes it."""

import json

import pytest
from typer.testing import CliRunner

from cinesr.phantom import Phantom
from cinesr_cli.commands import evaluate
from tests.support.peers import Orthanc
from tests.support.service_fixture import QUICK, ServiceFixture, toml

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


def archive(pacs, seed, station="MR1", lines=96):
    """Stores a study of 12 images, over a field of view of 300 mm, and returns them."""
    images = Phantom(3, 4, (96, 96), acquired=(lines, 96), seed=seed).datasets()
    for image in images:
        image.StationName = station
    return pacs.upload(images)


def route(pacs, images):
    [series] = pacs.request("POST", "/tools/lookup", data=images[0].SeriesInstanceUID).json()
    pacs.request("POST", "/modalities/CINESR/store", data=series["ID"])
    return images


def enhanced_studies(pacs):
    derived = [image for image in pacs.datasets() if image.SeriesDescription.startswith("SR")]
    return sorted(image.AccessionNumber for image in derived)


def test_fetch_report_run_in_shadow_go_live_and_only_later_studies_arrive(start, tmp_path):
    pacs = start(Orthanc(tmp_path / "pacs"))
    site = start(ServiceFixture(tmp_path / "site", pacs=pacs.address, shadow=True))
    pacs.know(site)
    full_scans = [archive(pacs, seed) for seed in (1, 2)]

    (site.folder / "accessions.txt").write_text("ACC-1\nACC-2\n")
    fetched = site.cli("fetch", "--accession-list", "accessions.txt", "--out", "full-scans")
    assert fetched.stdout.endswith("Fetched 2 series (24 images) of 2 studies.\n"), fetched.stderr
    assert site.jobs() == []

    options = site.folder / "full-scans", "--protocol=96x64", "--out", tmp_path / "report"
    CliRunner().invoke(evaluate.app, list(map(str, options)), catch_exceptions=False)
    results = json.loads((tmp_path / "report/results.json").read_text())
    assert [verdict["outcome"] for verdict in results["verdicts"]] == ["too few patients"]
    assert [study["original"]["edv_ml"] > 0 for study in results["studies"]] == [True, True]

    assert site.cli("fetch", "--accession", "ACC-1").returncode == 0
    trial = route(pacs, archive(pacs, 3, lines=64))
    for images in full_scans[0], trial:
        job = site.reach(images, "skipped", "in shadow")
        assert (job.shadow, job.slices_done, job.calling_ae) == (True, 3, "PACS")
    first_slice = site.detail(trial).slices[0].id
    assert site.get(f"/api/jobs/{job.id}/slices/{first_slice}").ok
    metrics = site.get("/metrics").text.splitlines()
    assert 'cinesr_series_total{outcome="shadow"} 2.0' in metrics
    alerting = [line for line in metrics if line.startswith(("cinesr_jobs{", "cinesr_oldest_job"))]
    assert {line.split()[-1] for line in alerting} == {"0.0"}

    site.stop()
    rules = {"scanners": [{"station": "MR1", "min_acquired_pixel_mm": 4}]}
    (site.folder / "cinesr.toml").write_text(toml(**QUICK, pacs=pacs.address, rules=rules))
    site.start()
    route(pacs, trial)
    site.reach(route(pacs, archive(pacs, 4)), "skipped", "acquired pixel 3.12 mm")
    site.reach(route(pacs, archive(pacs, 5, "MR2", lines=64)), "skipped", 'station "MR2"')
    site.reach(route(pacs, archive(pacs, 6, lines=64)), "delivered")
    assert enhanced_studies(pacs) == ["ACC-6"] * 12

    assert site.cli("jobs", "resend", site.detail(trial).job.id).returncode == 0
    site.reach(trial, "delivered")
    assert enhanced_studies(pacs) == ["ACC-3"] * 12 + ["ACC-6"] * 12
    assert "Traceback" not in site.log
