import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from cinesr.node.errors import UnknownJobError
from cinesr_cli.main import app
from tests.support.layouts import a_series_a_slice
from tests.support.synchronous_node import SynchronousNode, series


def test_jobs_are_listed_shown_and_controlled(tmp_path):
    sync_node = SynchronousNode(data_dir=tmp_path)

    def jobs(*arguments):
        command = ["jobs", *arguments, "--data-dir", str(tmp_path)]
        return CliRunner().invoke(app, command, catch_exceptions=False).output

    assert jobs("list") == "No jobs.\n"
    sent = sync_node.run(series(PatientName="\x9b2J\a[red]Name") + series(seed=1)[1:])
    assert [line.split()[3] for line in jobs("list").splitlines()[1:]] == ["held", "delivered"]
    [held] = json.loads(jobs("list", "--json", "--state", "held"))["jobs"]
    assert held["series_instance_uid"] == series(seed=1)[0].SeriesInstanceUID
    assert "[red]Name" in jobs("show", "1")
    assert not {"\x9b", "\a"} & set(jobs("show", "1"))

    assert jobs("resend", "1", "--destination", "pacs").startswith("Job 1 is sending")
    assert jobs("reprocess", "1").startswith("Job 1 is processing")
    assert "Cancelled by" in jobs("cancel", "2")
    assert f"{sent[0].series_instance_uid} of job 1  8 images stored" in jobs("withdraw", "1")
    assert json.loads(jobs("release", "1", "--json"))["job"]["withdrawn"] is False
    with pytest.raises(UnknownJobError):
        jobs("show", "3")


def test_several_jobs_are_acted_on_and_one_that_refuses_spares_the_rest(tmp_path):
    sync_node = SynchronousNode(data_dir=tmp_path)

    def jobs(*arguments):
        command = ["jobs", *arguments, "--data-dir", str(tmp_path)]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    images = a_series_a_slice(series(slices=5))
    sync_node.run(images[:4] + images[8:])
    assert jobs("release", "1", "2", "3", "4").exit_code == 0  # the first lifts their stack's hold
    assert len(sync_node.run()) == 16
    done = jobs("resend", "1", "9", "3", "--json")
    assert (done.exit_code, len(sync_node.deliver())) == (1, 8)
    answer = json.loads(done.stdout)
    assert [result["job"]["id"] for result in answer["results"]] == [1, 3]
    assert answer["refused"] == [{"job_id": 9, "detail": "There is no job 9."}]
    assert len(jobs("list", "--model", "default").stdout.splitlines()) == 5
    assert jobs("list", "--model", "other").stdout == "No jobs.\n"


def test_the_list_of_jobs_loads_no_image_library(tmp_path):
    SynchronousNode(data_dir=tmp_path).node.close()
    command = [sys.executable, "-X", "importtime", "-m", "cinesr_cli", "jobs", "list"]
    done = subprocess.run([*command, "--data-dir", tmp_path], capture_output=True, text=True)
    assert done.stdout == "No jobs.\n"
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    assert {"sqlalchemy", "pydicom", "numpy", "torch"} & loaded == {"sqlalchemy"}
