import json
import re

import pytest
from typer.testing import CliRunner

from cinesr.errors import CinesrError
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.registry import load_network, save_network
from cinesr.phantom import Phantom
from cinesr_cli.commands.evaluate import app


@pytest.fixture
def data(tmp_path):
    Phantom(slices=3, phases=4, matrix=(64, 64)).write(tmp_path / "data/validation/heart")
    return tmp_path / "data"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def spoiled(path, factor):
    checkpoint = find_checkpoint()
    network = load_network(checkpoint)
    for weight in network.parameters():
        weight *= factor
    save_network(network, checkpoint.card, path)
    return path


def test_models_stand_side_by_side_and_a_held_slice_stops_nothing(data, tmp_path):
    Phantom(slices=2, phases=4, matrix=(32, 32), seed=1).write(data / "train")
    loud, broken = spoiled(tmp_path / "<b>[red]$_$", 2), spoiled(tmp_path / "nan", float("nan"))
    models = [f"--model={name}" for name in ("default", loud, broken)]
    done = run(data, *models, "--factor=2", "--every=2", "--out", tmp_path / "out")

    results = json.loads((tmp_path / "out/results.json").read_text())
    zero_filling, bicubic, default, *faulty = results["methods"]
    assert (results["slices"], default["quality"]["frames"]) == (2, 8)
    assert default["quality"]["gain_db"] > zero_filling["quality"]["gain_db"] == 0
    assert max(each["quality"]["gain_db"] for each in (bicubic, *faulty)) < 0
    assert default["training_seconds"] == find_checkpoint().card.training_seconds
    held = {s["method"]: [each["slice_number"] for each in s["held"]] for s in results["scores"]}
    assert [held[str(name)] for name in ("default", loud, broken)] == [[], [1, 3], [1, 3]]

    page = (tmp_path / "out/report.html").read_text()
    for text in (done.stdout, page):
        assert "Slices held" in text
        assert "not finite" in text
        assert f"{default['quality']['gain_db']:+.2f}" in text
    assert loud.name in done.stdout
    assert "&lt;b&gt;[red]" in page
    assert "<b>[red]" not in page
    assert set(re.findall(r'(?:src|href)="([^#].{10})', page)) == {"data:image/"}


def test_the_originals_row_is_the_same_in_any_order_of_cases(tmp_path):
    Phantom(slices=3, phases=4, matrix=(96, 96)).write(tmp_path / "data")
    rows = []
    for order in ("14", "41"):
        out = tmp_path / order
        done = run(tmp_path / "data", *(f"--factor={each}" for each in order), "--out", out)
        rows.append(re.search(r"original +\d.*", done.stdout)[0].split())
        assert "Along the ventricle finder's outlines" in done.stdout

        results = json.loads((out / "results.json").read_text())
        [score] = [s for s in results["scores"] if (s["case"], s["method"]) == ("4x", "default")]
        assert results["methods"][-1]["frame_ms"] == score["frame_ms"]
    assert rows[0] == rows[1]


def test_contours_of_other_images_are_refused(data, tmp_path):
    (tmp_path / "other/i-contours").mkdir(parents=True)
    (tmp_path / "other/i-contours/1.txt").write_text("1 1\n9 1\n1 9\n")
    with pytest.raises(CinesrError, match="No contour belongs"):
        run(data, "--contours", tmp_path)


def test_a_folder_without_a_cine_is_refused(tmp_path):
    Phantom(slices=2, phases=1, matrix=(32, 32)).write(tmp_path)
    with pytest.raises(CinesrError, match="no whole short-axis cine"):
        run(tmp_path)
