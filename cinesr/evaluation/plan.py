"""What an evaluation is to compare, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cinesr.dicom.cine.selection import DEFAULT_RULES, Rules
from cinesr.errors import CinesrError
from cinesr.evaluation.cases import DEFAULT_CASES, Case
from cinesr.evaluation.limits import Limits
from cinesr.evaluation.methods import ModelSettings
from cinesr.evaluation.protocols import Protocol
from cinesr.models.inference import Model


@dataclass(frozen=True)
class Plan:
    """The models, cases and options of one evaluation."""

    models: Mapping[str, Model]
    """The models, by the names that tables are to show."""
    cases: Sequence[Case | Protocol] = DEFAULT_CASES
    contours: Path | None = None
    every: int = 1
    rules: Rules = DEFAULT_RULES
    enhancement: ModelSettings = field(default_factory=ModelSettings)
    limits: Limits = field(default_factory=Limits)
    heartbeats: int | None = None
    """The heartbeats that a slice takes today, in place of what the headers say."""
    export: Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "cases", tuple(dict.fromkeys(self.cases)))
        if self.export and not self.protocols:
            raise CinesrError("--export writes a protocol's scans, so it needs --protocol.")
        if self.export and self.every > 1:
            raise CinesrError(
                "--export cannot go with --every: stacks with holes give wrong volumes."
            )

    @property
    def protocols(self) -> list[Protocol]:
        return [case for case in self.cases if isinstance(case, Protocol)]
