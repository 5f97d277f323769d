"""What the shipped weights do to a real ventricle that they were not trained on."""

import pytest

from cinesr.evaluation.cases import Case
from cinesr.evaluation.plan import Plan
from cinesr.evaluation.run import evaluate
from cinesr.models.inference import load_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


@pytest.fixture(scope="module")
def results(images):
    models = {"default": load_model(device="cpu")}
    cases = [Case(1), Case(2), Case(3)]
    return evaluate(images / "validation", Plan(models, cases, images / "contours"))[0]


@pytest.mark.parametrize("case", ["as acquired", "2x", "3x"])
def test_blood_and_myocardium_keep_their_mean_signal(results, case):
    score = results.score(case, "default")
    [ventricle] = score.ventricles
    assert (len(ventricle.areas), score.held) == (18, ())
    assert abs(ventricle.blood_error_percent) <= 1
    assert abs(ventricle.myocardium_error_percent) <= 2  # dark tissue loses its Rician floor


def test_volumes_at_a_third_of_the_resolution_are_within_two_percent(results):
    [ventricle] = results.score("3x", "default").ventricles
    assert abs(ventricle.diastolic_error_percent) <= 2
    assert abs(ventricle.systolic_error_percent) <= 2


def test_the_edge_as_acquired_is_sharper_and_does_not_ring(results):
    before, after = (
        results.score("as acquired", name).edge for name in ("zero-filling", "default")
    )
    assert after.width_mm < before.width_mm
    assert after.slope_percent_per_mm > before.slope_percent_per_mm
    assert max(after.overshoot_percent, after.undershoot_percent) < 2
