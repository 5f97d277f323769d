import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from cinesr.errors import CinesrError
from cinesr.phantom import Phantom
from cinesr.training.corpus import TrainingLoop, read_corpora


def write(folder, seed, series_number=1):
    """A patient is told by the number of frames, which is 4 + `seed`."""
    Phantom(1, 4 + seed, (32, 32), seed=seed, series_number=series_number).write(folder)


def seeds(corpus):
    return sorted([len(loop.pixels) - 4 for loop in loops] for loops in corpus.patients)


def test_one_patient_in_five_is_kept_for_validation_with_all_their_series(tmp_path):
    for seed in range(6):
        write(tmp_path / "monday", seed)
        write(tmp_path / "friday", seed, series_number=2)
    training, validation = read_corpora(tmp_path)
    assert seeds(training) == [[1, 1], [2, 2], [3, 3], [4, 4]]
    assert seeds(validation) == [[0, 0], [5, 5]]


def test_named_folders_are_followed_and_the_test_folder_is_never_read(tmp_path):
    for seed, folder in enumerate(["train", "train", "validation", "test"]):
        write(tmp_path / folder, seed)
    assert [*map(seeds, read_corpora(tmp_path))] == [[[0], [1]], [[2]]]
    shutil.rmtree(tmp_path / "validation")
    assert [*map(seeds, read_corpora(tmp_path))] == [[[1]], [[0]]]


def test_each_loop_comes_back_from_the_temporary_file_with_its_own_pixels(tmp_path, monkeypatch):
    for seed, folder in enumerate(["train", "train", "validation"]):
        write(tmp_path / folder, seed)
    for corpus in read_corpora(tmp_path):
        for (loop,) in corpus.patients:
            count = len(loop.pixels)
            frames = Phantom(1, count, (32, 32), seed=count - 4).frames().round()
            scaled = frames / np.percentile(frames[0], 99.5)
            assert loop.pixels.numpy() == pytest.approx(scaled, abs=0.002)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(CinesrError, match="set TMPDIR"):
        read_corpora(tmp_path)


def test_a_patient_on_both_sides_is_refused(tmp_path):
    write(tmp_path / "train", 0)
    write(tmp_path / "validation", 0, series_number=2)
    with pytest.raises(CinesrError, match="A patient is in both"):
        read_corpora(tmp_path)


def test_too_little_data_is_named(tmp_path):
    with pytest.raises(CinesrError, match="no DICOM images"):
        read_corpora(tmp_path)
    write(tmp_path, 0)
    with pytest.raises(CinesrError, match="two patients or more, told apart by PatientID"):
        read_corpora(tmp_path)


def test_stills_are_for_training_alone_and_a_broken_one_is_named(tmp_path):
    write(tmp_path / "train", 0)
    write(tmp_path / "validation", 1)
    (stills := tmp_path / "stills/images").mkdir(parents=True)
    Image.new("RGB", (32, 48), "grey").save(stills / "a.png")
    (stills / "._a.png").write_text("left by macOS")
    training, validation = read_corpora(tmp_path)
    assert [still.pixels.shape for still in training.stills] == [(1, 48, 32)]
    assert not validation.stills
    (stills / "b.png").write_text("not a picture")
    with pytest.raises(CinesrError, match=r"b\.png is not a readable picture"):
        read_corpora(tmp_path)


def test_drawn_frames_are_neighbours_and_their_matrix_turns_with_them():
    source = TrainingLoop(torch.arange(10.0)[:, None, None].expand(10, 8, 12), (4, 6))
    rng, shapes = np.random.default_rng(0), set()
    for _ in range(30):
        frames, acquired = source.draw_frames(3, rng)
        assert (frames[:, 0, 0].diff() % 10).tolist() in ([1, 1], [9, 9])
        shapes.add((*frames.shape[1:], *acquired))
    assert shapes == {(8, 12, 4, 6), (12, 8, 6, 4)}
