"""The edge and the ventricle, on images whose truth is known."""

import numpy as np
import pytest
import torch

from cinesr.dicom.geometry import Grid
from cinesr.evaluation.metrics.contours import Outline
from cinesr.evaluation.metrics.edge import cast_rays, measure_rays, summarise_edge
from cinesr.evaluation.metrics.noise import StaticTissue
from cinesr.evaluation.metrics.sampling import ContinuousImage
from cinesr.evaluation.metrics.ventricle import RegionMeasures, mark_regions
from cinesr.evaluation.metrics.volumes import OutlinedImage, slice_spacing_mm, summarise_ventricle
from cinesr.phantom import Phantom

CENTRE = np.array([50.0, 70.0])


def circle(radius_mm):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    return CENTRE + radius_mm * np.stack([np.sin(angles), np.cos(angles)], 1)


def disc(blur_mm, radius_mm=25, rim=0.0, shape=(100, 120)):
    """Blood of 500 in muscle of 100, with a bright `rim` 4 mm inside the edge."""
    grid = Grid((100, 120), (1.0, 1.0))
    down, across = (
        (torch.arange(count) + 0.5) * size / count - middle
        for count, size, middle in zip(shape, grid.field_of_view_mm, CENTRE, strict=True)
    )
    depth = radius_mm - torch.hypot(down[:, None], across)
    step = torch.special.ndtr(depth / blur_mm) + rim * torch.exp(-((depth - 4) ** 2))
    return ContinuousImage.of(100 + 400 * step, grid)


def edge(image):
    original = disc(1.0)
    rays = cast_rays(original, Outline(0, circle(27)))
    return summarise_edge(*([measure_rays([rays.profiles(each)])] for each in (image, original)))


@pytest.mark.parametrize(
    ("blur_mm", "shape"), [(0.7, (200, 240)), (1, (150, 160)), (3, (100, 120))]
)
def test_a_gaussian_edge_has_its_known_width_and_slope_and_no_overshoot(blur_mm, shape):
    found = edge(disc(blur_mm, shape=shape))
    assert found.rays == 72
    assert found.width_mm == pytest.approx(2 * 0.8416 * blur_mm, rel=0.03)
    assert found.slope_percent_per_mm == pytest.approx(39.89 / blur_mm, rel=0.03)
    assert max(found.overshoot_percent, found.undershoot_percent) < 0.2


def test_only_a_sharper_edge_counts_as_narrower():
    assert [edge(disc(blur)).narrower_percent for blur in (0.9, 1.0, 1.1)] == [100, 0, 0]


def test_a_bright_rim_is_overshoot():
    assert edge(disc(1.0, rim=0.1, shape=(200, 240))).overshoot_percent == pytest.approx(
        10, abs=0.5
    )


def test_an_image_without_a_step_has_no_edge():
    flat = disc(1.0, radius_mm=500)
    profiles = [cast_rays(flat, Outline(0, circle(25))).profiles(flat)]
    assert measure_rays(profiles) is None


@pytest.mark.parametrize("radius_mm", [23.5, 25, 26.5])
def test_the_area_follows_the_image_and_not_the_outline(radius_mm):
    reading = mark_regions(Outline(0, circle(25))).read(disc(0.6, radius_mm, shape=(200, 240)))
    # These discs are 12% apart. The largest reaches into the wall, which lifts the threshold.
    assert reading.area_mm2 == pytest.approx(np.pi * radius_mm**2, rel=0.015)
    assert reading.myocardium is None


def test_mean_signals_leave_out_the_borders():
    reading = mark_regions(Outline(0, circle(25), circle(33))).read(disc(0.6, shape=(200, 240)))
    assert (reading.blood, reading.myocardium) == pytest.approx((500, 100), rel=0.005)


def test_the_phantoms_ventricle_is_measured():
    phantom = Phantom(phases=1, matrix=(160, 192))
    grid = Grid(phantom.matrix, (phantom.spacing_mm,) * 2)
    centre = np.array(grid.field_of_view_mm) / 2 + (2, 4)
    outline = Outline(0, circle(27) - CENTRE + centre)
    reading = mark_regions(outline).read(
        ContinuousImage.of(torch.tensor(phantom.frames()[0]), grid)
    )
    cavity, papillary, trabeculae = 27**2 * 1.03, 2 * 4**2 * 1.15, 4 * 1.5**2 * 1.15
    assert reading.area_mm2 == pytest.approx(np.pi * (cavity - papillary - trabeculae), rel=0.01)


def test_volumes_are_sums_of_slices_and_area_errors_do_not_cancel():
    areas = [
        OutlinedImage(
            "heart",
            number,
            frame,
            RegionMeasures(truth, 500, None),
            RegionMeasures(ours, 505, None),
        )
        for number, frame, truth, ours in [
            (1, 7, 1000, 1100),
            (2, 7, 1000, 1000),
            (1, 20, 3000, 3200),
            (2, 20, 3000, 2800),
        ]
    ]
    found = summarise_ventricle(areas, slice_spacing_mm([30, 10, 0, 10, 20]))
    assert (found.diastolic_ml, found.diastolic_error_percent) == pytest.approx((60, 0))
    assert (found.systolic_ml, found.systolic_error_percent) == pytest.approx((21, 5))
    assert (found.ejection_percent, found.area_error_percent) == pytest.approx((65, 6.25))
    assert (found.blood_error_percent, found.myocardium_error_percent) == (pytest.approx(1), None)

    alone = summarise_ventricle(areas[:1], slice_spacing_mm([0]))
    assert (alone.diastolic_ml, alone.systolic_error_percent) == (None, None)


def test_noise_is_read_in_still_tissue_whatever_moves_beside_it():
    frames = torch.full((12, 64, 64), 200.0)
    frames[:, :16] += 50 * torch.sin(torch.arange(12.0))[:, None, None]
    frames[:, -8:] = 0
    frames += 4 * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))
    still = StaticTissue.of(frames)
    assert still.noise_percent(frames) == pytest.approx(2, rel=0.05)
    assert StaticTissue.of(0 * frames) is None
