import numpy as np
import pytest
import torch

from cinesr.dicom.cine.decoding import decode_slice
from cinesr.dicom.cine.series import plan_series
from cinesr.dicom.headers.read_header import read_header
from cinesr.models.devices import to_device
from cinesr.phantom import Phantom
from cinesr.pipeline import round_to_stored
from tests.support.variants import cine, set_pixels

PHANTOM = Phantom(1, 20, (48, 48))


def decoded(images):
    (slice_,) = plan_series([read_header(image) for image in images]).slices
    return decode_slice(slice_, {image.SOPInstanceUID: image for image in images})


@pytest.mark.parametrize(("phases", "cyclic"), [(20, True), (9, False)])
def test_without_a_heart_rate_the_pixels_tell_whether_a_loop_wraps(phases, cyclic):
    images = cine(PHANTOM, NominalInterval=None, HeartRate=None, CardiacNumberOfImages=phases)
    assert decoded(images[:phases]).loop.cyclic is cyclic


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("dtype", ["<u2", "<i2"])
def test_a_result_is_rounded_and_clipped_on_its_device(device, dtype):
    source = decoded([set_pixels(image, image.pixel_array, dtype) for image in cine(PHANTOM)])
    signal = np.tile(np.float32([-3, 0.4, 0.6, 1e6]), (20, 1, 1))
    stored = round_to_stored(to_device(signal, torch.device(device)), source)
    assert stored.dtype == dtype
    assert (stored == [0, 0, 1, np.iinfo(dtype).max]).all()


def test_padding_far_below_the_image_counts_as_no_signal():
    images, expected = cine(PHANTOM), PHANTOM.frames()
    for image in images:
        pixels = image.pixel_array.astype(int)
        pixels[:3] = -32768
        set_pixels(image, pixels, "<i2").add_new("PixelPaddingValue", "SS", -32768)
    expected[:, :3] = expected[:, 3:].min(axis=(1, 2), keepdims=True)
    assert np.array_equal(decoded(images).loop.pixels, expected)


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_stored_values_and_signal_are_each_others_inverse(interpretation):
    images = cine(
        PHANTOM,
        PhotometricInterpretation=interpretation,
        RescaleSlope=lambda image: image.InstanceNumber / 4,
        RescaleIntercept=-7,
    )
    slice_ = decoded(images)
    stored = round_to_stored(torch.tensor(slice_.loop.pixels), slice_)
    assert np.array_equal(stored, PHANTOM.frames())
    assert np.allclose(slice_.signal(stored), slice_.loop.pixels)
