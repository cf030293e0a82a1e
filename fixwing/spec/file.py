"""The spec file: which model to train, on which signals, for which targets."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import field_validator, model_validator

from fixwing.families import AUTO, MODELS, check_family, family
from fixwing.logs.selection import DataSpec
from fixwing.logs.split import log_files
from fixwing.spec.requirements import COSTS, OF_A_FAMILY, Requirement
from fixwing.spec.settings import Settings
from fixwing.spec.validation import validate
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.stored import Chain

# The keys are the tags: a field that is renamed keeps its key as an alias. A step takes and returns the TOML's table.
SPEC_CHAIN = Chain("Mend its version, or leave that out.")


class Spec(Settings):
    version: int = 1  # what a spec that states none is taken to be, for good
    model: str
    data: DataSpec
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults); checked by the model's family
    require: tuple[Requirement, ...] = ()

    @field_validator("model")
    @classmethod
    def _is_family(cls, model: str) -> str:
        return check_family(model, MODELS)

    @model_validator(mode="after")
    def _requirements_can_be_judged(self) -> Self:
        """Better to say so now than after training."""
        for number, own in enumerate(self.require):
            if any(own.id == other.id for other in self.require[:number]):
                raise ValueError(f"two requirements have the id {own.id!r}.")
            given = OF_A_FAMILY if self.model == AUTO else family(self.model).measures  # auto asks again when it knows
            if own.measure in OF_A_FAMILY and own.measure not in given:
                raise ValueError(f"{own.id}: {self.model} has no {own.measure}. It has {', '.join(given)}.")
            if own.measure == "microseconds" and not self.budget.clock_mhz:
                raise ValueError(f"{own.id}: a limit in microseconds needs clock_mhz under [budget].")
            if own.measure in COSTS and not any(
                target == "c" or target.startswith("cortex-") for target in self.targets
            ):
                raise ValueError(f"{own.id}: a limit on {own.measure} applies to the C targets, and there are none.")
        return self

    def sources(self, path: Path) -> list[Path]:
        """The files that training reads, if the spec lies at ``path``."""
        return [path, *log_files(self.data, path.parent)]


def read_spec(path: Path) -> Spec:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FixwingError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise FixwingError(f"{path} is not a TOML file in UTF-8: {error}") from error
    return validate(Spec, SPEC_CHAIN.upgrade(path, values.get("version", 1), values), str(path))
