"""The models that Fixwing trains. Each family joins a trainer to logs, predictions and scores."""

import importlib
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
    "online-rbf": "engine",
    "elman-narx": "trajectory",
    "rs-ga-bp": "wind",
}
MODELS = tuple(_MODULES)


def check_family(model: str) -> str:
    if model not in _MODULES:
        raise FixwingError(f"There is no model {model!r}. {nearest_hint(model, _MODULES)}")
    return model


def family(model: str | None) -> "Family":
    """The family of a spec's ``model``, or with none that of users' own models."""
    module = _MODULES[check_family(model)] if model else "imported"
    return importlib.import_module(f"{__name__}.{module}").FAMILIES[model]
