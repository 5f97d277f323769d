import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from cinesr.errors import CinesrError
from cinesr_cli.main import app
from tests.support import variants
from tests.support.peers import cinesr, dcmtk
from tests.support.variants import cine


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def study(tmp_path):
    """A short-axis stack, a long-axis one, and what else a copied disc holds."""
    folder = tmp_path / "STUDY"
    variants.save(cine(), folder / "A")
    other = cine(SeriesDescription="4CH", SeriesInstanceUID="1.2", SeriesNumber=2)
    variants.save(variants.changed(other, SOPInstanceUID=variants.new_uid), folder / "B/DEEP")
    (folder / "README.txt").write_text("not DICOM")
    (folder / "B/again").symlink_to(folder)
    (folder / "B/dangling").symlink_to(tmp_path / "gone")
    return folder


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_line_a_series_and_nothing_else(study, tmp_path):
    hostile = {"SeriesDescription": "SA \x1b[2J\n[red]", "SpecificCharacterSet": "ISO IR 100"}
    variants.save(cine(**hostile), study / "A")
    done = cinesr("enhance", study, tmp_path / "out")
    (folder,) = (tmp_path / "out").iterdir()
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        f'series 2 "4CH" in {study}/B/DEEP: skipped, a long-axis view, by its name',
        f'series 1 "SA  [2J [red]" in {study}/A: done, 12 images to {folder}',
    ]


def test_a_dicomdir_is_passed_over(study, tmp_path):
    dcmtk.run("dcmmkdir", "+r", "+id", study, "+D", study / "DICOMDIR", "A")
    assert run("enhance", study, tmp_path / "out").output.count("\n") == 2


@pytest.mark.parametrize("destination", ["../out", "inside", "."])
def test_a_second_run_changes_nothing(study, destination):
    originals = contents(study)
    assert run("enhance", study, study / destination).exit_code == 0
    after_one = contents(study.parent)
    assert run("enhance", study, study / destination).exit_code == 0
    assert contents(study.parent) == after_one
    assert len(after_one) == len(originals) + 12
    assert originals.items() <= after_one.items()


def test_sources_that_lie_in_the_destination_are_enhanced_too(study):
    leftover = study / "A/.SR-7-0123456789.partial"
    (file,) = variants.save(cine()[:1], leftover)
    file.write_bytes(file.read_bytes()[:-10])
    result = run("enhance", study, study / "A")
    assert (result.exit_code, result.output.count("done, 12 images")) == (0, 1)


def test_options(study, tmp_path):
    options = "--all-views", "--scale", 3, "--device", "cpu", "--preview", tmp_path / "out/a.gif"
    assert run("enhance", study, tmp_path / "out", *options).exit_code == 0
    assert len(contents(tmp_path / "out")) == 24 + 1
    assert "stored 192 x 240" in run("inspect", tmp_path / "out").output
    with Image.open(tmp_path / "out/a.gif") as animation:
        assert animation.n_frames == 6


def test_a_truncated_file_is_named_and_its_series_is_not_written(study, tmp_path):
    file = study / "A/IM0003"
    file.write_bytes(file.read_bytes()[:-10])
    result = run("enhance", study, tmp_path / "out")
    assert result.exit_code == 1
    assert f"{file}: failed, the pixel data is shorter" in result.output
    assert "incomplete, slice 1 of 2 has 5 of its 6 phases" in result.output
    assert not contents(tmp_path / "out")


def test_nothing_to_enhance_is_status_1(study, tmp_path):
    assert run("enhance", study / "B/DEEP", tmp_path / "out").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing", "out"], "There is no file or folder missing"),
        (["README.txt", "out"], "There are no DICOM images"),
        (["A", "README.txt"], "Cannot write to README.txt"),
        (["A", "out", "--model", "README.txt"], "not a readable safetensors file"),
        (["A", "out", "--device", "abacus"], "abacus"),
        (["A", "out", "--preview", "beat.doc"], r"must end in \.gif"),
        (["A", "out", "--preview", "nowhere/beat.gif"], "folder does not exist"),
    ],
)
def test_a_mistake_gets_one_sentence(study, arguments, message, monkeypatch):
    monkeypatch.chdir(study)
    with pytest.raises(CinesrError, match=message):
        run("enhance", *arguments)
    assert not contents(study / "out")


def test_inspect_says_what_was_found_and_what_would_be_done(study):
    assert run("inspect", study).output.splitlines() == [
        f'series 1 "SAx cine phantom" in {study}/A',
        "  short-axis, 2 slices x 6 phases, stored 64 x 80, acquired 48 x 80, output 128 x 160",
        "  would enhance",
        f'series 2 "4CH" in {study}/B/DEEP',
        "  long-axis, 2 slices x 6 phases, stored 64 x 80, acquired 48 x 80",
        "  would skip: a long-axis view, by its name",
        "Files that are not DICOM: 1",
    ]
    (study / "A/IM0000").unlink()
    found = json.loads(run("inspect", study, "--json", "--all-views").output)["series"]
    assert [(s["action"], s["phases"]) for s in found] == [("hold", [5, 6]), ("enhance", [6])]


def test_inspect_follows_the_sites_settings(study, tmp_path):
    config = tmp_path / "cinesr.toml"
    config.write_text('scale = 3\n[rules]\nviews = ["long-axis"]')
    found = json.loads(run("inspect", study, "--json", "--config", config).output)["series"]
    assert [(s["action"], s["output_matrix"]) for s in found] == [
        ("skip", []),
        ("enhance", [[192, 240]]),
    ]
