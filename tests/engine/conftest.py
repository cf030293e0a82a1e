from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from examples.simulate_engine import COLUMNS, simulate
from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Signal
from fixwing_codegen.ir.reference import Episode
from fixwing_codegen.quantize.calibrate import calibrate
from fixwing_codegen.quantize.lower import lower
from fixwing_codegen.verify.c import run_on_host
from fixwing_codegen.verify.runner import Runner
from fixwing_trainer import engine
from fixwing_trainer.data import Dataset, Recording
from fixwing_trainer.engine.entries import EngineDesign, build_graph

# Options, and how many of the simulation's columns are inputs. The rest are outputs.
VARIANTS = {
    "default": ({}, 5),
    "paper": ({"method": "paper", "centres": 12, "width": 3.0, "centre_rate": 0.01}, 5),
    "two outputs": ({"centres": 8, "l1": 0.05, "l2": 0.1, "centre_rate": 0.002}, 4),
}
LAPSES = {"lapsing": ({"lapse": 1.0}, 5), "keeping": ({"lapse": 0.0}, 5)}


def dataset_of(runs, inputs=5):
    recordings = [Recording(str(k), r[:, :inputs], r[:, inputs:], np.arange(len(r))) for k, r in enumerate(runs)]
    return Dataset(recordings, tuple(map(Signal, COLUMNS[:inputs])), tuple(map(Signal, COLUMNS[inputs:])))


@dataclass
class Played:
    out: np.ndarray
    status: np.ndarray  # of all calls together
    states: np.ndarray
    half_width: np.ndarray | None
    factory: np.ndarray | None


@dataclass
class Learner:
    design: EngineDesign
    graph: Graph
    runner: Runner

    def samples(self, rows):
        count = len(self.design.inputs)
        return {"in": rows[:, :count], "measured": rows[:, count:]}

    def play(self, rows, calls=("step", "learn"), after=None):
        """The integer code over simulated rows, from init or from where an earlier play ended."""
        ports = self.runner.program.arguments
        codes = {name: ports[name].encode(values)[None] for name, values in self.samples(rows).items()}
        queries = [
            name for name in ("interval", "factory") if "step" in calls and name in self.runner.interface.entries
        ]
        trace = self.runner.machine.run(Episode((*calls, *queries), codes, after and after.states[-1:]), states=True)
        given = {name: ports[name].decode(values[0]).squeeze() for name, values in trace.outputs.items()}
        status = np.bitwise_or.reduce(trace.status[0], axis=1)
        return Played(given.get("out"), status, trace.states[0], given.get("half_width"), given.get("estimate"))

    def raised(self, played, flag):
        return played.status & self.runner.interface.mask(flag) > 0

    def learned(self, played):
        """[ticks, codes] of all that a power cycle keeps."""
        spans = self.runner.program.state_spans
        return np.hstack([played.states[:, spans[n]] for n, s in self.runner.interface.states.items() if s.learned])


@pytest.fixture(scope="session")
def dataset():
    return dataset_of


@pytest.fixture(scope="session")
def learners():
    """Each variant is trained and compiled once. Calibration sees only a few quiet rows, on purpose."""
    with ExitStack() as stack:

        @cache
        def learner(variant):
            options, inputs = (VARIANTS | LAPSES)[variant]
            runs = [simulate(seed, 500, wear=10) for seed in range(6)]
            design = engine.design(dataset_of(runs, inputs), engine.Options(**options))
            graph = build_graph(design)
            extremes = np.vstack([np.vstack(runs).min(axis=0), np.vstack(runs).max(axis=0)])
            excerpts = [runs[0][:8], extremes[:1], extremes[1:]]
            calibration = calibrate(graph, [{"in": r[:, :inputs], "measured": r[:, inputs:]} for r in excerpts])
            program = lower(graph, calibration, "engine")
            return Learner(design, graph, Runner(program, stack.enter_context(run_on_host(program))))

        yield learner


@pytest.fixture
def learner(learners):
    return learners("default")


@pytest.fixture(params=VARIANTS)
def any_learner(learners, request):
    return learners(request.param)
