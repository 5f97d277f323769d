import signal
import threading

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
from cinesr.phantom import Phantom
from tests.support import variants
from tests.support.peers import wait_until
from tests.support.variants import changed, cine


def test_results_follow_their_sources_which_are_left_unchanged():
    images = cine()[::-1]
    other = cine(SeriesDescription="4CH", SeriesInstanceUID="1.2")
    results = cinesr.enhance(iter(other + images))
    sources = [result.SourceImageSequence[0].ReferencedSOPInstanceUID for result in results]
    assert sources == [image.SOPInstanceUID for image in images]
    assert {result.pixel_array.shape for result in results} == {(128, 160)}
    assert images == cine()[::-1]
    assert len(cinesr.enhance(other + images, all_views=True)) == 24


def test_each_strength_of_denoising_is_named_and_has_its_own_uids():
    none, half = (cinesr.enhance(cine(), denoise=denoise)[0] for denoise in (0, 0.5))
    assert none.DerivationDescription.endswith(", denoise 0")
    assert half.DerivationDescription.endswith(", denoise 0.5")
    assert none.SeriesInstanceUID != half.SeriesInstanceUID
    assert (none.pixel_array != half.pixel_array).any()


def test_data_sets_need_no_file_meta_information():
    images = cine()
    for image in images:
        del image.file_meta
    assert cinesr.enhance(images) == cinesr.enhance(cine())


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (list, {}, "no images were given"),
        (cine, {"denoise": 2}, "from 0 to 1, not 2"),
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
    assert failed.detail.startswith("slice 1 of 2")
    assert list((tmp_path / "out").iterdir()) == [done.folder]


def save_studies(folder, count, slices):
    return [Phantom(slices, 4, (32, 32), seed=n).write(folder / str(n)) for n in range(count)]


def test_the_network_runs_ahead_into_later_series_but_only_by_two_slices(tmp_path):
    save_studies(tmp_path / "in", 6, slices=1)
    sharpened, seen = [], []

    def on_outcome(_):
        wait_until(lambda: sharpened[-1] >= 4 * min(len(seen) + 3, 6), "the network", 60, 0.01)
        seen.append(sharpened[-1] // 4)

    enhance_folder(
        tmp_path / "in",
        tmp_path / "out",
        on_progress=lambda done, total: sharpened.append(done),
        on_outcome=on_outcome,
    )
    assert seen == [3, 4, 5, 6, 6, 6]


def test_a_series_that_fails_early_gives_none_of_its_slices_to_the_next(tmp_path):
    studies = save_studies(tmp_path / "in", 3, slices=5)

    def lose_files(done, total):
        for file in studies[0] + studies[2] if not done else []:
            file.unlink()

    outcomes = enhance_folder(tmp_path / "in", tmp_path / "out", on_progress=lose_files)
    assert sorted(outcome.state for outcome in outcomes) == ["done", "failed", "failed"]
    written = map(pydicom.dcmread, (tmp_path / "out").glob("*/*"))
    assert [one.PatientID for one in written] == ["PHANTOM-1"] * 20


def test_ctrl_c_leaves_no_thread_and_no_part_of_a_series(tmp_path):
    save_studies(tmp_path / "in", 1, slices=12)
    threads, calls = set(threading.enumerate()), []

    def interrupt(done, total):
        calls.append(done)
        if done == 16:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        enhance_folder(tmp_path / "in", tmp_path / "out", on_progress=interrupt)
    signal.signal(signal.SIGINT, usual)
    assert calls[-1] <= 24
    assert set(threading.enumerate()) <= threads
    assert not list((tmp_path / "out").iterdir())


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
    assert "IN DOUBT, slice 2 of 2" in outcome.detail
    with pytest.warns(UserWarning, match="fidelity check"):
        cinesr.enhance(cine(), model=faulty)

    monkeypatch.setattr("cinesr.models.checkpoint.SHIPPED", tmp_path)
    with pytest.raises(FidelityError, match="slice 2 of 2"):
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
