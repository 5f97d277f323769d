"""A planted patient, and planted secrets, must be found nowhere but in the spool and the jobs."""

import json
import subprocess

import psutil

from tests.support.peers import Redis, find_program, wait_until
from tests.support.scripted_pacs import ScriptedPacs
from tests.support.service_fixture import ServiceFixture, new_series

PATIENT = {
    "PatientName": "Plantedname^Given",
    "PatientID": "plantedid",
    "AccessionNumber": "plantedaccession",
    "PatientBirthDate": "19370214",
}


def test_no_log_metric_message_or_file_name_holds_a_patient_or_a_secret(start, tmp_path):
    redis, pacs = start(Redis(tmp_path / "redis")), start(ScriptedPacs())
    redis.client.acl_setuser(
        "node", True, passwords=["+plantedsecret"], keys=["*"], channels=["*"], categories=["+@all"]
    )
    watch = [find_program("redis-cli", "redis-server"), "-p", str(redis.port), "monitor"]
    monitor = start(subprocess.Popen(watch, stdout=subprocess.PIPE, text=True))
    try:
        site = ServiceFixture(
            tmp_path / "site",
            workers=1,
            env={"CINESR_BROKER_PASSWORD": "plantedsecret"},
            broker_url=redis.url.replace("//", "//node@"),
            pacs=pacs.address,
            log_level="debug",
            log_format="json",
        )
        exercise(start(site), pacs)
    finally:
        monitor.terminate()
    processes = [service := psutil.Process(site.process.pid), *service.children()]
    redis.stop()
    site.store(new_series(**PATIENT))
    wait_until(lambda: "Cannot use the broker" in site.log, "a complaint about the broker")

    places = {
        "messages": monitor.stdout.read(),
        "metrics": site.get("/metrics").text + site.get("/readyz").text,
        "file names": str(list(site.data_dir.rglob("*"))),
        "command lines": str([process.cmdline() for process in processes]),
        "log": site.log,
    }
    assert "cinesr.wake_up" in places["messages"]
    assert "plantedid" in site.get("/api/jobs?search=plantedaccession").text
    for place, text in places.items():
        assert "planted" not in text.lower(), place
        assert "19370214" not in text, place
    assert {json.loads(line).get("job_id") for line in site.log.splitlines()} >= {None, 1, 2, 3}


def exercise(site, pacs):
    """Success, and each kind of failure."""
    site.store(good := new_series(**PATIENT))
    site.reach(good, "delivered")
    for image in good:
        image.PatientName = "Plantedcorrection"
    site.store(good)
    site.reach(good, "held")

    pacs.answer = lambda n: 0xC000
    site.store(refused := new_series(**PATIENT))
    site.reach(refused, "failed")
    site.store(skipped := new_series(**PATIENT, SeriesDescription="4CH plantedname"))
    site.reach(skipped, "skipped")

    malformed = new_series(**PATIENT, RescaleSlope=1e-30, RescaleIntercept=0)
    malformed[0].PixelData = b"\0\0"
    malformed[1].add_new("SeriesDate", "LO", "plantedname")
    site.store(malformed, options=["--no-halt"], check=False)
    wait_until(lambda: "failed" in [piece.state for piece in site.detail(malformed).slices])
    site.reach(malformed, "held")
