"""How a new build takes the place of the last one in a folder, and of nothing else."""

import hashlib
import json
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fixwing.folder.contents import (
    MANIFEST,
    MODEL,
    PROGRAM,
    REPORT,
    file_digests,
    is_unedited,
    read_manifest,
    write_manifest,
)
from fixwing.folder.files import FileKind, could_be, in_the_way, is_input, lost_input, naming_if_held, scratch_beside
from fixwing.folder.upgrades import FOLDER_CHAIN
from fixwing.spec.settings import Settings
from fixwing_codegen.errors import FixwingError

# Lies in the folder only while files are being moved. It lists them, so that a build which is killed then has left
# nothing that the next one would take for the user's.
JOURNAL = ".fixwing-publishing.json"
_FORMER = ".former"  # in the staged folder: what the new files replace
_WINDOWS_DEVICES = re.compile(r"aux|con|nul|prn|(com|lpt)[1-9]", re.IGNORECASE)
_GENERATED = FileKind("generated file", b"ixwing")
_FOREIGN = "is in the way, and Fixwing did not write it"


@contextmanager
def staging(path: Path, settings: Settings, inputs: Sequence[Path], force: bool) -> Iterator[Path]:
    """An empty folder to build in. On success its files move to ``path``; on failure ``path`` is untouched."""
    if path.exists() and not path.is_dir():
        raise FixwingError(f"{path} is a file. Name a folder to write.")
    if sys.platform == "win32" and _WINDOWS_DEVICES.fullmatch(settings.name):
        raise FixwingError(f"Windows takes a file named {settings.name}.c for a device. Choose another name.")
    _Destination(path, settings.name, inputs, force).check_ahead(settings.targets)
    with scratch_beside(path) as scratch:
        yield scratch
        _Destination(path, settings.name, inputs, force).publish(scratch)  # read anew: training may take long


class _Destination:
    """A folder as it is now, and which of its files are as Fixwing wrote them."""

    def __init__(self, path: Path, name: str, inputs: Sequence[Path], force: bool) -> None:
        self.path = path
        self.name = name
        self.inputs = inputs
        self.force = force
        self.manifest = read_manifest(path)
        self.journal = _read_journal(path)
        # By path in the folder, the SHA-256 of each content that a build has put there.
        self.written: dict[str, list[str]] = dict(self.journal.get("files", {}))
        for file, digest in self.manifest.get("files", {}).items():
            self.written[file] = [*self.written.get(file, ()), digest]
        self._check_place(MANIFEST)
        if not force:
            self._check_manifest()

    def check_ahead(self, targets: Sequence[str]) -> None:
        """Refuse what is sure to be refused, whatever the new files hold."""
        in_c = [target for target in targets if target == "c" or target.startswith("cortex-")]
        names = f"{self.name}.c", f"{self.name}.h", "CMakeLists.txt"
        sources = [f"{target}/{name}" for target in in_c for name in names]
        listed = [file for file in self.manifest.get("files", {}) if file.partition("/")[0] in targets]
        again = listed if self.manifest.get("name") == self.name else []
        for file in dict.fromkeys([MODEL, PROGRAM, REPORT, *sources, *again]):
            target = self.path / file
            if file == MODEL and is_input(target, self.inputs):
                continue  # a folder's own model comes out as it went in
            self._check_place(file)
            if file in self.written or (file != PROGRAM and target.is_file() and not could_be(target, _GENERATED)):
                self._check_content(file)

    def publish(self, staged: Path) -> None:
        new = file_digests(staged)
        changed = [file for file, digest in new.items() if not _has_digest(self.path / file, [digest])]
        for file in changed:
            self._check_place(file)
            self._check_content(file)
        write_manifest(staged, read_manifest(staged) | {"files": new})
        files = self.written | {file: [*self.written.get(file, ()), digest] for file, digest in new.items()}
        journal = {"files": files, "replaces": self._other_name() or self.journal.get("replaces")}
        (staged / JOURNAL).write_text(json.dumps(journal), encoding="utf-8", newline="\n")
        outdated = [file for file in self.written.keys() - new.keys() if self._lies_within(file)]
        removed = [file for file in outdated if self._is_ours_to_remove(file)]
        with _undone_on_failure(self.path, [JOURNAL, *changed, *removed, MANIFEST], staged / _FORMER):
            for file in (JOURNAL, *changed):
                self._move_in(staged, file)
            for file in removed:
                with naming_if_held(self.path / file):
                    (self.path / file).unlink()
            _remove_if_empty((self.path / file).parent for file in outdated)
            self._move_in(staged, MANIFEST)
        (self.path / JOURNAL).unlink(missing_ok=True)

    def _move_in(self, staged: Path, file: str) -> None:
        with naming_if_held(self.path / file):
            (self.path / file).parent.mkdir(parents=True, exist_ok=True)
            (staged / file).replace(self.path / file)

    def _other_name(self) -> str | None:
        return self.manifest.get("name") if self.manifest.get("name") != self.name else None

    def _check_manifest(self) -> None:
        manifest = self.manifest
        path = self.path / MANIFEST
        if not manifest:
            if path.exists():
                raise in_the_way(path, _FOREIGN)
            return
        if type(manifest["format"]) is int and manifest["format"] > FOLDER_CHAIN.version:
            raise in_the_way(path, "is from a newer Fixwing")
        if not is_unedited(manifest):
            raise in_the_way(path, "was edited since Fixwing wrote it")
        if (other := self._other_name()) and other != self.journal.get("replaces"):
            present = [file for file in manifest["files"] if (self.path / file).exists()]
            named_after_it = [file for file in present if Path(file).stem == other and "/" in file]
            if lost := named_after_it or present:
                raise in_the_way(self.path / lost[0], f"belongs to the model {other!r}, and this one is {self.name!r}")

    def _check_place(self, file: str) -> None:
        """What not even ``force`` replaces."""
        target = self.path / file
        if is_input(target, self.inputs):
            raise lost_input(target)
        if target.exists() and not target.is_file():
            raise FixwingError(f"{target} {_FOREIGN}. Move it, or name another folder.")
        if target.parent.exists() and not target.parent.is_dir():
            raise FixwingError(f"{target.parent} {_FOREIGN}. Move it, or name another folder.")

    def _check_content(self, file: str) -> None:
        target = self.path / file
        if target.exists() and not self.force and not _has_digest(target, self.written.get(file, ())):
            raise in_the_way(target, "was edited since Fixwing wrote it" if file in self.written else _FOREIGN)

    def _lies_within(self, file: str) -> bool:
        """A manifest could name any path."""
        return (self.path / file).resolve().parent.parent == self.path.resolve()

    def _is_ours_to_remove(self, file: str) -> bool:
        return _has_digest(self.path / file, self.written[file]) and not is_input(self.path / file, self.inputs)


@contextmanager
def _undone_on_failure(folder: Path, files: Sequence[str], store: Path) -> Iterator[None]:
    """If one file cannot be changed, the others are put back, so that the folder is not half of each build."""
    store.mkdir()
    kept = {file: store / str(place) for place, file in enumerate(files) if (folder / file).is_file()}
    for file, copy in kept.items():
        shutil.copy2(folder / file, copy, follow_symlinks=False)
    try:
        yield
    except BaseException:
        for file in reversed(files):  # the journal last, so that it stays if this fails too
            if file not in kept:
                (folder / file).unlink(missing_ok=True)
            elif not (folder / file).is_file() or (folder / file).read_bytes() != kept[file].read_bytes():
                (folder / file).parent.mkdir(exist_ok=True)
                kept[file].replace(folder / file)
        _remove_if_empty((folder / file).parent for file in files if "/" in file)
        raise


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):  # it holds something, is a link, or on Windows is some program's working folder
            if not folder.is_symlink():
                folder.rmdir()


def _has_digest(path: Path, digests: Sequence[str]) -> bool:
    """Line ends that git has converted are no edit."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    return any(hashlib.sha256(form).hexdigest() in digests for form in (content, content.replace(b"\r\n", b"\n")))


def _read_journal(folder: Path) -> dict[str, Any]:
    try:
        journal = json.loads((folder / JOURNAL).read_bytes())
    except (OSError, ValueError):
        return {}
    return journal if isinstance(journal, dict) else {}
