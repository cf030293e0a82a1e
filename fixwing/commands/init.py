"""``init``: a commented spec to start from, with a first guess at the signals."""

import json
import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from fixwing.auto.options import options_of
from fixwing.families import MODELS, check_family
from fixwing.folder.files import replacing
from fixwing.logs.signals.names import find_name
from fixwing.logs.summary import LogSummary, summarize_log
from fixwing.spec.proposal import Proposer, wanted_by
from fixwing.spec.settings import Settings
from fixwing_codegen.backends.names import comment, identifier, romanised
from fixwing_codegen.backends.templates import render_template
from fixwing_codegen.errors import FixwingError, nearest_hint

_MOST_LISTED = 60


def init(
    log: str | PathLike[str],
    model: str,
    output: str | PathLike[str] | None = None,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    encoding: str | None = None,
    force: bool = False,
) -> Path:
    """Write a spec for ``model``, by default named after the log. Signals that are not given are proposed."""
    log_path = Path(log)
    options = options_of(check_family(model, MODELS))
    path = Path(output or f"{identifier(romanised(log_path.name.split('.')[0]), 'model')}.toml")
    summary = summarize_log(log_path, encoding)
    inputs, outputs = (_resolved(names, summary, log_path) for names in (inputs, outputs))
    proposer = Proposer(model, summary, outputs)
    outputs = outputs or proposer.outputs(inputs)
    inputs = inputs or (proposer.inputs(outputs) if outputs else [])
    if not inputs or not outputs:
        wanted = " and ".join(option for option, names in (("--predict", outputs), ("--input", inputs)) if not names)
        raise FixwingError(
            f"Cannot tell which signals of {log_path} suit {model}, which needs {wanted_by(model)}. "
            f"Name them with {wanted}; `fixwing inspect` lists them."
        )
    used = [topic for topic in summary.topics if any(signal.name in inputs + outputs for signal in topic.signals)]
    leading = [topic for topic in used if any(signal.name in outputs for signal in topic.signals)]
    offered = [signal.name for topic in used for signal in topic.signals]
    others = [name for name in offered if name not in inputs + outputs]
    text = render_template(
        "spec.toml.jinja",
        toml=_toml,
        spec=comment(path.name),
        name=_model_name(path),
        model=model,
        log=_seen_from(path.parent.resolve(), log_path.parent.resolve() / log_path.name).as_posix(),
        inputs=inputs,
        outputs=outputs,
        others=[comment(name) for name in others[:_MOST_LISTED]],
        topic=min(leading, key=lambda topic: topic.rate_hz or 0),
        has_topics=len(summary.topics) > 1,
        encoding=encoding,
        notes=[comment(note) for note in summary.notes],
        options={name: field.default for name, field in options.model_fields.items()},
    )
    with replacing(path, log_path, force=force) as staged:
        staged.write_text(text, encoding="utf-8", newline="\n")
    return path


def _seen_from(folder: Path, file: Path) -> Path:
    """On Windows no relative path leads to another drive."""
    return Path(os.path.relpath(file, folder)) if file.anchor == folder.anchor else file


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _model_name(path: Path) -> str:
    name = identifier(romanised(path.stem), "model").lower()
    try:
        return Settings(name=name).name
    except ValueError:  # it would shadow a C header
        return f"{name}_model"


def _resolved(names: Sequence[str], summary: LogSummary, log: Path) -> list[str]:
    units = {signal.name: signal.unit for topic in summary.topics for signal in topic.signals}
    found = []
    for name in names:
        if not (column := find_name(name, units, log)):
            raise FixwingError(f"{log} has no signal {name!r}. {nearest_hint(name, units)}")
        found.append(column)
    return list(dict.fromkeys(found))
