from io import BytesIO

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cinesr
from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.digest import content_digest
from cinesr.dicom.io.jpeg_ls import compressed_parts
from tests.support import variants
from tests.support.peers import dciodvfy_errors, dcmtk
from tests.support.variants import as_bytes, cine, set_pixels

FORMATS = [("u1", 8), ("i1", 8), ("u1", 6), ("<u2", 8), ("<u2", 12), ("<u2", 16)]
FORMATS += [("<i2", 11), ("<i2", 16)]


def noise(dtype, bits, shape, seed=0):
    """An image of every value in range, which is the worst case for the codec's buffer."""
    lowest = -(1 << bits - 1) if np.dtype(dtype).kind == "i" else 0
    values = np.random.default_rng(seed).integers(lowest, lowest + (1 << bits), shape)
    return set_pixels(
        cine(variants.Phantom(1, 1, (8, 8)))[0], values, dtype, BitsStored=bits
    ), values


def compressed(image):
    return b"".join(compressed_parts(as_bytes(image)))


@pytest.mark.parametrize(("dtype", "bits"), FORMATS)
def test_dcmtk_decodes_every_stored_format_to_the_same_values(dtype, bits, tmp_path):
    image, values = noise(dtype, bits, (200, 301))
    (file := tmp_path / "image.dcm").write_bytes(compressed(image))
    dcmtk.run("dcmdjpls", file, file)
    assert np.array_equal(pydicom.dcmread(file).pixel_array, values)


@settings(max_examples=30)
@given(st.sampled_from(FORMATS), st.integers(16, 40), st.integers(16, 40), st.integers(0, 99))
def test_any_size_keeps_its_values_and_its_content(form, rows, columns, seed):
    image, values = noise(*form, (rows, columns), seed)
    data = compressed(image)
    assert np.array_equal(pydicom.dcmread(BytesIO(data)).pixel_array, values)
    assert content_digest(data) == content_digest(image)


def test_a_frame_that_would_double_in_size_is_a_clear_error():
    with pytest.raises(InputError, match="too small and noisy"):
        compressed(noise("u1", 8, (8, 8))[0])


@pytest.mark.parametrize("multi_frame", [False, True])
def test_a_result_keeps_its_header_and_stays_valid(multi_frame, tmp_path):
    plain = cinesr.enhance([variants.enhanced(cine())] if multi_frame else cine())[0]
    (before := tmp_path / "plain.dcm").write_bytes(as_bytes(plain))
    (after := tmp_path / "packed.dcm").write_bytes(compressed(plain))
    packed = pydicom.dcmread(after)
    assert packed.file_meta.TransferSyntaxUID == pydicom.uid.JPEGLSLossless
    assert np.array_equal(packed.pixel_array, plain.pixel_array)
    assert dciodvfy_errors(after) <= dciodvfy_errors(before)
    del packed.PixelData, plain.PixelData
    assert packed == plain
