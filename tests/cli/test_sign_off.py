"""`cinesr evaluate --protocol`."""

import base64
import io
import json
import re

import numpy as np
import pydicom
import pytest
from PIL import Image
from typer.testing import CliRunner

from cinesr.errors import CinesrError
from cinesr.folders import read_folder
from cinesr.phantom import Phantom
from cinesr_cli.commands.evaluate import app
from tests.support import peers, variants

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


def run(data, out, *arguments):
    """The terminal's text, results.json and report.html."""
    arguments = list(map(str, [data, "--out", out, *arguments]))
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    results = json.loads((out / "results.json").read_text())
    return done.stdout, results, (out / "report.html").read_text()


def write(folder, change=lambda image: None, slices=3, phases=4, **phantom):
    folder.mkdir(parents=True)
    for number, image in enumerate(Phantom(slices, phases, (96, 96), **phantom).datasets()):
        change(image)
        image.save_as(folder / f"{number}.dcm", enforce_file_format=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two sound studies of one scanner, and three of another that cannot all be used."""
    folder = tmp_path_factory.mktemp("site")

    def elsewhere(image):
        image.StationName, image.PatientID = "<script>MR2", "SCD0000101"

    def heartless(image):
        elsewhere(image)
        noise = np.random.default_rng(image.InstanceNumber).integers(300, 340, (96, 96))
        image.PixelData = noise.astype("<u2").tobytes()

    write(folder / "data/first", seed=1)
    write(folder / "data/second", seed=2)
    write(folder / "data/heartless", heartless, seed=3)
    write(folder / "data/fast", elsewhere, seed=4, acquired=(48, 96))
    write(folder / "data/holed", elsewhere, slices=5, seed=5)
    for number in range(8, 12):
        (folder / f"data/holed/{number}.dcm").unlink()
    # These pixels are 3 mm wide, so the usual limits would test the weights and not the report.
    limits = "patients=2", "edv_percent=20", "esv_percent=40", "ef_points=20", "edge_percent=80"
    options = "--protocol=96x64", "--heartbeats=9", *(f"--limit={each}" for each in limits)
    return folder, *run(folder / "data", folder / "out", *options, "--export", folder / "export")


def test_the_report_opens_with_a_verdict_for_each_scanner(site):
    _, text, results, page = site
    first, second = results["verdicts"]
    assert (first["outcome"], second["outcome"]) == ("pass", "too few patients")
    assert first["sentence"] == (
        "Numerical phantom 1.5 T: 96x64 saves 32 of 96 phase lines (33%), or about 3 of 9 "
        "heartbeats a slice, and passes every limit on 2 patients."
    )
    assert text.startswith(first["sentence"])
    parts = first["sentence"], "Bland-Altman", "The worst case", "Outlines in", "For researchers"
    assert list(map(page.index, parts)) == sorted(map(page.index, parts))
    assert "&lt;script&gt;MR2" in page
    assert "<script" not in page
    words = re.sub(r'base64,[^"]+', "", page) + json.dumps(results)
    assert not re.search(r"PHANTOM-|Phantom\^|SCD0000101|ACC-", words)


def test_volumes_are_measured_without_contours(site):
    [study] = [each for each in site[2]["studies"] if each["folder"] == "first"]
    cavities_mm2 = [np.pi * 1.03 * 27**2 * (1 - 0.85 * (at / 3) ** 2) for at in range(3)]
    assert study["original"]["edv_ml"] == pytest.approx(sum(cavities_mm2) / 100, rel=0.15)
    assert [case["method"] for case in study["cases"]] == ["zero-filling", "default"]
    for case in study["cases"]:
        for name in ("edv_ml", "esv_ml", "ef_percent"):
            assert case[name] == pytest.approx(study["original"][name], rel=0.15)
            assert case[name] != study["original"][name]


def test_each_study_that_is_left_out_or_was_trained_on_is_named(site):
    _, text, results, page = site
    numbers = {each["folder"]: each["number"] for each in results["studies"]}
    trained = ", ".join(sorted(str(numbers[name]) for name in ("heartless", "fast", "holed")))
    for words in (
        "(heartless) is left out: the outlines are implausible",
        "(holed) is left out: the stack is incomplete",
        "(fast) is left out of 96x64: it has only 48 phase lines",
        f"was trained on the patient of study {trained},",
    ):
        assert words in text
        assert words in page
    assert results["studies"][numbers["holed"] - 1]["original"]["edv_ml"] is None


def test_the_worst_case_plays(site):
    data = re.search(r'base64,([^"]+)" alt="[^"]+playing"', site[3])[1]
    assert Image.open(io.BytesIO(base64.b64decode(data))).n_frames == 4


def test_the_export_is_labelled_valid_and_never_enhanced_again(site):
    folder, _, results, _ = site
    [number] = [each["number"] for each in results["studies"] if each["folder"] == "first"]
    [study] = folder.glob(f"export/study-{number:03}-*")
    source = pydicom.dcmread(folder / "data/first/0.dcm")
    files = [sorted(study.glob(f"96x64-{kind}/*.dcm")) for kind in ("short", "SR")]
    short, sr = (pydicom.dcmread(each[0]) for each in files)
    assert list(map(len, files)) == [12, 12]
    assert short.SeriesDescription == "SIMULATED 96x64 SAx cine phantom"
    assert sr.SeriesDescription == "SIMULATED 96x64 SR SAx cine phantom"
    assert (short.Rows, sr.Rows, short.AcquisitionMatrix) == (96, 192, [96, 0, 0, 64])
    assert "neural" not in short.DerivationDescription + short.ImageComments
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID", "SeriesNumber"):
        assert len({image[keyword].value for image in (source, short, sr)}) == 3
    for image in (short, sr):
        assert image.ImageComments.startswith("SIMULATED")
        assert image.pixel_array.mean() == pytest.approx(source.pixel_array.mean(), rel=0.02)
        assert not peers.dciodvfy_errors(image.filename)
    lines = np.abs(np.fft.fft2(short.pixel_array)).mean(1)
    assert lines[40:56].mean() < lines[20:24].mean() / 10
    assert not any(series.plan.slices for series in read_folder(study).series)


def test_an_eighth_of_the_lines_fails_by_its_edge(images, tmp_path):
    _, results, _ = run(images / "validation", tmp_path, "--protocol=256x24", "--every=3")
    [verdict], [study] = results["verdicts"], results["studies"]
    assert verdict["outcome"] == "fail"
    assert "edge width differs by +" in verdict["sentence"]
    assert study["trained"] == []
    assert "Only one slice in 3" in results["warnings"][-1]


def test_every_vendors_way_of_storing_a_stack_gives_the_same_figures(tmp_path):
    def stack(seed):
        phantom = Phantom(3, 4, (96, 96), (80, 96))
        uids = {"StudyInstanceUID": f"1.2.{seed}", "SeriesInstanceUID": f"1.3.{seed}"}
        images = variants.cine(phantom, **uids, SOPInstanceUID=variants.new_uid)
        for image in images:
            image.InPlanePhaseEncodingDirection, image.AcquisitionMatrix = "ROW", [0, 80, 96, 0]
        return images

    variants.save(stack(1), tmp_path / "data/ge")
    variants.save([variants.enhanced(stack(2))], tmp_path / "data/enhanced")
    siemens, damaged = stack(3), stack(4)
    for at, image in enumerate(siemens):
        image.SeriesInstanceUID, image.SeriesNumber = f"1.3.3.{at // 4}", (2, 3, 1)[at // 4]
    variants.save(siemens, tmp_path / "data/siemens")
    damaged[5].compress(pydicom.uid.RLELossless)
    damaged[5].PixelData = pydicom.encaps.encapsulate([bytes(200)])
    variants.save(damaged, tmp_path / "data/damaged")

    export = tmp_path / "export"
    text, results, _ = run(tmp_path / "data", tmp_path, "--protocol=50%", "--export", export)
    first, *others = ((each["original"], each["cases"]) for each in results["studies"])
    assert others == [first, first]
    assert first[1][0]["matrix"] == [80, 48]
    assert first[0]["edv_ml"] > 0
    assert len(list(export.glob("*/50percent-*/*.dcm"))) == 3 * 2 * 12
    assert re.search(r"Cannot read .*damaged.* Its study is left out", text)


def test_the_strength_of_denoising_is_applied_and_named(tmp_path):
    write(tmp_path / "data", phases=8, noise=25)
    noise = []
    for strength in (0, 1):
        options = "--protocol=75%", "--every=2", f"--denoise={strength}"
        _, results, page = run(tmp_path / "data", tmp_path, *options)
        assert f"denoise {strength};" in page
        noise.append(results["studies"][0]["cases"][1]["noise_percent"])
    assert noise[1] < noise[0]
    with pytest.raises(CinesrError, match="--denoise"):
        run(tmp_path / "data", tmp_path, "--denoise=2")


def test_the_views_are_those_of_the_settings(tmp_path):
    write(tmp_path / "data", lambda image: setattr(image, "SeriesDescription", "4ch cine"), 1)
    with pytest.raises(CinesrError, match="no whole short-axis cine"):
        run(tmp_path / "data", tmp_path, "--protocol=50%")
    (tmp_path / "site.toml").write_text('[rules]\nviews = ["long-axis"]\n')
    text, results, _ = run(
        tmp_path / "data", tmp_path, "--protocol=50%", "--config", tmp_path / "site.toml"
    )
    assert (results["slices"], results["views"]) == (1, ["long-axis"])
    assert "it has no short-axis stack" in text


@pytest.mark.parametrize("more", [[], ["--protocol=50%", "--every=2"]])
def test_an_export_needs_a_protocol_and_every_slice(tmp_path, more):
    with pytest.raises(CinesrError, match="--export"):
        run(tmp_path, tmp_path, "--export", tmp_path / "export", *more)
