"""Finds and runs outside programs, and checks that their input files are there."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fixwing_codegen.errors import FixwingError

_TIME_LIMIT_S = 1800


def find_tool(names: Sequence[str], purpose: str, remedy: str) -> str:
    for name in names:
        if path := shutil.which(name):
            return path
    raise FixwingError(f"{purpose} needs {' or '.join(names)} on PATH. {remedy}")


def require_files(folder: Path, *names: str) -> None:
    for name in names:
        if not (folder / name).is_file():
            raise FixwingError(f"{folder / name} is missing. Generate the folder again.")


@contextmanager
def work_folder() -> Iterator[Path]:
    """On Windows a virus scanner may still hold a new file at the end, which is no reason to fail."""
    with tempfile.TemporaryDirectory(prefix="fixwing-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def run_tool(
    command: Sequence[str | Path], doing: str, cwd: Path | None = None, time_limit_s: int = _TIME_LIMIT_S
) -> str:
    """Run with no shell, and return what it printed."""
    env = {"SOURCE_DATE_EPOCH": "0", **os.environ}  # or a linker for Windows writes the time into its output
    try:
        done = subprocess.run(
            command, cwd=cwd, env=env, capture_output=True, text=True, errors="replace", timeout=time_limit_s
        )
    except subprocess.TimeoutExpired as error:
        raise FixwingError(f"{doing} did not finish in {time_limit_s} s.") from error
    except OSError as error:
        raise FixwingError(f"{doing} failed: {command[0]} cannot be started ({error.strerror}).") from error
    if done.returncode:
        lines = (done.stderr + done.stdout).strip().splitlines()
        first = next((number for number, line in enumerate(lines) if "error" in line.lower()), 0)
        complaint = "\n".join(lines[max(first - 2, 0) :][:12])
        if done.returncode < 0:
            raise FixwingError(f"{doing} crashed: {signal.strsignal(-done.returncode)}.\n{complaint}".strip())
        raise FixwingError(f"{doing} failed:\n{complaint or f'It ended with code {done.returncode:#x}.'}")
    return done.stdout
