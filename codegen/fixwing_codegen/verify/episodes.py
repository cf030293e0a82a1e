"""The inputs that targets are checked on: real, random and full-scale."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fixwing_codegen.arrays import Ints
from fixwing_codegen.graph.evaluate import Run, batches, run_length
from fixwing_codegen.ir.interval import Interval
from fixwing_codegen.ir.program import Port, Program
from fixwing_codegen.ir.reference import Episode
from fixwing_codegen.ir.stages import Dot, stage_work

_RUNS, _TICKS, _REAL_TICKS = 8, 32, 512
_MOST_WORK, _FEWEST_TICKS = 100_000_000, 8  # of one episode: emulating a large network is slow, so it gets fewer steps
_LONG_WARM_UP = 128
_SOME_TICKS = 0b1001_1101


def standard_episodes(program: Program, real: Sequence[Run] = (), seed: int = 0) -> list[Episode]:
    """Between them they call every entry point. Only the last starts from anything but init."""
    rng, interface = np.random.default_rng(seed), program.interface
    ports = {argument.name: program.arguments[argument.name] for argument in interface.inputs}
    work = sum(stage_work(stage) for entry in interface.routine for stage in program.functions[entry])
    affordable = max(_MOST_WORK // max(work, 1), _RUNS * _FEWEST_TICKS)
    # Each tick records the whole state, so the cost of a long window goes with its square.
    runs = _RUNS if interface.warm_up <= _LONG_WARM_UP else _RUNS // 2
    shape = (runs, max(min(_TICKS, affordable // _RUNS), interface.warm_up + min(interface.warm_up, _LONG_WARM_UP)))
    routine, everything = interface.routine, tuple(interface.entries)
    whole_type = {name: _any_codes(rng, port, shape) for name, port in ports.items()}
    in_range = {
        name: rng.integers(p.valid_lo, p.valid_hi, (*shape, p.buffer.size), endpoint=True) for name, p in ports.items()
    }
    episodes = [
        *_real_episodes(program, real, max(min(_REAL_TICKS, affordable), shape[1])),
        Episode(routine, in_range, title="random inputs"),
        Episode(routine, whole_type, title="random codes of the whole type"),
        Episode(
            routine,
            {name: _full_scale(rng, program, port, shape) for name, port in ports.items()},
            title="full-scale inputs",
        ),
    ]
    if program.states:
        stuck = {name: _sticking(rng, codes[:2, :_TICKS]) for name, codes in in_range.items()}
        for calls in dict.fromkeys([routine, routine[::-1]]):
            episodes.append(Episode(calls, stuck, title="inputs that stick" + ", out of turn" * (calls != routine)))
    for extra in everything:
        if extra not in routine:
            few = {name: codes[:2, :8] for name, codes in in_range.items()}
            episodes.append(Episode((*routine, extra), few, title=f"random inputs with {extra}"))
    if program.states:
        state = np.hstack([_any_codes(rng, port, (4 * runs,)) for port in program.states.values()])
        inputs = {
            name: np.concatenate([in_range[name], whole_type[name]])[:, :8].reshape(4 * runs, 4, -1) for name in ports
        }
        episodes.append(Episode(routine, inputs, state, "arbitrary state"))
    return [replace(episode, prepared=_SOME_TICKS) for episode in episodes]


def _real_episodes(program: Program, real: Sequence[Run], most: int) -> list[Episode]:
    kept, ticks = [], 0
    for run in real:
        if ticks < most:
            kept.append({name: values[:most] for name, values in run.items()})
            ticks += run_length(kept[-1])
    return [
        Episode(
            program.interface.routine,
            {n: program.arguments[n].encode(v) for n, v in inputs.items()},
            title="real inputs",
        )
        for _, inputs in batches(kept, most)
    ]


def _sticking(rng: np.random.Generator, codes: Ints) -> Ints:
    """Each element mostly keeps its last value."""
    ticks = np.arange(codes.shape[1])[:, None] * (rng.random(codes.shape) < 0.3)
    return np.take_along_axis(codes, np.maximum.accumulate(ticks, axis=1), axis=1)


def _any_codes(rng: np.random.Generator, port: Port, shape: tuple[int, ...]) -> Ints:
    """Of every size, from a few codes to the ends of the type."""
    lo, hi = Interval.signed(port.buffer.bits)
    size = (*shape, port.buffer.size)
    codes = rng.integers(lo, hi, size, endpoint=True) >> (
        rng.integers(0, port.buffer.bits, size) * (rng.random(size) < 0.3)
    )
    return np.where(rng.random(size) < 0.1, rng.choice([lo, hi], size), codes)


def _full_scale(rng: np.random.Generator, program: Program, port: Port, shape: tuple[int, int]) -> Ints:
    """Both ends of the type: held, at random, and matched to the signs of a layer's weights, the worst case."""
    high = rng.random((*shape, port.buffer.size)) < 0.5
    high[0], high[1] = True, False
    for dot in (stage for stages in program.functions.values() for stage in stages if isinstance(stage, Dot)):
        column = 0
        for view in dot.x:
            width = view.index.shape[1]
            if view.buffer is port.buffer and dot.groups == 1:
                rows = np.argsort(-np.abs(dot.weights).sum(axis=1), kind="stable")[np.arange(shape[1]) % len(dot.bias)]
                positive = dot.weights[rows, column : column + width] > 0
                high[2][:, view.index[0]], high[3][:, view.index[0]] = positive, ~positive
            column += width
    lo, hi = Interval.signed(port.buffer.bits)
    return np.where(high, hi, lo)
