"""The spec that names a candidate, and so trains that very model with no search."""

from pathlib import PureWindowsPath
from typing import Any

import tomli_w

from fixwing.auto.job import Job
from fixwing.auto.validation import Candidate
from fixwing.spec.file import Spec
from fixwing.spec.validation import validate


def pinned(spec: Spec, job: Job, candidate: Candidate, where: str) -> Spec:
    values: dict[str, Any] = _stated(spec) | {"model": candidate.model, "options": candidate.options}
    values["data"]["inputs"] = job.spec.inputs
    return validate(Spec, values, where)


def as_toml(spec: Spec) -> str:
    """For a report, which names no place on the machine that made it: a log's absolute path is cut to its name."""
    values = _stated(spec)
    for side in {"train", "test"} & values["data"].keys():
        paths = {pattern: PureWindowsPath(pattern) for pattern in values["data"][side]}  # either slash
        values["data"][side] = [path.name if path.anchor else pattern for pattern, path in paths.items()]
    return tomli_w.dumps(values)


def _stated(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
