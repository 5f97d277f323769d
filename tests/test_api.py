import pydicom
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import cinesr
from cinesr.api import enhance_folder
from cinesr.dicom.errors import InputError
from cinesr.errors import FidelityError
from cinesr.folders import read_loops
from cinesr.models.checkpoint import find_checkpoint
from tests.dicom import variants
from tests.dicom.variants import changed, cine


def test_results_follow_their_sources_which_are_left_unchanged():
    images = cine()[::-1]
    other = cine(SeriesDescription="4CH", SeriesInstanceUID="1.2")
    results = cinesr.enhance(iter(other + images))
    sources = [result.SourceImageSequence[0].ReferencedSOPInstanceUID for result in results]
    assert sources == [image.SOPInstanceUID for image in images]
    assert {result.pixel_array.shape for result in results} == {(128, 160)}
    assert images == cine()[::-1]
    assert len(cinesr.enhance(other + images, all_views=True)) == 24


def test_data_sets_need_no_file_meta_information():
    images = cine()
    for image in images:
        del image.file_meta
    assert cinesr.enhance(images) == cinesr.enhance(cine())


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (list, {}, "no images were given"),
        (lambda: cine()[1:], {}, "has 5 of its 6 phases"),
        (lambda: cine(SeriesDescription="2CH"), {}, "a long-axis view"),
        (lambda: cine(PixelData=None), {}, "no pixel data"),
        (cine, {"scale": 0}, "from 1 to 8"),
        (cine, {"scale": float("nan")}, "from 1 to 8"),
    ],
)
def test_what_cannot_be_enhanced_raises_with_the_cause(images, options, message):
    with pytest.raises(InputError, match=message):
        cinesr.enhance(images(), **options)


def test_a_series_with_a_damaged_slice_leaves_nothing_and_spares_the_others(tmp_path):
    damaged = cine()
    changed(damaged[:1], RescaleSlope="1e30")
    variants.save(damaged + cine(SeriesInstanceUID="1.2", SeriesNumber=2), tmp_path / "in")
    failed, done = enhance_folder(tmp_path / "in", tmp_path / "out")
    assert (failed.state, done.state) == ("failed", "done")
    assert failed.detail.startswith("slice 2 of 2")
    assert list((tmp_path / "out").iterdir()) == [done.folder]


def test_progress_counts_every_frame(tmp_path):
    variants.save(cine(), tmp_path / "in")
    calls = []
    enhance_folder(tmp_path / "in", tmp_path / "out", on_progress=lambda *call: calls.append(call))
    assert (calls[0], calls[-1], calls) == ((0, 12), (12, 12), sorted(calls))


def test_a_failed_check_stops_the_shipped_model_but_only_flags_another(tmp_path, monkeypatch):
    shipped, faulty = find_checkpoint().path, tmp_path / "default.safetensors"
    with safe_open(shipped, "numpy") as file:
        save_file({k: 2 * v for k, v in load_file(shipped).items()}, faulty, file.metadata())
    variants.save(cine(), tmp_path / "in")
    (outcome,) = enhance_folder(tmp_path / "in", tmp_path / "out", model=faulty)
    assert outcome.state == "done"
    assert "IN DOUBT, slice 1 of 2" in outcome.detail
    with pytest.warns(UserWarning, match="fidelity check"):
        cinesr.enhance(cine(), model=faulty)

    monkeypatch.setattr("cinesr.models.checkpoint.SHIPPED", tmp_path)
    with pytest.raises(FidelityError, match="slice 1 of 2"):
        cinesr.enhance(cine(), model=faulty)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("keep_private_tags", "size"), [(True, 448), (False, 512)])
def test_a_real_stack_without_its_acquisition_matrix_has_one_size(images, keep_private_tags, size):
    """It was acquired at 224 x 160. The spectrum shows that in one of these slices alone."""
    found = list(read_loops(images / "train/pig-short-axis"))
    sources = [pydicom.dcmread(path) for at in (5, 7) for path in found[at].paths[::4]]
    for source in changed(sources, AcquisitionMatrix=None, CardiacNumberOfImages=5):
        if not keep_private_tags:
            source.remove_private_tags()
    assert {(one.Rows, one.Columns) for one in cinesr.enhance(sources)} == {(size, size)}
