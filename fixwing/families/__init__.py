"""The models that Fixwing trains. Each family joins a trainer to logs, predictions and scores."""

import importlib
from collections.abc import Collection
from typing import TYPE_CHECKING

from fixwing_codegen.errors import FixwingError, nearest_hint

if TYPE_CHECKING:
    from fixwing.families.base import Family

_MODULES = {
    "linear": "prediction",
    "mlp": "prediction",
    "lstm": "prediction",
    "gru": "prediction",
    "twin-lstm": "prediction",
    "free-run-narx": "sensorless",
    "fixed-rbf": "sensorless",
    "online-rbf": "engine",
    "elman-narx": "trajectory",
    "rs-ga-bp": "wind",
}
AUTO = "auto"  # no family, but a search among them
MODELS = (AUTO, *_MODULES)


def check_family(model: str, among: Collection[str] = tuple(_MODULES)) -> str:
    if model not in among:
        raise FixwingError(f"There is no model {model!r}. {nearest_hint(model, among)}")
    return model


def family(model: str | None) -> "Family":
    """The family of a spec's ``model``, or with none that of users' own models."""
    module = _MODULES[check_family(model)] if model else "imported"
    return importlib.import_module(f"{__name__}.{module}").FAMILIES[model]
