"""A build folder: its manifest, model and program."""

import hashlib
import json
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fixwing.folder.upgrades import FOLDER_CHAIN
from fixwing.spec.settings import Settings
from fixwing.spec.validation import validate
from fixwing_codegen.backends.symbols import SYMBOL_RECORDS, Symbols
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph.model import FloatModel, is_described
from fixwing_codegen.graph.onnx_in.load import read_onnx
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.storage import dump_program, load_program
from fixwing_codegen.verify.tools import require_files

MANIFEST = "manifest.json"
MODEL = "model.onnx"
PROGRAM = "program.json"
REPORT = "report.html"
_OWN_DIGEST = "manifest_sha256"


class BuildFolder:
    """An existing folder, read as it is now."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (stored := read_manifest(path)):
            raise FixwingError(f"{path} is not a build folder: it has no readable {MANIFEST} from Fixwing.")
        self.manifest = FOLDER_CHAIN.upgrade(path, stored["format"], stored, path)
        self.settings = validate(Settings, self.manifest.get("settings", {}), str(path / MANIFEST))

    @cached_property
    def program(self) -> Program:
        text = self._existing(PROGRAM).read_text(encoding="utf-8", errors="replace")
        program = load_program(text, self.manifest["files"].get(PROGRAM))
        described = self.manifest.get("inputs"), self.manifest.get("outputs")
        if described != (_signals(program, "in"), _signals(program, "out")):
            raise FixwingError(
                f"The signals or scales in {self.path / MANIFEST} are not the program's. Generate it again."
            )
        return program

    @cached_property
    def symbols(self) -> Symbols:
        with FOLDER_CHAIN.reading(self.path / MANIFEST):
            symbols: Symbols = SYMBOL_RECORDS.load(self.manifest["symbols"])
        if not symbols.cover(self.program):
            raise FOLDER_CHAIN.damaged(self.path / MANIFEST, "its symbols are not the program's")
        return symbols

    @cached_property
    def model(self) -> FloatModel:
        proto = read_onnx(self._existing(MODEL))
        model = FloatModel.from_described(proto) if is_described(proto) else None
        if model is None or model.sha256 != self.program.model_sha256:
            raise FixwingError(f"{self.path / MODEL} is not the model that the code came from. Generate it again.")
        return model

    @property
    def sources(self) -> list[Path]:
        """The files that a command reads to run the model."""
        return [self.path / name for name in (MANIFEST, MODEL, PROGRAM)]

    @property
    def files(self) -> list[Path]:
        return [self.path / name for name in (MANIFEST, *self.manifest["files"])]

    @property
    def bounds(self) -> dict[str, list[float]]:
        """By output: its proven error, and that over the tolerance. An edited manifest vouches for none."""
        return self.manifest.get("bounds", {}) if is_unedited(read_manifest(self.path)) else {}

    def _existing(self, name: str) -> Path:
        require_files(self.path, name)
        return self.path / name


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}
    ours = isinstance(manifest, dict) and {"fixwing", "format"} <= manifest.keys()
    return manifest if ours and isinstance(manifest.get("files"), dict) else {}


def _signals(program: Program, argument: str) -> list[dict[str, Any]]:
    port = program.arguments[argument]
    return [
        {"name": signal.name, "shape": list(signal.shape), "unit": signal.unit}
        | {"scale": port.scale[span].tolist(), "offset": port.offset[span].tolist()}
        | ({"labels": list(signal.labels)} if signal.labels else {})
        for signal, span in program.interface.arguments[argument].spans()
    ]


def write_core(
    folder: Path,
    model: FloatModel,
    program: Program,
    settings: Settings,
    code: dict[str, bytes],
    evidence: dict[str, Any],
) -> None:
    """Write everything but the report. ``code`` is each target's files, by path. ``evidence`` joins the manifest."""
    interface = program.interface
    manifest = {
        "format": FOLDER_CHAIN.version,
        "fixwing": version("fixwing"),
        "name": program.name,
        "model": interface.family,
        "model_sha256": model.sha256,
        "targets": list(settings.targets),
        "sample_period": interface.sample_period,
        "warm_up": interface.warm_up,
        "inputs": _signals(program, "in"),
        "outputs": _signals(program, "out"),
        "arguments": {name: _signals(program, name) for name in interface.arguments if name not in ("in", "out")},
        "flags": {name: interface.mask(name) for name in interface.flags},
        "symbols": SYMBOL_RECORDS.dump(Symbols.of(program)),
        "settings": settings.as_dict(),
        **evidence,
        "names_part": settings.fpga.names_part,
        "files": {},
    }
    (folder / MODEL).write_bytes(model.proto.SerializeToString(deterministic=True))
    for name, content in (code | {PROGRAM: dump_program(program).encode()}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    write_manifest(folder, manifest)


def write_report(folder: Path, page: str) -> None:
    (folder / REPORT).write_text(page, encoding="utf-8", newline="\n")


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    text = json.dumps(manifest | {_OWN_DIGEST: _manifest_digest(manifest)}, indent=1)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8", newline="\n")


def _manifest_digest(manifest: dict[str, Any]) -> str:
    rest = {key: value for key, value in manifest.items() if key != _OWN_DIGEST}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def is_unedited(manifest: dict[str, Any]) -> bool:
    """As far as can be told: format 1 has no digest of its own."""
    return manifest.get(_OWN_DIGEST) in (None, _manifest_digest(manifest))


def file_digests(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file but the manifest, by its path in the folder."""
    names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*"))
    files = [name for name in names if name != MANIFEST and (folder / name).is_file()]
    return {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in files}
