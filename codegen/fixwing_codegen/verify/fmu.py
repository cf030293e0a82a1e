"""Packs the ``fmu`` target with a binary for this machine, and runs it as a simulator would."""

import io
import sys
import xml.etree.ElementTree as xml
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.backends.fmu import DESCRIPTION, STATUS, calls_of, variables_of
from fixwing_codegen.backends.symbols import Symbols
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Reference
from fixwing_codegen.verify.compare import BitVerdict
from fixwing_codegen.verify.host import compile_library, loaded
from fixwing_codegen.verify.tools import require_files, work_folder

_BINARIES = {"win32": "win64/{}.dll", "darwin": "darwin64/{}.dylib"}
_CO_SIMULATION = 1
_FUNCTIONS = """
    void *fmi2Instantiate(char *, int, char *, char *, void **, int, int);
    int fmi2SetupExperiment(void *, int, double, double, int, double);
    int fmi2EnterInitializationMode(void *), fmi2ExitInitializationMode(void *), fmi2Reset(void *);
    int fmi2SetReal(void *, unsigned *, size_t, double *), fmi2GetReal(void *, unsigned *, size_t, double *);
    int fmi2GetInteger(void *, unsigned *, size_t, int *), fmi2DoStep(void *, double, double, int);
    void fmi2FreeInstance(void *);
"""


def _binary(name: str) -> str:
    return "binaries/" + _BINARIES.get(sys.platform, "linux64/{}.so").format(name)


def packed(name: str, files: Mapping[str, str]) -> bytes:
    """The archive holds no time or path, so one compiler gives the same bytes."""
    with work_folder() as work:
        for file, text in files.items():
            (work / Path(file).name).write_text(text, encoding="utf-8")
        arguments = ["-O2", "-fvisibility=hidden", f"{name}.c", f"{name}_fmu.c"]
        binary = compile_library(arguments, work, "Compiling the FMU").read_bytes()
    members = {file: text.encode() for file, text in files.items()} | {_binary(name): binary}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for file, content in members.items():
            zipped.writestr(zipfile.ZipInfo(file), content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


class Unit:
    """A simulator sees only values, and one status for all of a sample's calls."""

    def __init__(self, program: Program, folder: Path, work: Path, symbols: Symbols | None = None) -> None:
        self.program, self.variables, path = program, variables_of(program), folder / f"{program.name}.fmu"
        require_files(folder, path.name)
        try:
            with zipfile.ZipFile(path) as zipped:
                if _binary(program.name) not in zipped.namelist():
                    raise FixwingError(f"{path} has no binary for this system. Generate it again here.")
                self.library, root = (
                    zipped.extract(_binary(program.name), work),
                    xml.fromstring(zipped.read(DESCRIPTION)),
                )
            found = {own.attrib["name"]: int(own.attrib["valueReference"]) for own in root.iter("ScalarVariable")}
            self.references, self.guid = [found[own.name] for own in self.variables], root.attrib["guid"].encode()
            self.status = found[STATUS]
        except (zipfile.BadZipFile, xml.ParseError, KeyError, ValueError, zlib.error) as error:
            raise FixwingError(f"{path} is damaged ({error}). Generate it again.") from error

    def check(self, episodes: Sequence[Episode]) -> BitVerdict:
        with loaded(Path(self.library), _FUNCTIONS) as (ffi, library):
            return self._check(ffi, library, episodes)

    def _check(self, ffi: cffi.FFI, library: Any, episodes: Sequence[Episode]) -> BitVerdict:
        program, steps = self.program, 0
        unit = library.fmi2Instantiate(b"verify", _CO_SIMULATION, self.guid, b"", ffi.new("void *[5]"), 0, 0)
        try:
            if not unit:
                return BitVerdict(0, "its binary is not the one that its model description was written for")
            names = [*(own.name for own in self.variables if own.is_output), STATUS]
            for episode in (own for own in episodes if own.state is None and own.calls == program.interface.routine):
                given, wanted = self._values(replace(episode, calls=calls_of(program)))
                found = np.array([self._simulate(ffi, library, unit, run) for run in given])
                steps += wanted[..., 0].size
                for run, tick, column in np.argwhere(found != wanted)[:1]:
                    figures = f"{found[run, tick, column]:.9g} and should be {wanted[run, tick, column]:.9g}"
                    return BitVerdict(steps, f"{names[column]!r} is {figures}, at step {tick} of the {episode.title}")
            return BitVerdict(steps)
        finally:
            library.fmi2FreeInstance(unit)

    def _values(self, episode: Episode) -> tuple[Floats, Floats]:
        """The inputs, and the reference's outputs and status, as [runs, ticks, variables]."""
        ports, values = self.program.arguments, dict[str, Floats]()
        for name, codes in episode.inputs.items():
            is_missing = (codes == ports[name].missing) & (not ports[name].has_no_spare_code)
            values[name] = np.where(is_missing, np.nan, ports[name].decode(codes))
        trace = Reference(self.program).run(replace(episode, inputs={n: ports[n].encode(x) for n, x in values.items()}))
        values |= {name: ports[name].decode(codes) for name, codes in trace.outputs.items()}
        given, wanted = (
            [values[own.argument][..., own.place] for own in self.variables if own.is_output == side]
            for side in (False, True)
        )
        return np.stack(given, axis=-1), np.stack([*wanted, np.bitwise_or.reduce(trace.status, axis=-1)], axis=-1)

    def _simulate(self, ffi: cffi.FFI, library: Any, unit: Any, inputs: Floats) -> list[list[float]]:
        count, period, rows = inputs.shape[1], self.program.interface.sample_period or 1.0, []
        outputs, status = ffi.new("double[]", len(self.references) - count), ffi.new("int[1]")
        library.fmi2Reset(unit)
        library.fmi2SetupExperiment(unit, 0, 0.0, 0.0, 0, 0.0)
        library.fmi2EnterInitializationMode(unit)
        library.fmi2ExitInitializationMode(unit)
        for tick, sample in enumerate(inputs.tolist()):
            library.fmi2SetReal(unit, self.references[:count], count, sample)
            library.fmi2DoStep(unit, tick * period, period, 1)
            library.fmi2GetReal(unit, self.references[count:], len(outputs), outputs)
            library.fmi2GetInteger(unit, [self.status], 1, status)
            rows.append([*outputs, status[0]])
        return rows


open_machine = Unit


def profile(*_: Any, **__: Any) -> dict[str, Any]:
    return {"reason": "it runs in a simulator, and holds the portable C"}
