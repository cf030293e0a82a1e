"""The ``cortex-m55`` target: Helium, for any core with the integer vector extension.

What is too short to gain from vectors, or has an expression that does not suit them, gets the Cortex-M4's code.
"""

import math

from fixwing_codegen.backends.c.checks import Checks
from fixwing_codegen.backends.c.folder import render_folder
from fixwing_codegen.backends.c.scope import Scope
from fixwing_codegen.backends.c.sums import Sums
from fixwing_codegen.backends.cortex_m4 import CortexM4
from fixwing_codegen.backends.cortex_m55.code import UnsuitedError
from fixwing_codegen.backends.cortex_m55.columns import SumsAhead
from fixwing_codegen.backends.cortex_m55.kernels import VectorKernel, VectorReduction
from fixwing_codegen.backends.options import TargetOptions
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Reduce
from fixwing_codegen.nest.nodes import Kernel


def render(program: Program, options: TargetOptions) -> dict[str, str]:
    return render_folder(program, CortexM55(program.name, options))


class CortexM55(CortexM4):
    target = "cortex-m55"
    preamble_template = "helium/preamble.jinja"
    fewest_weights_apart = math.inf  # such a layer is one statement, which places its own values

    def special_body(self, scope: Scope, step: Kernel, checks: Checks) -> list[str] | None:
        try:
            return VectorKernel(scope, step, self.compact).body(checks)
        except UnsuitedError:
            return super().special_body(scope, step, checks)

    def special_reduction(self, scope: Scope, step: Reduce) -> list[str] | None:
        try:
            return VectorReduction(scope, step, self.compact).body()
        except UnsuitedError:
            return None

    def sums(self, scope: Scope, step: Kernel) -> Sums:
        try:
            return SumsAhead(scope, step, self.compact)
        except UnsuitedError:
            return super().sums(scope, step)
