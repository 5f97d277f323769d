import pytest

from cinesr.training.ventricle.trainer import train_finder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


def test_a_killed_run_of_the_finder_ends_with_the_same_weights(images, tmp_path):
    def kill(epoch):
        raise KeyboardInterrupt

    epochs = []
    whole = train_finder(images, tmp_path / "whole", 2, 2, epochs.append)
    with pytest.raises(KeyboardInterrupt):
        train_finder(images, tmp_path / "broken", 2, 2, kill)
    resumed = train_finder(images, tmp_path / "broken", 2, 2, epochs.append)
    assert [epoch.number for epoch in epochs] == [1, 2, 2]
    assert resumed.read_bytes() == whole.read_bytes()
