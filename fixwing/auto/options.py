"""The ``[options]`` of ``auto``."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fixwing.families import AUTO, check_family, family
from fixwing_trainer.data import MOST_HORIZON, TrainerOptions


class AutoOptions(TrainerOptions):
    horizon: int | None = Field(None, ge=0, le=MOST_HORIZON)  # by default 1 if an output is an input, and else 0
    models: tuple[Annotated[str, AfterValidator(check_family)], ...] | None = Field(None, min_length=1)
    jobs: int = Field(1, ge=1, le=1024)


def options_of(model: str) -> type[TrainerOptions]:
    return AutoOptions if model == AUTO else family(model).Options
