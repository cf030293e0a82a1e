"""Runs the ``cortex-m0`` target in the emulator."""

from functools import partial

from fixwing_codegen.verify import cortex_m, cortex_m_cost

CORE = cortex_m.CORTEX_M0
open_machine = partial(cortex_m.EmulatedMachine, CORE)
profile = partial(cortex_m_cost.profile, CORE)
