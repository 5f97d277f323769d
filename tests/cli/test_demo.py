import pydicom
import pytest
from PIL import Image

from cinesr.phantom import Phantom
from tests.support.peers import NodeProcess, cinesr, free_port


def test_the_phantom_comes_back_and_the_sites_own_settings_are_left_alone(tmp_path, start):
    site = {"CINESR_PACS": f"PACS@127.0.0.1:{free_port()}", "CINESR_CONFIG": "absent.toml"}
    done = cinesr("demo", cwd=tmp_path, env=site)
    assert done.returncode == 0, done.stderr
    out = tmp_path / "cinesr-demo"
    returned = [pydicom.dcmread(file) for file in (out / "pacs").rglob("*.dcm")]
    assert len(returned) == len(list((out / "phantom").iterdir())) == 100
    assert {image.SeriesDescription for image in returned} == {"SR SAx cine phantom"}
    with Image.open(out / "before-after.gif") as animation:
        assert animation.n_frames == 20

    assert "serve --data-dir cinesr-demo/node" in done.stdout
    assert done.stdout.endswith("http://127.0.0.1:8080/jobs/1\n")
    reopened = NodeProcess(tmp_path, "--data-dir", out / "node", "--workers", "0", ready="/healthz")
    assert "data-cine" in start(reopened).get("/jobs/1").text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "There is no file or folder absent"),
        (["still"], "has no whole short-axis cine"),
        (["--out", "cine"], "holds other files"),
        (["cine", "--out", "."], "choose another --out"),
    ],
)
def test_it_refuses_in_a_sentence_and_deletes_nothing(tmp_path, arguments, cause):
    files = Phantom(1, 4, (16, 16)).write(tmp_path / "cine")
    files += Phantom(1, 1, (16, 16)).write(tmp_path / "still")
    done = cinesr("demo", *arguments, cwd=tmp_path)
    assert done.returncode == 1
    [sentence] = done.stderr.splitlines()
    assert cause in sentence
    assert all(file.exists() for file in files)
