"""Runs integer code on float samples, as firmware would: encode, call, decode."""

from collections.abc import Sequence

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph.evaluate import Run, batches, run_length
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Machine, Reference

STATUS = "status"  # among a run's results: [ticks, calls]
_TICKS_AT_ONCE = 1 << 15


class Runner:
    def __init__(self, program: Program, machine: Machine | None = None) -> None:
        self.program, self.interface = program, program.interface
        self.machine = machine or Reference(program)

    def run(self, runs: Sequence[Run], calls: tuple[str, ...] | None = None) -> list[dict[str, Floats]]:
        """Each run starts from init. Returns its output arguments, [ticks, size], and ``STATUS``."""
        ports = self.program.arguments
        results: list[dict[str, Floats]] = [{} for _ in runs]
        # NumPy is quickest with all runs side by side, and compiled code with as few as stay in the cache.
        most = len(runs) if isinstance(self.machine, Reference) else _TICKS_AT_ONCE // max([1, *map(run_length, runs)])
        for places, inputs in batches(runs, max(most, 1)):
            codes = {name: ports[name].encode(values) for name, values in inputs.items()}
            trace = self.machine.run(Episode(calls or self.interface.routine, codes))
            decoded = {name: ports[name].decode(values) for name, values in trace.outputs.items()}
            for row, place in enumerate(places):
                results[place] = {name: values[row] for name, values in decoded.items()}
                results[place][STATUS] = trace.status[row].astype(float)
        return results
