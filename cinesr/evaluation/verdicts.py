"""Judges a protocol: how well its SR agrees with the full scans, and the answer in a sentence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mean, median, stdev
from typing import Literal

from cinesr.dicom.headers.header import printable
from cinesr.evaluation.limits import Limits
from cinesr.evaluation.methods import ZERO_FILLING
from cinesr.evaluation.results import Agreement, Check, Measures, ProtocolVerdict, StudyResult

USUAL_HEARTBEATS = 12
"""The heartbeats of a slice that are assumed where neither the headers nor the user give them."""


@dataclass(frozen=True)
class Criterion:
    """How one measure is compared with its limit."""

    limit: str
    """Its field in `Limits`."""
    measure: str
    """Its field in `Measures`."""
    label: str
    unit: Literal["%", " points"]
    is_two_sided: bool

    def difference(self, original: Measures, other: Measures | None) -> float | None:
        full, ours = (getattr(each, self.measure, None) for each in (original, other))
        if full is None or ours is None:
            return None
        if self.unit == " points":
            return float(ours - full)
        return float(100 * (ours / full - 1)) if full else None

    def excess(self, difference: float) -> float:
        """What is held against the limit."""
        return abs(difference) if self.is_two_sided else difference


CRITERIA = {
    each.limit: each
    for each in (
        Criterion("edv_percent", "edv_ml", "EDV", "%", True),
        Criterion("esv_percent", "esv_ml", "ESV", "%", True),
        Criterion("ef_points", "ef_percent", "EF", " points", True),
        Criterion("edge_percent", "edge_width_mm", "edge width", "%", False),
        Criterion("noise_percent", "noise_percent", "noise", "%", False),
    )
}


def judge(
    studies: Sequence[StudyResult], protocol: str, model: str, limits: Limits, names_model: bool
) -> ProtocolVerdict:
    """The verdict on a protocol and a model, from one scanner's studies.

    With too few patients the spread is unknown, so only a mean past its limit can fail them.
    """
    shortened = [study for study in studies if study.case(protocol, model)]
    compared = [study for study in shortened if not study.left_out]
    patients = len({study.patient_number for study in compared})
    is_enough = patients >= limits.patients
    checks = tuple(
        _check(criterion, compared, protocol, model, getattr(limits, name), is_enough)
        for name, criterion in CRITERIA.items()
    )
    held = sum(case.held for study in shortened if (case := study.case(protocol, model)))
    faults = [_failure_text(check, is_enough) for check in checks if not check.is_met]
    faults += [f"the node would hold {_count(held, 'slice')}"] * bool(held)
    outcome: Literal["pass", "fail", "too few patients"]
    if faults:
        outcome, answer = "fail", f"fails on {_count(patients, 'patient')}: {'; '.join(faults)}"
    elif is_enough:
        outcome, answer = "pass", f"passes every limit on {_count(patients, 'patient')}"
    else:
        count = f"{patients} of the {limits.patients} needed"
        count += ", within the limits so far" * bool(patients)
        outcome, answer = "too few patients", f"there are too few patients to judge it ({count})"
    subject = f"{studies[0].scanner}: {protocol}" + f" with {printable(model)}" * names_model
    if not shortened:
        lines = _span(study.matrix[1] for study in studies)
        sentence = f"{subject} saves nothing, as its studies have only {lines} phase lines, so "
    else:
        joint = "and " if outcome == "pass" else "but "
        sentence = f"{subject} {_saving_text(shortened, protocol, model)}, {joint}"
    numbers = tuple(study.number for study in compared)
    scanner, sentence = studies[0].scanner, f"{sentence}{answer}."
    return ProtocolVerdict(
        scanner, protocol, model, outcome, sentence, patients, numbers, held, checks
    )


def severity(study: StudyResult, protocol: str, model: str, limits: Limits) -> float:
    """The largest share of any limit that this study's SR takes up."""
    case = study.case(protocol, model)
    differences = {each: each.difference(study.original, case) for each in CRITERIA.values()}
    return max(
        (
            criterion.excess(difference) / max(float(getattr(limits, criterion.limit)), 1e-6)
            for criterion, difference in differences.items()
            if difference is not None
        ),
        default=0.0,
    )


def _check(
    criterion: Criterion,
    studies: Sequence[StudyResult],
    protocol: str,
    model: str,
    limit: float,
    is_enough: bool,
) -> Check:
    short, sr = (
        _agreement(
            criterion.difference(each.original, each.case(protocol, method)) for each in studies
        )
        for method in (ZERO_FILLING, model)
    )
    # A measure that no study gives cannot be said to meet its limit.
    is_met = (
        criterion.excess(_deciding_value(criterion, sr, is_enough)) <= limit
        if sr
        else not is_enough
    )
    return Check(criterion.limit, limit, short, sr, is_met)


def _agreement(differences: Iterable[float | None]) -> Agreement | None:
    known = [each for each in differences if each is not None]
    if len(known) < 2:
        return Agreement(known[0], None, None) if known else None
    bias, spread = mean(known), 1.96 * stdev(known)
    return Agreement(bias, bias - spread, bias + spread)


def _deciding_value(criterion: Criterion, agreement: Agreement, is_enough: bool) -> float:
    """The figure that must lie within the limit."""
    lower, upper = agreement.lower, agreement.upper
    if is_enough and criterion.is_two_sided and lower is not None and upper is not None:
        return max(lower, upper, key=abs)
    return agreement.mean


def _failure_text(check: Check, is_enough: bool) -> str:
    criterion = CRITERIA[check.measure]
    if not check.sr:
        return f"{criterion.label} could not be measured"
    figure = _deciding_value(criterion, check.sr, is_enough)
    verb = "differs by" if figure == check.sr.mean else "differs by up to"
    unit = criterion.unit
    return f"{criterion.label} {verb} {figure:+.1f}{unit} (limit {check.limit:g}{unit})"


def _saving_text(studies: Sequence[StudyResult], protocol: str, model: str) -> str:
    """The phase lines and heartbeats that a protocol saves, in words.

    Heartbeats fall with the lines, since each beat fills a fixed number of them.
    """
    lines = [(s.matrix[1], case.matrix[1]) for s in studies if (case := s.case(protocol, model))]
    share = median(1 - short / full for full, short in lines)
    known = [study.heartbeats for study in studies if study.heartbeats]
    beats = round(median(known)) if known else USUAL_HEARTBEATS
    saved = min(int(beats * share + 1e-9), beats - 1)
    return (
        f"saves {_span(full - short for full, short in lines)} of "
        f"{_span(full for full, _ in lines)} phase lines ({share:.0%}), or about {saved} of "
        f"{'' if known else 'an assumed '}{beats} heartbeats a slice"
    )


def _span(numbers: Iterable[int]) -> str:
    least, *rest = sorted(set(numbers))
    return f"{least} to {rest[-1]}" if rest else str(least)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
