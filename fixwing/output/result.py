"""What a build found. The terminal, ``--json`` and the report all show this."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fixwing.auto.record import SearchRecord
from fixwing.families.base import Assessment
from fixwing.output.requirements import RequirementVerdict
from fixwing_codegen.backends.c.footprint import Footprint
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.verify.accuracy import Deviation, ErrorVerdict
from fixwing_codegen.verify.compare import BitVerdict
from fixwing_codegen.verify.coverage import Coverage


@dataclass
class Result:
    name: str
    targets: tuple[str, ...]
    error: ErrorVerdict
    bits: dict[str, BitVerdict] = field(default_factory=dict)  # by target; empty until they have been run
    assessment: Assessment | None = None  # on the logs, so only a build has it
    search: SearchRecord | None = None  # of a build whose model is ``auto``
    cost: dict[str, dict[str, Any]] = field(default_factory=dict)  # by target, as ``profile`` gives it
    footprints: dict[str, Footprint] = field(default_factory=dict)  # by C target, as estimated with no compiler
    budget: dict[str, float] = field(default_factory=dict)  # the limits stated, under the same keys
    error_sources: dict[str, float] = field(default_factory=dict)  # by stage, its share of the error
    settings: dict[str, Any] = field(default_factory=dict)  # as the manifest has them
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 by path, of all but the report and the manifest
    requirements: list[RequirementVerdict] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)  # as the manifest has it
    coverage: Coverage | None = None  # of the portable C, from ``verify``
    notes: list[str] = field(default_factory=list)
    deviation: Deviation | None = None  # the integer code beside the float model on every test step, for the plots

    @property
    def passed(self) -> bool:
        has_same_bits = all(verdict.passed for verdict in self.bits.values())
        return self.error.passed and has_same_bits and all(verdict.passed for verdict in self.requirements)

    def as_dict(self) -> dict[str, Any]:
        """Everything but the report's plots and tables, in types that JSON has."""
        return {
            "name": self.name,
            "passed": self.passed,
            "targets": list(self.targets),
            "bits": {target: {"passed": verdict.passed, **asdict(verdict)} for target, verdict in self.bits.items()},
            "error": {
                "passed": self.error.passed,
                "judged_steps": self.error.judged_steps,
                "flagged_share": self.error.flagged_share,
                **asdict(self.error),
            },
            "scores": [
                {"passed": score.passed, "unbeaten": score.unbeaten, **asdict(score)}
                for score in (self.assessment.scores if self.assessment else [])
            ],
            "measures": [asdict(own) for own in (self.assessment.measures if self.assessment else [])],
            "requirements": [asdict(verdict) for verdict in self.requirements],
            "search": self.search and asdict(self.search),
            "coverage": self.coverage and asdict(self.coverage),
            "provenance": self.provenance,
            "cost": self.cost,
            "footprints": {target: asdict(footprint) for target, footprint in self.footprints.items()},
            "budget": self.budget,
            "error_sources": self.error_sources,
            "settings": self.settings,
            "files": self.files,
            "notes": self.notes,
        }


class RequirementsMissed(FixwingError):
    def __init__(self, result: Result) -> None:
        missed = [verdict.id for verdict in result.requirements if not verdict.passed]
        first = next(verdict for verdict in result.requirements if not verdict.passed)
        super().__init__(
            f"The model misses {', '.join(missed)}, so nothing was written. {first.id}: {first.describe()}."
        )
        self.result = result
