import numpy as np
import pytest
from PIL import Image

from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError
from cinesr.phantom import Phantom
from cinesr.preview import PANEL_PIXELS, display_window, heart_box, write_preview


def grid(pixels, field_mm=300):
    shape = pixels.shape[1:]
    return Grid(shape, (field_mm / max(shape),) * 2)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_both_panels_show_the_same_place_in_every_phase(tmp_path, suffix):
    phantom = Phantom(phases=4, matrix=(96, 128))
    file = tmp_path / f"preview{suffix}"
    pixels = phantom.frames()
    write_preview(grid(pixels), pixels, phantom.truth(0, (192, 256)), file)
    with Image.open(file) as animation:
        assert animation.n_frames == 4
        animation.seek(2)
        below_labels = np.asarray(animation.convert("L"))[40:]
    left, right = below_labels[:, :PANEL_PIXELS], below_labels[:, -PANEL_PIXELS:]
    assert np.corrcoef(left.ravel(), right.ravel())[0, 1] > 0.97


def test_the_crop_follows_the_motion_and_stays_inside_the_image():
    pixels = np.zeros((2, 100, 100), np.float32)
    pixels[1, 49:51, 95:] = 100
    np.testing.assert_allclose(
        heart_box(grid(pixels, field_mm=320), pixels), [0.5, 0.25, 1, 0.75], atol=0.02
    )


def test_a_flickering_artefact_neither_draws_the_crop_nor_darkens_the_heart():
    pixels = Phantom(phases=12, matrix=(96, 96)).frames()
    pixels[::2, :12, :12] += 5000
    box = heart_box(grid(pixels), pixels)
    np.testing.assert_allclose(box, [0.22, 0.25, 0.72, 0.75], atol=0.06)
    assert 650 < display_window(pixels[0], box)[1] < 1100  # blood is about 700


@pytest.mark.parametrize(
    ("name", "cause"), [("a.txt", "must end in"), ("absent/a.gif", "No such file")]
)
def test_a_file_that_cannot_be_written_is_named(tmp_path, name, cause):
    blank = np.zeros((3, 8, 8), np.float32)
    with pytest.raises(CinesrError, match=cause):
        write_preview(grid(blank), blank, blank, tmp_path / name)
