"""Chooses the shape of the MAC array, the number of other units, and what is done between samples, by trying them."""

from collections.abc import Iterator
from math import inf

from fixwing_codegen.backends.options import TargetOptions
from fixwing_codegen.backends.verilog.area import DSP_LUTS, PARKING_LUTS, TABLE_LUTS, array_luts
from fixwing_codegen.backends.verilog.demand import EARLY_CYCLE, Demand
from fixwing_codegen.backends.verilog.flow import (
    PREPARE,
    Flow,
)
from fixwing_codegen.backends.verilog.packing import ArrayShape
from fixwing_codegen.backends.verilog.scalarize import scalarize
from fixwing_codegen.backends.verilog.schedule import Hardware, Schedule
from fixwing_codegen.backends.verilog.sharing import share_units
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.ir.early import split_step
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Dot, Map, Stage, Walk

MULTIPLIERS = {"speed": 64, "size": 8}  # in the whole core, unless lanes are given
MOST_OPERATIONS, MOST_PRODUCTS, MOST_CYCLES = 500_000, 4_000_000, 250_000
_FREE_LUTS, _FREE_LUTS_A_LANE = 8_000, 80  # a core of so many LUTs must be twice as fast as one of none


def plan(program: Program, options: TargetOptions) -> Schedule:
    _require_within_limits(program)
    search = _Search(options, len(program.interface.per_sample))
    for flows in _divisions(program):
        search.explore(flows)
    best = search.best
    assert best
    if best.cycles > MOST_CYCLES:
        raise FixwingError(
            f"The verilog target schedules at most {MOST_CYCLES:,} cycles, and this model takes {best.cycles:,}. "
            "Give it more lanes, or use the hls target."
        )
    best.settle()
    # Whoever gives lanes or asks for size is counting multipliers.
    is_free = options.optimize == "speed" and not options.fpga.lanes
    share_units(best, max(MULTIPLIERS["speed"] - best.multipliers, 0) if is_free else 0)
    return best


def _divisions(program: Program) -> Iterator[dict[str, Flow]]:
    """The step with layers that read only the state done early; with their old columns early too; and whole."""
    if "step" in program.functions:
        splits = filter(None, (split_step(program), split_step(program, MOST_PRODUCTS)))
        yield from (scalarize(program, split) for split in {len(split.early): split for split in splits}.values())
    yield scalarize(program)


class _Search:
    """Keeps the schedule that is best for its size."""

    def __init__(self, options: TargetOptions, calls: int) -> None:
        given, most = options.fpga.lanes, MULTIPLIERS[options.optimize]
        self.lanes, self.budget, self.calls = given or most, inf if given else most, calls
        self.free_luts = max(_FREE_LUTS, _FREE_LUTS_A_LANE * self.lanes)  # whoever asks for many lanes wants them used
        self.best: Schedule | None = None
        self.cost = (inf, inf)  # the multipliers over the budget, then cycles times size

    def explore(self, flows: dict[str, Flow]) -> None:
        """The widest arrays first. Unless lanes are given, then narrower ones, for as long as that gains."""
        demand, lanes, least = Demand(flows, self.lanes), self.lanes, (inf, inf, inf)
        tried: set[ArrayShape] = set()
        while lanes:
            before, candidates = least, demand.candidates(lanes, self.budget)
            for array in sorted((a for a in candidates if a not in tried), key=demand.least_cycles):
                cycles, luts = demand.least_cycles(array), self.free_luts + array_luts(array)
                for hardware in candidates[array]:  # none is faster than the first
                    if self.cost > (0, cycles * luts):
                        cycles, cost = self._try(flows, hardware)
                        least = min(least, (*cost, array.lanes))
            tried.update(candidates)
            lanes = int(min(lanes, least[-1])) // 2 if least < before and self.budget < inf else 0

    def _try(self, flows: dict[str, Flow], hardware: Hardware) -> tuple[float, tuple[float, float]]:
        schedule = Schedule(flows, hardware)
        lengths = {name: table.length for name, table in schedule.timetables.items()}
        cycles = lengths.pop(PREPARE, 0) * self.calls * EARLY_CYCLE + sum(lengths.values())
        cost = (max(schedule.multipliers - self.budget, 0), cycles * (self.free_luts + _luts(schedule)))
        if cost < self.cost:
            self.best, self.cost = schedule, cost
        return cycles, cost


def _luts(schedule: Schedule) -> float:
    """Roughly, and only what differs between the schedules of one program."""
    tables, rows = schedule.timetables, len(schedule.rows)
    units = sum(DSP_LUTS * unit.kind.multiplies + (TABLE_LUTS if unit.kind.table else 20) for unit in schedule.units)
    carried = sum(word.bits for word in tables[PREPARE].writes) if PREPARE in tables else 0
    parks = any(cycles[-1] - cycles[0] >= len(cycles) for table in tables.values() for cycles, _ in table.passes)
    return array_luts(schedule.array._replace(rows=rows)) + PARKING_LUTS * parks * rows + units + carried


def _require_within_limits(program: Program) -> None:
    stages = [stage for function in program.functions.values() for stage in function]
    products = sum(stage.weights.size * stage.positions for stage in stages if isinstance(stage, Dot))
    for count, most, what in (
        (sum(map(_operations, stages)), MOST_OPERATIONS, "operations"),
        (products, MOST_PRODUCTS, "multiply-adds"),
    ):
        if count > most:
            raise FixwingError(
                f"The verilog target schedules at most {most:,} {what}, and this model has {count:,}. "
                "Use the hls target, or a model that takes one time step a call."
            )


def _operations(stage: Stage) -> int:
    if isinstance(stage, Map):
        return stage.length * (sum(bool(expr.operands) for expr in stage.exprs) + len(stage.stores))
    if isinstance(stage, Walk):
        return int(stage.trees.depths.sum()) * stage.x.index.size // 4 + len(stage.trees.roots) * stage.out.size
    return stage.out.size if isinstance(stage, Dot) else stage.x.index.size
