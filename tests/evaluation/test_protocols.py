import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError
from cinesr.evaluation.protocols import parse_protocol, simulate_protocol


def waves(cycles, axis):
    """A still loop of 128 x 128, acquired whole, with one frequency along `axis`."""
    wave = 100 + 10 * np.cos(2 * np.pi * cycles * (np.arange(128) + 0.5) / 128)
    pixels = np.broadcast_to(np.expand_dims(wave, 1 - axis), (3, 128, 128)).astype(np.float32)
    return CineLoop(pixels, Grid((128, 128), (2, 2)), (128, 128), True)


@pytest.mark.parametrize(
    ("text", "name", "kept"),
    [
        ("256x96", "256x96", (224, 96)),
        ("160 X 96", "160x96", (160, 96)),
        ("50%", "50%", (224, 96)),
        (".375", "37.5%", (224, 72)),
    ],
)
def test_a_protocol_is_frequency_by_phase_and_adds_no_sample(text, name, kept):
    protocol = parse_protocol(text)
    assert protocol.name == name
    assert protocol.kept((224, 192), phase_axis=1) == kept
    assert protocol.kept((192, 224), phase_axis=0) == kept[::-1]


@pytest.mark.parametrize("text", ["", "96", "1", "100%", "0%", "256x0", "256x96x2", "-0.5", "nan"])
def test_any_other_text_is_refused(text):
    with pytest.raises(CinesrError, match="as in 256x96"):
        parse_protocol(text)


@given(st.integers(1, 63), st.sampled_from([0, 1]))
def test_only_the_phase_axis_is_cut_and_filtered(cycles, phase_axis):
    protocol = parse_protocol("128x64")
    along, across = waves(cycles, phase_axis), waves(cycles, 1 - phase_axis)
    untouched = simulate_protocol(across, protocol, phase_axis)
    np.testing.assert_allclose(untouched.pixels, across.pixels, atol=1e-3)

    short = simulate_protocol(along, protocol, phase_axis).pixels - 100
    gain = (short * (along.pixels - 100)).mean() / 50
    np.testing.assert_allclose(
        short, gain * (along.pixels - 100), atol=0.8 if cycles == 32 else 1e-3
    )
    if cycles <= 24:
        assert gain == pytest.approx(1, abs=1e-3)
    elif cycles < 32:
        assert 0.15 < gain < 0.99
    elif cycles > 32:
        assert gain == pytest.approx(0, abs=1e-3)


def test_a_scan_with_no_more_lines_than_the_protocol_is_not_simulated():
    assert simulate_protocol(waves(3, 0), parse_protocol("64x128"), 0) is None
