"""Opens a log of any format as tables."""

import importlib
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from fixwing.logs.formats.recognising import TEXT, recognise, unpacked_blocks
from fixwing.logs.notes import Notes
from fixwing.logs.selection import Reading
from fixwing.logs.table import LogTable
from fixwing_codegen.errors import FixwingError


@dataclass
class LogSource:
    """What a format's reader is given."""

    path: Path  # as the user named it
    content: Path  # the same file, or an unpacked copy of it
    reading: Reading
    notes: Notes
    scratch: Path  # a folder that lasts as long as the tables


@contextmanager
def open_tables(path: Path, reading: Reading, notes: Notes) -> Iterator[list[LogTable]]:
    if not path.is_file():
        raise FixwingError(f"{path} is a folder, not a log." if path.is_dir() else f"There is no file {path}.")
    if not path.stat().st_size:
        raise FixwingError(f"{path} is empty.")
    with tempfile.TemporaryDirectory(prefix="fixwing-", ignore_cleanup_errors=True) as scratch:
        source = LogSource(path, path, reading, notes, Path(scratch))
        form = TEXT
        try:
            if blocks := unpacked_blocks(path, notes):
                source.content = source.scratch / "unpacked"
                with source.content.open("wb") as file:
                    file.writelines(blocks)
            form = recognise(source.content, path.suffix)
            reader = getattr(importlib.import_module(f"{__name__}.{form.module}"), form.function)
            # The autopilots' libraries print as they go, and raise whatever a damaged file leads them to.
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                tables = reader(source)
        except (FixwingError, ImportError):
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise FixwingError(f"Cannot read {path} as {form.title}: {cause}") from error
        if not tables:
            raise FixwingError(f"{path} holds no signals that can be read as {form.title}.")
        yield tables
