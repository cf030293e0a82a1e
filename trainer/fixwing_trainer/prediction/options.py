"""The ``[options]`` of ``linear``, ``mlp``, ``lstm``, ``gru`` and ``twin-lstm``."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from fixwing_trainer.data import TrainerOptions
from fixwing_trainer.perceptron import Activation

CellKind = Literal["lstm", "gru", "twin-lstm"]
MOST_HORIZON = 1000
MOST_LAGGED = 2048  # samples times inputs; the normal equations grow with its square


class LineOptions(TrainerOptions):
    """What is left as ``None`` is chosen on validation data."""

    horizon: int = Field(1, ge=0, le=MOST_HORIZON)
    lags: int | None = Field(None, ge=1, le=MOST_LAGGED)  # samples in the linear path
    penalty: float | None = Field(None, ge=0, le=1000)  # its ridge, as a share of each input's variance


class CorrectedOptions(LineOptions):
    """Of a model that adds a net's correction to the line."""

    linear_path: bool = True
    guard: bool = True  # fade the net out, on board, while it makes the linear path's prediction worse

    @model_validator(mode="after")
    def _settings_have_a_path(self) -> Self:
        if (self.lags or self.penalty) and not self.linear_path:
            raise ValueError("lags and penalty belong to the linear path, which linear_path = false leaves out")
        return self


class CellOptions(CorrectedOptions):
    window: int = Field(5, ge=2, le=64)  # samples that the cell reads; when streaming, before its first valid output
    units: int = Field(12, ge=1, le=32)  # twin-lstm shares them between its two cells
    streaming: bool = False
    epochs: int | None = Field(None, ge=1, le=10_000)


class MlpOptions(CorrectedOptions):
    """What is left as ``None`` follows from the job: it differs for a signal that is also an input."""

    window: int | None = Field(None, ge=1, le=64)  # samples that the net reads
    filters: tuple[Annotated[int, Field(ge=2, le=1024)], ...] | None = Field(None, max_length=4)  # time constants
    hidden: tuple[Annotated[int, Field(ge=1, le=256)], ...] = Field((24, 16), min_length=1, max_length=3)
    activation: Activation | None = None
    clamp: bool | None = None  # keep what the net reads within the 1st and 99th percentiles of training
    decay: float = Field(0.5, ge=0, le=100)
    check: bool = True  # leave the net out unless it beats the linear path on validation data

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_size_or_several(cls, sizes: object) -> object:
        return (sizes,) if isinstance(sizes, int) else sizes
