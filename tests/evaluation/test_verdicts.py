from dataclasses import asdict, replace

import pytest

from cinesr.errors import CinesrError
from cinesr.evaluation.limits import Limits, parse_limits
from cinesr.evaluation.results import CaseMeasures, Measures, StudyResult
from cinesr.evaluation.verdicts import judge

FULL = Measures(edv_ml=100, esv_ml=40, ef_percent=60, edge_width_mm=2, noise_percent=1)


def study(patient, held=0, left_out=None, **sr):
    cases = tuple(
        CaseMeasures(case="256x96", method=method, matrix=(256, 96), held=held, **asdict(measures))
        for method, measures in (("zero-filling", FULL), ("default", replace(FULL, **sr)))
    )
    about = patient, ".", None, patient, "Scanner", (256, 192), 14, 10
    return StudyResult(*about, left_out, (), "finder", (), FULL, cases)


def verdict(studies, **limits):
    return judge(studies, "256x96", "default", Limits(**{"patients": 3, **limits}), False)


def test_a_pass_says_what_is_saved():
    assert verdict([study(1), study(2), study(3, edge_width_mm=1, noise_percent=0.3)]).sentence == (
        "Scanner: 256x96 saves 96 of 192 phase lines (50%), or about 7 of 14 heartbeats a slice, "
        "and passes every limit on 3 patients."
    )


def test_scatter_fails_although_the_mean_is_right():
    studies = [study(1, edv_ml=96), study(2), study(3, edv_ml=104)]
    found = verdict(studies)
    assert found.outcome == "fail"
    agreement = found.checks[0].sr
    assert (agreement.lower, agreement.mean, agreement.upper) == pytest.approx((-7.84, 0, 7.84))
    assert verdict(studies, edv_percent=8).outcome == "pass"
    assert verdict(studies, patients=4).outcome == "too few patients"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"edv_ml": 94}, "EDV differs by -6.0% (limit 5%)"),
        ({"esv_ml": 45}, "ESV differs by +12.5% (limit 10%)"),
        ({"ef_percent": 54}, "EF differs by -6.0 points (limit 5 points)"),
        ({"edge_width_mm": 2.5}, "edge width differs by +25.0% (limit 20%)"),
        ({"noise_percent": 1.3}, "noise differs by +30.0% (limit 25%)"),
        ({"held": 2}, "the node would hold 2 slices"),
    ],
)
def test_each_limit_fails_even_one_patient(change, words):
    found = verdict([study(1, **change)])
    assert found.outcome == "fail"
    assert found.sentence.endswith(f"but fails on 1 patient: {words}.")


def test_a_patient_counts_once_and_a_study_that_is_left_out_not_at_all():
    found = verdict([study(1), study(1), study(2), study(3, left_out="implausible", edv_ml=50)])
    assert (found.outcome, found.patients) == ("too few patients", 2)


def test_what_could_not_be_measured_does_not_pass():
    found = verdict([study(number, edge_width_mm=None) for number in (1, 2, 3)])
    assert found.outcome == "fail"
    assert "edge width could not be measured" in found.sentence


def test_a_protocol_that_saves_no_line_says_so():
    found = verdict([replace(study(1), cases=())])
    assert found.outcome == "too few patients"
    assert "saves nothing, as its studies have only 192 phase lines" in found.sentence


def test_limits_can_be_set():
    assert parse_limits(["ef_points = 2.5", "patients=20"]) == Limits(ef_points=2.5, patients=20)


@pytest.mark.parametrize(
    "text", ["ef=3", "ef_points", "ef_points=-1", "ef_points=nan", "patients=1.5"]
)
def test_a_malformed_limit_is_refused(text):
    with pytest.raises(CinesrError, match="The limit"):
        parse_limits([text])
