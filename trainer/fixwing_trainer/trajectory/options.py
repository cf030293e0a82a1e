"""The ``[options]`` of ``elman-narx``. What is left out is recognised from the data, or searched for."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fixwing_trainer.data import TrainerOptions

MOST_DELAYS = 20

# Bayesian, with one decay for each kind of weight or, as published, one for all; or plain Levenberg-Marquardt.
Regularisation = Literal["grouped", "bayesian", "none"]
Delays = Annotated[int, Field(ge=0, le=MOST_DELAYS)]
Hidden = Annotated[int, Field(ge=0, le=32)]
Horizon = Annotated[int, Field(ge=1, le=2000)]


class Options(TrainerOptions):
    # The net. A list is searched; no context gives NARX, no delays Elman, and neither an MLP.
    hidden: Hidden | Annotated[tuple[Hidden, ...], Field(min_length=1)] | None = None
    delays: Delays | Annotated[tuple[Delays, ...], Field(min_length=1)] | None = None
    context: bool | None = None
    context_decay: float = Field(0.5, ge=0, le=0.95)
    linear_path: bool = True

    # Training
    regularisation: Regularisation = "grouped"
    segment: int | None = Field(None, ge=1, le=10_000)  # rows of free run whose error is minimised
    epochs: int | None = Field(None, ge=1, le=10_000)  # of the last fit
    jobs: int = Field(1, ge=1, le=1024)

    # What the signals are
    integrating: tuple[str, ...] | None = None
    frame: Literal["heading", "track", "fixed"] | None = None
    heading: str | None = None
    reach: float | None = Field(None, gt=0)  # how far from its origin a position must be able to go

    # The forecasts
    horizon: Horizon | None = None  # the only one, which ``predict`` then gives unasked
    horizons: tuple[Horizon, ...] | None = Field(None, min_length=1, max_length=32)
    forecast_hidden: int = Field(24, ge=0, le=128)
    forecast_delays: int | None = Field(None, ge=2, lt=MOST_DELAYS)

    @model_validator(mode="after")
    def _one_way_to_name_horizons(self) -> Self:
        if self.horizon and self.horizons:
            raise ValueError("give horizon or horizons, not both")
        return self

    @property
    def stated_horizons(self) -> tuple[int, ...] | None:
        return (self.horizon,) if self.horizon else self.horizons
