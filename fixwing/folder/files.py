"""Writes files so that nothing is lost: not by a failure, and not by a slip of the name."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from filelock import FileLock, Timeout

from fixwing_codegen.errors import FixwingError

_SCRATCH_PREFIX = ".fixwing-scratch-"
_SECOND_NS = 10**9
_STAMP_STEP_NS = 100  # NTFS keeps times in steps of 100 ns


@dataclass(frozen=True)
class FileKind:
    """A kind of file that a command may write again, if it is just as that command left it."""

    name: str
    signature: bytes  # every such file has this in it


def in_the_way(path: Path, why: str) -> FixwingError:
    return FixwingError(f"{path} {why}. Move it, write elsewhere, or replace it with --force (force=True).")


def is_input(path: Path, inputs: Iterable[Path]) -> bool:
    return path.exists() and any(source.exists() and path.samefile(source) for source in inputs)


def lost_input(path: Path) -> FixwingError:
    return FixwingError(
        f"{path} is also an input, and would be lost. Write elsewhere: --force never replaces an input."
    )


def could_be(path: Path, kind: FileKind) -> bool:
    with path.open("rb") as file:
        return any(kind.signature in line for line in file)


@contextmanager
def replacing(path: Path, *inputs: Path, kind: FileKind | None = None, force: bool = False) -> Iterator[Path]:
    """A place to write ``path``'s new content, which takes its name only on success.

    Without ``force``, a file that is there must be an unedited one of that ``kind``, or hold nothing that the new one
    lacks. It may never be one of the inputs.
    """
    if path.exists() and not path.is_file():
        raise FixwingError(f"{path} is {'a folder' if path.is_dir() else 'no regular file'}. Name a file to write.")
    if is_input(path, inputs):
        raise lost_input(path)
    if kind and not force and path.exists() and path.stat().st_size and not could_be(path, kind):
        raise in_the_way(path, f"exists already, and is no {kind.name} from Fixwing")
    target = Path(os.path.realpath(path))  # a link stays a link
    with scratch_beside(target.parent) as scratch:
        staged = scratch / path.name
        yield staged
        if target.exists() and not (force or (kind and _is_stamped(target, kind)) or _adds_to(staged, target)):
            raise in_the_way(path, "exists already, and is not as this command wrote it")
        if kind:
            _stamp(staged, kind)
        target.parent.mkdir(parents=True, exist_ok=True)
        with naming_if_held(path):
            staged.replace(target)


@contextmanager
def naming_if_held(path: Path) -> Iterator[None]:
    """Windows neither replaces nor removes a file that is open, as in a spreadsheet, or marked read-only."""
    try:
        yield
    except PermissionError as error:
        raise FixwingError(
            f"Cannot replace {path}: {error.strerror}. It may be read-only, or open in another program."
        ) from error


def _checksum_ns(path: Path, kind: FileKind) -> int:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(kind.name.encode())).digest()
    return (int.from_bytes(digest) % (_SECOND_NS // _STAMP_STEP_NS - 1) + 1) * _STAMP_STEP_NS


def _stamp(path: Path, kind: FileKind) -> None:
    """A CSV has no room for a checksum, so it goes in the fraction of a second of the file's time.

    The time moves back by less than a second. Whatever loses the stamp only makes the next write more careful.
    """
    times = path.stat()
    stamped = times.st_mtime_ns - (times.st_mtime_ns - _checksum_ns(path, kind)) % _SECOND_NS
    with suppress(OSError):  # some shared drives let nobody set a time
        os.utime(path, ns=(times.st_atime_ns, stamped))


def _is_stamped(path: Path, kind: FileKind) -> bool:
    return path.stat().st_mtime_ns % _SECOND_NS == _checksum_ns(path, kind)


def _adds_to(new: Path, old: Path) -> bool:
    """Whether ``old`` is empty, or ``new`` has the same lines with more columns at most."""
    with new.open("rb") as new_lines, old.open("rb") as old_lines:
        lines = zip_longest(new_lines, old_lines, fillvalue=b"")
        kept = ((longer.rstrip(b"\r\n") + b",").startswith(line.rstrip(b"\r\n") + b",") for longer, line in lines)
        return not old.stat().st_size or all(kept)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A temporary directory on the same file system as ``path``, so that moving a file out of it is atomic.

    It is locked while in use. The system frees the lock of a process that is killed, and the next write clears up.
    """
    try:
        existing = [folder for folder in (path.absolute(), *path.absolute().parents) if folder.is_dir()]
        for folder in existing:
            for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
                with suppress(OSError):  # it is in use, or somebody else's
                    _clear(scratch, _locked(scratch))
        scratch, lock = _new_scratch(existing[0])
        try:
            yield scratch / "files"
        finally:
            _clear(scratch, lock)
    except OSError as error:
        raise FixwingError(f"Cannot write {path}: {error.strerror}.") from error


def _locked(scratch: Path) -> FileLock:
    if scratch.is_symlink():
        raise NotADirectoryError(scratch)
    lock = FileLock(scratch / "lock")
    lock.acquire(blocking=False)
    return lock


def _new_scratch(folder: Path) -> tuple[Path, FileLock]:
    while True:
        # Not mkdtemp: on Windows the files would keep its rights, which shut out every other user, when they move.
        scratch = folder / f"{_SCRATCH_PREFIX}{secrets.token_hex(6)}"
        scratch.mkdir()
        with suppress(Timeout, FileNotFoundError):  # another process cleared it before it was locked
            lock = _locked(scratch)
            (scratch / "files").mkdir()
            return scratch, lock


def _clear(scratch: Path, lock: FileLock) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    lock.release()
    if os.name == "nt":  # which removes no file while it is open
        shutil.rmtree(scratch, ignore_errors=True)
