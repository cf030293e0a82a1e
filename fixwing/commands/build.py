"""``build``: from a spec to a verified build folder."""

from os import PathLike
from pathlib import Path

from fixwing.commands.generate import write_code
from fixwing.commands.profile import measure_against_budget
from fixwing.commands.train import fit
from fixwing.commands.verify import compare_targets, comparison_for, require_tools
from fixwing.families import family
from fixwing.folder.contents import BuildFolder, write_report
from fixwing.folder.publishing import staging
from fixwing.output.report import render_report
from fixwing.output.requirements import judge
from fixwing.output.result import RequirementsMissed, Result
from fixwing.spec.file import read_spec
from fixwing.spec.requirements import COSTS
from fixwing_codegen.errors import FixwingError, on_one_line
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer.data import Progress, no_progress


def build(
    spec: str | PathLike[str],
    output: str | PathLike[str],
    *,
    jobs: int | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> Result:
    """Train, generate, verify and report. If any of it fails, ``output`` stays as it was.

    A missed requirement raises an error that has the ``result``.

    ``jobs`` is how many processes a search for settings may use. ``force`` replaces files that are in the way.
    """
    spec_path = Path(spec)
    settings = read_spec(spec_path)
    needs_cost = bool(settings.budget.limits) or any(own.measure in COSTS for own in settings.require)
    require_tools(settings, counts=needs_cost)  # better to miss one now than after training
    with staging(Path(output), settings, settings.sources(spec_path), force) as folder:
        trained = fit(settings, spec_path, jobs, progress)
        program, result = write_code(folder, trained.model, settings, progress, trained.test_runs)
        built = BuildFolder(folder)
        progress("Verifying", 0.0)
        result.bits = compare_targets(built, comparison_for(built), progress)
        for target, verdict in result.bits.items():
            if not verdict.passed:
                raise FixwingError(
                    f"The {target} code differs from the reference, which is a fault in Fixwing: {verdict.difference}."
                )
        progress("Scoring", 0.0)
        with run_on_host(program) as machine:
            chosen = family(program.interface.family)
            result.assessment = chosen.assess(Runner(program, machine), trained.train, trained.test)
        progress("Scoring", 1.0)
        result.search = trained.search
        try:
            result.cost = measure_against_budget(built, progress)
        except FixwingError as failure:
            if needs_cost:
                raise
            result.notes.append(f"The cost was not measured. {on_one_line(failure)}")
        result.notes += dict.fromkeys(trained.train.notes + trained.test.notes)
        assert result.deviation is not None
        result.requirements = judge(
            settings.require, program, trained.test, result.assessment, result.deviation, result.cost
        )
        if not result.passed:
            raise RequirementsMissed(result)
        progress("Reporting", 0.0)
        write_report(folder, render_report(result, program, trained.test_runs, trained.test))
        progress("Reporting", 1.0)
    return result
