"""Rules and models by scanner, where a routing PACS is the sender of everything."""

import json
import re
import shutil

import pytest
from typer.testing import CliRunner

from cinesr.dicom.cine.selection import skip_reason
from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.instance import to_bytes
from cinesr.models.checkpoint import find_checkpoint
from cinesr.node.errors import SettingsError
from cinesr.node.jobs import actions
from cinesr.node.settings import Settings
from cinesr.node.settings.loading import load_settings
from cinesr.node.settings.template import write_settings_file
from cinesr_cli.commands.inspect import app
from tests.support.synchronous_node import series
from tests.support.variants import enhanced

FAST_ON_MR1 = {"station": "mr1", "min_acquired_pixel_mm": 2.5}


def scan(seed=0, lines=16, **changes):
    """Of 48 x 48 mm, so 16 lines are 3 mm apart."""
    scanner = {"StationName": "MR1", "ManufacturerModelName": "Skyra fit"}
    matrix = {"PixelSpacing": [1.5, 1.5], "AcquisitionMatrix": [32, 0, 0, lines]}
    return series(seed=seed, **scanner | matrix | {"MagneticFieldStrength": 2.89362} | changes)


@pytest.fixture
def other(tmp_path):
    return str(shutil.copy(find_checkpoint().path, tmp_path / "other.safetensors"))


@pytest.mark.parametrize(
    ("rule", "changes", "fits"),
    [
        ({"station": "mr1"}, {}, True),
        ({"station": "MR1"}, {"StationName": "MR12"}, False),
        ({"station": "*"}, {"StationName": ""}, False),
        (
            {"station": "Süd"},
            {"StationName": "SÜD", "SpecificCharacterSet": "ISO_IR 100"},
            True,
        ),
        ({"model_name": "skyra*"}, {}, True),
        ({"model_name": "Skyra"}, {}, False),
        ({"field_strength_t": 3}, {}, True),
        ({"field_strength_t": 1.5}, {}, False),
        ({"field_strength_t": 1.5}, {"MagneticFieldStrength": 15000}, True),
        ({"field_strength_t": 1.5}, {"MagneticFieldStrength": None}, False),
        ({"min_acquired_pixel_mm": 3, "max_acquired_pixel_mm": 3}, {}, True),
        ({"min_acquired_pixel_mm": 2.5}, {"lines": 32}, False),
        ({"min_acquired_pixel_mm": 2.5}, {"AcquisitionMatrix": [0, 32, 16, 0]}, True),
        ({"max_acquired_pixel_mm": 2.5}, {}, False),
        ({"max_acquired_pixel_mm": 9}, {"AcquisitionMatrix": None}, False),
        ({"station": "MR1", "field_strength_t": 1.5}, {}, False),
    ],
    ids=str,
)
def test_a_rule_fits_where_all_its_conditions_are_met(rule, changes, fits):
    header = read_header(to_bytes(scan(**changes)[0]))
    only = Settings(rules={"scanners": [{"station": "another"}, rule]}).rules
    never = Settings(rules={"skip_scanners": [rule]}).rules
    assert (skip_reason(header, only) is None) == fits == (skip_reason(header, never) is not None)


def test_enhanced_mr_shows_the_same_scan():
    multi_frame = enhanced(images := scan())
    for keyword in ("StationName", "ManufacturerModelName", "MagneticFieldStrength"):
        multi_frame[keyword] = images[0][keyword]
    assert read_header(to_bytes(multi_frame)).scan == read_header(to_bytes(images[0])).scan


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_node_enhances_only_the_fast_protocol_each_with_its_scanners_model(sync_node, other):
    sync_node.restart(
        rules={"scanners": [FAST_ON_MR1, {"station": "MR2"}]},
        scanner_models=[
            {"field_strength_t": 3, "model": other},
            {"station": "*", "model": "default"},
        ],
        sender_models={"PACS": other},
    )
    for images in (
        scan(1),
        scan(2, StationName="MR2", MagneticFieldStrength=1.5, lines=32),
        scan(3, lines=32),
        scan(4, StationName="MR3"),
    ):
        sync_node.run(images, calling_ae="PACS")
    assert [job.state for job in sync_node.jobs()] == ["delivered"] * 2 + ["skipped"] * 2
    assert [sync_node.detail(job).model for job in (1, 2)] == [other, "default"]
    assert 'station "MR1", model name "Skyra fit", 2.89 T, acquired pixel 1.50 mm' in (
        sync_node.job(3).reason
    )
    assert len(sync_node.files("*.dcm")) == 16


def test_inspect_shows_what_the_rules_see_and_which_model_follows(tmp_path, other):
    for number, image in enumerate(scan(1) + scan(2, lines=32)):
        (tmp_path / f"{number}.dcm").write_bytes(to_bytes(image))
    (config := tmp_path / "site.toml").write_text(
        "[[rules.scanners]]\nmin_acquired_pixel_mm = 2.5\n"
        f'[[scanner_models]]\nmodel_name = "Skyra*"\nmodel = "{other}"'
    )
    arguments = [str(tmp_path), "--config", str(config)]
    printed = CliRunner().invoke(app, arguments).stdout
    assert f"2.89 T, acquired pixel 3.00 mm\n  would enhance\n  with the model {other}" in printed
    assert "would skip: no entry of the site's rules.scanners fits it" in printed
    found = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["series"]
    assert {one["scan"]["acquired_pixel_mm"]: one["model"] for one in found} == {
        3: other,
        1.5: None,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[rules.scanners]]", "no condition"),
        ('[[scanner_models]]\nmodel = "default"', "no condition"),
        ('[[scanner_models]]\nstation = "MR1"', r"model\) is missing"),
        ('[rules]\nscanners = ["MR1"]', r"\[\[rules.scanners\]\]"),
        ('[rules.skip_scanners]\nstation = "MR1"', r"\[\[rules.skip_scanners\]\]"),
        ('[scanner_models]\nMR1 = "default"', r"\[\[scanner_models\]\]"),
        ('[[rules.scanners]]\nstation = ""', "station is empty"),
        ('[[rules.scanners]]\nstation = "MR1, MR2"', "an entry for each"),
        ('[[rules.scanners]]\nmodel = "Skyra"', "did you mean model_name"),
        ("[[rules.scanners]]\nfield_strength = 3", "did you mean field_strength_t"),
        ("[[rules.scanners]]\nfield_strength_t = true", "true or false"),
        ("[[rules.scanners]]\nmin_acquired_pixel_mm = 96", "between 0 and"),
        ("[[rules.scanners]]\nmin_acquired_pixel_mm = 3\nmax_acquired_pixel_mm = 2", "is above"),
        ('[[rules.scanners]]\nstation = "MR1"\nshadow = true', "above the first line"),
    ],
)
def test_a_slip_in_a_rule_by_scanner_stops_the_start(tmp_path, text, cause):
    (file := tmp_path / "site.toml").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        load_settings(file)


def test_the_examples_in_a_new_settings_file_and_a_variable_are_taken(tmp_path, monkeypatch):
    write_settings_file(file := tmp_path / "site.toml")
    tables = re.findall(r"(?m)^# \[\[.*scanner.*\n(?:# .*\n)+", file.read_text())
    file.write_text("".join(tables).replace("# ", ""))
    settings = load_settings(file)
    assert (len(settings.rules.scanners), len(settings.scanner_models)) == (1, 1)
    monkeypatch.setenv("CINESR_SCANNER_MODELS", '[{"station": "MR1", "model": "other"}]')
    assert load_settings().all_models == ("default", "other")


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("way_out", ["a repeat", "a release"])
def test_a_slice_that_its_pixel_size_leaves_out_holds_its_stack(sync_node, order, way_out):
    sync_node.restart(rules={"scanners": [FAST_ON_MR1]})
    first, fine, repeat = (scan(series_number=n, lines=32 if n == 2 else 16) for n in (1, 2, 3))
    for images in (first[:4], fine[4:])[::order]:
        sync_node.receive(images)
    assert sync_node.run() == []
    [held] = [job for job in sync_node.jobs() if job.state == "held"]
    assert "the site's rules leave out series 2" in held.reason
    if way_out == "a release":
        actions.release(sync_node.node, held.id, "Ann")
        assert len(sync_node.run()) == 4
    else:
        assert len(sync_node.run(repeat[4:])) == 8
    sync_node.let_days_pass(8)
    assert all(job.purged for job in sync_node.jobs())
