"""The ``c`` target: the C-family printer in its portable dialect."""

from fixwing_codegen.backends.c.folder import render_folder
from fixwing_codegen.backends.c.kernel import Dialect
from fixwing_codegen.backends.c.scope import Scope
from fixwing_codegen.backends.c.sums import Sums
from fixwing_codegen.backends.options import TargetOptions
from fixwing_codegen.ir.program import Program
from fixwing_codegen.nest.nodes import Kernel

_FEWEST_VECTOR_COLUMNS = 16


def render(program: Program, options: TargetOptions) -> dict[str, str]:
    return render_folder(program, Dialect(program.name, options))


def render_for_host(program: Program) -> dict[str, str]:
    """Without the self-test, whose answers take time to work out."""
    return render_folder(program, _HostDialect(program.name, TargetOptions()), self_test=False)


class _HostDialect(Dialect):
    """Sums a long row on its own, so that its weights lie side by side and a PC's compiler vectorises it."""

    def sums(self, scope: Scope, step: Kernel) -> Sums:
        sums = super().sums(scope, step)
        if sums.columns >= _FEWEST_VECTOR_COLUMNS and not step.is_depthwise:
            sums.most_sums = 1
        return sums
