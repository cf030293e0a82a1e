"""How far the inputs are from those of the training data: each alone, and one of them against the others."""

from dataclasses import dataclass

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_trainer.engine.formats import POSITION, WHOLE, Updates, held
from fixwing_trainer.engine.terms import Terms
from fixwing_trainer.regression import ridge, with_ones

EDGE = 1.08  # the novelty up to which no input is ever OUT_OF_RANGE
STRANGE = 1.5  # the novelty at which inputs that disagree are flagged
_MARGIN = 3.0  # times the worst disagreement in training
_LEAST_DISAGREEMENT = 0.25  # in positions, so an eighth of the range
_LASTING = 8  # samples of strange inputs, after which the filters hold too much of them to go on
_SUDDEN = 0.25  # a fall of the novelty in one sample


@dataclass(frozen=True)
class Relation:
    """A sum that is near 0 for healthy inputs, as a fan turns at the speed that its core gives it."""

    weights: Floats  # of the positions, the monomials and the changes
    bias: float


def find_relation(terms: Terms, runs: list[Floats]) -> Relation | None:
    """For the curved input that the others explain best, if they say more of it than its range does."""
    positions = [terms.positions(inputs) for inputs in runs]
    curves = list(map(terms.curve, positions))
    changes = list(map(terms.changes, positions, curves))
    rows = with_ones(np.hstack([np.vstack(part) for part in (positions, curves, changes)]))
    inputs, monomials = len(terms.gain), len(terms.monomials)
    found = []
    for number, place in enumerate(terms.curved):
        others = [other for other in range(inputs) if other != place]
        others += [inputs + column for column, factors in enumerate(terms.monomials) if number not in factors]
        others += [inputs + monomials + column for column in terms.rectified] + [-1]
        weights = np.zeros(rows.shape[1])
        weights[others], weights[place] = -ridge(rows[:, others], rows[:, place], 1e-6), 1.0
        found.append((max(_MARGIN * np.abs(rows @ weights).max(), _LEAST_DISAGREEMENT), weights))
    limit, weights = min(found, key=lambda pair: pair[0])
    weights = weights * STRANGE / limit
    return Relation(weights[:-1], float(weights[-1])) if limit < 1 else None


@dataclass
class Novelty:
    size: Tensor  # 1 at the edge of the training data
    is_unfamiliar: Tensor
    has_returned: Tensor  # after a lasting stretch of strange inputs
    has_jumped_back: Tensor  # as a mended input does, and no engine


class Envelope:
    """The part of the graph that watches the inputs."""

    def __init__(self, graph: Graph, relation: Relation | None) -> None:
        self.graph = graph
        self.relation = relation
        self.novelty = graph.state("novelty", 0.0, POSITION, doc="Of the latest inputs: 1 at the training data's edge")
        self.unfamiliar = graph.state("unfamiliar", 0.0, WHOLE, doc="Whether they disagreed with each other")
        self.strange = graph.state("strange", 0.0, WHOLE, doc="Samples in a row far from the training data")

    def advance(self, positions: Tensor, curve: Tensor, changes: Tensor) -> tuple[Novelty, Updates]:
        with self.graph.stage("envelope"):
            size, is_unfamiliar = ops.reduce("max", abs(positions)).reshape(1), self.graph.constant([0.0])
            if self.relation:
                terms = ops.concatenate([positions, curve, changes])
                read = np.flatnonzero(self.relation.weights)
                disagreement = ops.linear(terms[read], self.relation.weights[None, read], self.relation.bias)
                disagreement = abs(held(disagreement, POSITION)).named("disagreement")
                size, is_unfamiliar = ops.maximum(size, disagreement), disagreement > STRANGE
            size = held(size, POSITION).named("novelty")
            is_strange = (size > STRANGE).named("is_strange")
            has_returned = (~is_strange & (self.strange > _LASTING - 0.5)).named("has_returned")
            is_sudden = (self.novelty - size > _SUDDEN).named("is_sudden")
            has_jumped_back = (has_returned & is_sudden).named("has_jumped_back")
            strange = ops.clip(ops.select(is_strange, self.strange + 1.0, 0.0), 0, _LASTING)
            updates: Updates = {"novelty": size, "unfamiliar": is_unfamiliar, "strange": strange}
            return Novelty(size, is_unfamiliar, has_returned, has_jumped_back), updates
