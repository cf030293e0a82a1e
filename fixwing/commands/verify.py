"""``verify``: runs a build folder's files as they are now, and compares their bits with the reference."""

from os import PathLike
from pathlib import Path

from fixwing.compiler import tolerances
from fixwing.folder.contents import BuildFolder
from fixwing.folder.files import FileKind, replacing
from fixwing.model_files.reading import unchecked_notes
from fixwing.output.result import Result
from fixwing.spec.settings import Settings
from fixwing_codegen import verify as targets
from fixwing_codegen.backends import target_module
from fixwing_codegen.errors import FixwingError, on_one_line
from fixwing_codegen.verify.accuracy import measure_error
from fixwing_codegen.verify.board import Board, BoardMachine, Ram
from fixwing_codegen.verify.compare import BitVerdict, Comparison
from fixwing_codegen.verify.cortex_m import require_emulator
from fixwing_codegen.verify.coverage import is_quick, measure_coverage
from fixwing_codegen.verify.episodes import standard_episodes
from fixwing_codegen.verify.gdb import connected
from fixwing_codegen.verify.host import host_compiler
from fixwing_codegen.verify.qemu import find_qemu
from fixwing_codegen.verify.toolchain import Toolchain
from fixwing_codegen.verify.tools import work_folder
from fixwing_codegen.verify.vectors import SIGNATURE, write_vectors
from fixwing_trainer.data import Progress, no_progress


def verify(
    folder: str | PathLike[str],
    *,
    cc: str | None = None,
    cflags: str | None = None,
    gdb: str | None = None,
    ram: str | None = None,
    vectors: str | PathLike[str] | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> Result:
    """Compile and run each target, and compare it with the reference. ``passed`` says whether all is well.

    ``cc`` and ``cflags`` are your own compiler and flags. With ``gdb``, as HOST:PORT, the Cortex-M code runs on the
    board behind that server, in the ``ram`` at ADDRESS:SIZE. ``vectors`` names a CSV file to write every call
    to; ``force`` replaces one that is in the way.
    """
    if ram and gdb is None:
        raise FixwingError("--ram says where the code goes on a board, so it needs --gdb.")
    built = BuildFolder(Path(folder))
    model, settings = built.model, built.settings
    has_core = gdb is not None or any(target.startswith("cortex-") for target in settings.targets)
    toolchain = Toolchain(cc, cflags, prefers_arm=has_core)
    if toolchain and not any(map(toolchain.suits, settings.targets)):
        raise FixwingError(f"`{toolchain}` suits none of this folder's targets: {', '.join(settings.targets)}.")
    progress("Verifying", 0.0)
    comparison = comparison_for(built)
    if vectors is not None:
        with replacing(
            Path(vectors), *built.files, kind=FileKind("vectors", SIGNATURE.encode()), force=force
        ) as staged:
            write_vectors(staged, built.program, comparison.episodes, comparison.expected)
    if gdb is None:
        bits = compare_targets(built, comparison, progress, toolchain)
    else:
        bits = _compare_on_board(built, comparison, gdb, Ram.parse(ram) if ram else Ram(), toolchain, progress)
    error = measure_error(model, built.program, tolerances(settings, model.interface))
    for signal in error.signals:  # the program that they were proven for is pinned by its checksum
        signal.bound, signal.bound_share_of_allowed = built.bounds.get(signal.name, (None, None))
    result = Result(settings.name, settings.targets, error, bits, notes=unchecked_notes(model.proto))
    result.provenance = built.manifest.get("provenance", {})
    if "c" in bits and bits["c"].passed and (vectors is not None or is_quick(built.program, comparison.episodes)):
        try:
            result.coverage = measure_coverage(built.program, built.path / "c", comparison.episodes, built.symbols)
        except FixwingError as failure:
            result.notes.append(f"Coverage was not measured. {on_one_line(failure)}")
    return result


def comparison_for(built: BuildFolder) -> Comparison:
    return Comparison(built.program, standard_episodes(built.program, built.model.test))


def require_tools(settings: Settings, *, counts: bool = False) -> None:
    host_compiler()
    if counts or any(target.startswith("cortex-") for target in settings.targets):
        require_emulator()
    if "cortex-m55" in settings.targets:
        find_qemu()
    for target in {"hls", "verilog"}.intersection(settings.targets):
        target_module(targets.__name__, target).simulation_compiler()


def compare_targets(
    built: BuildFolder, comparison: Comparison, progress: Progress, toolchain: Toolchain | None = None
) -> dict[str, BitVerdict]:
    verdicts, count = dict[str, BitVerdict](), len(built.settings.targets)

    def advance(share: float) -> None:
        progress("Verifying", (len(verdicts) + share) / count)

    for target in built.settings.targets:
        with targets.open_machine(built.program, target, built.path / target, built.symbols, toolchain) as machine:
            verdicts[target] = comparison.check(machine, advance)
        verdicts[target].where = f"with {toolchain}" if toolchain and toolchain.suits(target) else ""
        advance(0.0)
    return verdicts


def _compare_on_board(
    built: BuildFolder, comparison: Comparison, server: str, ram: Ram, toolchain: Toolchain, progress: Progress
) -> dict[str, BitVerdict]:
    """Each Cortex-M target that the board can run or, with none of those, the portable C."""
    verdicts, held = dict[str, BitVerdict](), built.settings.targets
    with connected(server) as remote, work_folder() as work:
        board = Board(remote, ram)
        runnable = [target for target in held if target in board.targets]
        if not (names := [target for target in runnable if target != "c"] or runnable):
            raise FixwingError(
                f"The board has a {board.core.name}, which runs none of this folder's targets ({', '.join(held)}). "
                f"Generate {board.targets[-1]}."
            )
        compiler = toolchain.arm_command(board.core)
        for target in names:
            progress("Verifying on the board", len(verdicts) / len(names))
            folder = (built.path / target).resolve()
            machine = BoardMachine(board, built.program, folder, work, compiler, built.symbols)
            verdict = verdicts[target] = comparison.check(machine)
            verdict.where = f"on the {board.core.name} at {remote.server}" + (f" with {toolchain}" if toolchain else "")
            verdict.cycles = machine.cycles
    progress("Verifying on the board", 1.0)
    return verdicts
