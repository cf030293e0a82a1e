"""The exceptions that users are meant to see, and helpers that word them."""

import difflib
import importlib.util
import sys
import textwrap
import traceback
from collections.abc import Iterable
from types import ModuleType


class FixwingError(Exception):
    """Something the user can put right. The message names the cause, and is shown without a traceback."""


class NotInstalledError(FixwingError):
    """An optional package is absent, as opposed to broken."""


def nearest_hint(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or else lists some."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices[:20])}{', ...' if len(choices) > 20 else ''}."


def on_one_line(error: Exception) -> str:
    """For a note or a longer sentence, where a tool's complaint would run over many lines."""
    return textwrap.shorten(str(error), 500)


def install_hint(extra: str) -> str:
    return f'Install it from Fixwing\'s checkout with: pip install ".[{extra}]"'  # cmd.exe knows no other quotes


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a package that only an optional extra brings."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except Exception as error:  # a package's own code may raise anything
        if importlib.util.find_spec(package) is None:
            raise NotInstalledError(f"{purpose} needs the package {package}. {install_hint(extra)}") from error
        raise FixwingError(f"{purpose} needs the package {package}, which {_is_broken(error)}") from error


def describe_import_failure(error: ImportError) -> str:
    """For a package that Fixwing always needs. The one to blame is the first that Fixwing's own code called on."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = [module.partition(".")[0] for module in modules]
    last_own = max(place for place, package in enumerate(packages) if package.startswith("fixwing"))
    if called := [package for package in packages[last_own + 1 :] if package not in sys.stdlib_module_names]:
        return f"The package {called[0]} {_is_broken(error)}"
    return f"{error}. Install Fixwing again, with the packages that it needs."


def _is_broken(error: Exception) -> str:
    cause = on_one_line(error).rstrip(".")
    return f"is installed but fails to import ({type(error).__name__}: {cause}). Upgrade it, or install it again."
