"""The one Jinja environment for generated code."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from fixwing_codegen.backends.names import comment


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fixwing_templates", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["comment"] = comment
    return environment


def render_template(path: str, **context: Any) -> str:
    return _environment().get_template(path).render(context)


def write_template(file: Path, path: str, **context: Any) -> None:
    file.write_text(render_template(path, **context), encoding="utf-8", newline="\n")


@cache
def macros(path: str) -> Any:
    """A template's macros, to call like functions."""
    return _environment().get_template(path).module
