"""``generate``: from an ONNX or TFLite model to a build folder."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from fixwing.commands.profile import measure_against_budget
from fixwing.compiler import compile_model
from fixwing.folder import provenance
from fixwing.folder.contents import BuildFolder, file_digests, write_core, write_report
from fixwing.folder.publishing import staging
from fixwing.model_files.loading import open_model
from fixwing.model_files.reading import source_files
from fixwing.output.report import render_report
from fixwing.output.result import Result
from fixwing.spec.settings import Settings
from fixwing.spec.validation import validate
from fixwing_codegen import backends
from fixwing_codegen.backends.c.footprint import Footprint
from fixwing_codegen.backends.names import identifier
from fixwing_codegen.graph.evaluate import Run
from fixwing_codegen.graph.model import FloatModel, is_described
from fixwing_codegen.ir.program import Program
from fixwing_codegen.verify import fmu
from fixwing_trainer.data import Progress, no_progress


def generate(
    model: str | PathLike[str],
    output: str | PathLike[str],
    *,
    calibration: str | PathLike[str] | None = None,
    name: str | None = None,
    targets: Sequence[str] = ("c",),
    states: Mapping[str, str] | None = None,
    columns: Sequence[str] = (),
    pins: Mapping[str, ArrayLike] | None = None,
    force: bool = False,
    progress: Progress = no_progress,
    **settings: Any,
) -> Result:
    """Write code for an ONNX or TFLite model. Only ``fmu`` needs a compiler; ``verify`` then runs the code.

    ``calibration`` is needed unless the model is quantised throughout, when its samples only judge the code.
    ``states`` maps each input that is state to the output that feeds it. ``columns`` names the signals of a
    calibration log that feed the inputs. ``pins`` makes constants of inputs. The other settings are a spec's top-level
    keys: ``optimize``, ``headroom``, ``tolerance``, ``agreement``, ``weights``, ``prove``, ``budget``, ``fpga``.
    """
    path = Path(model)
    values = {"name": identifier(path.stem, "model").lower() if name is None else name, "targets": targets, **settings}
    checked = validate(Settings, values, "generate")
    progress("Reading", 0.0)
    opened, notes = open_model(
        path, Path(calibration) if calibration else None, states or {}, columns, checked.headroom, pins
    )
    progress("Reading", 1.0)
    sources = source_files(path) + ([Path(calibration)] if calibration else [])
    with staging(Path(output), checked, sources, force) as folder:
        origin = {} if is_described(opened.proto) else {"sources": provenance.digests(sources)}
        program, result = write_code(folder, opened, checked, progress, origin=origin)
        result.notes += notes
        if checked.budget.limits:
            result.cost = measure_against_budget(BuildFolder(folder), progress)
        c_files = {target: folder / target / f"{program.name}.c" for target in checked.targets}
        result.footprints = {target: Footprint.of(file) for target, file in c_files.items() if file.is_file()}
        progress("Reporting", 0.0)
        write_report(folder, render_report(result, program, opened.test, None))
        progress("Reporting", 1.0)
    return result


def write_code(
    folder: Path,
    model: FloatModel,
    settings: Settings,
    progress: Progress,
    test: Sequence[Run] = (),
    origin: dict[str, Any] | None = None,
) -> tuple[Program, Result]:
    """``origin`` is the provenance of a model that carries none. Only a build, which also compiles, has ``test``."""
    progress("Generating", 0.0)
    program, result, stored = compile_model(model, settings, test, progress)
    progress("Generating", 0.7)
    stated = {"headroom": settings.headroom, "tolerance": settings.tolerance}
    stated |= settings.model_dump(include={"agreement", "weights"}, exclude_defaults=True)
    code: dict[str, bytes] = {}
    for target in settings.targets:
        files = backends.render(program, target, settings.target_options, stated, result.notes)
        if target == backends.FMU:
            code[f"{target}/{program.name}.fmu"] = fmu.packed(program.name, files)
        else:
            code |= {f"{target}/{name}": text.encode() for name, text in files.items()}
    progress("Generating", 0.85)
    stored = stored.with_provenance(origin) if origin else stored
    result.provenance = stored.provenance | {"versions": provenance.versions(compiles=bool(test))}
    bounds = {s.name: [s.bound, s.bound_share_of_allowed] for s in result.error.signals if s.bound is not None}
    write_core(folder, stored, program, settings, code, {"provenance": result.provenance, "bounds": bounds})
    result.budget = settings.budget.limits
    result.settings = settings.as_dict()
    result.files = file_digests(folder)
    progress("Generating", 1.0)
    return program, result
