"""FTRL-Proximal as a graph.

It keeps the weights themselves, not z. With ``rate = alpha / (beta + sqrt(n) + alpha * l2)``, the published update is
exactly ``w = shrink(w + rate * (slack - g), rate * l1)``, where ``slack`` is the part of z that L1 holds back. That
needs no sigma, whose difference of two roots 16 bits cannot hold, and without L1 it needs no slack either.
"""

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph import ops
from fixwing_codegen.graph.graph import Graph, Tensor
from fixwing_codegen.graph.interface import Format
from fixwing_trainer.engine.basis import INPUT_LIMIT
from fixwing_trainer.engine.formats import ERROR, FINE_OUTPUT, FRACTION, OUTPUT, PARTIAL, WEIGHT, Updates, held
from fixwing_trainer.engine.rule import ERROR_LIMIT, LearningRule

_BOUNDS = {"gaussian": 1.0, "linear": INPUT_LIMIT, "bias": 1.0}  # of each group's features
_GROWTH = Format(29, 0.0, 1.0)


class Learner:
    """The learned correction to the factory weights. Every tensor's first axis is the output."""

    def __init__(self, graph: Graph, groups: dict[str, int], rule: LearningRule) -> None:
        self.graph = graph
        self.rule = rule
        self.groups = [
            _Group(graph, name, size, rule.alpha[:, [place]], rule) for place, (name, size) in enumerate(groups.items())
        ]

    def terms(self, features: dict[str, Tensor]) -> list[Tensor]:
        """What each group adds to the outputs."""
        with self.graph.stage("learned weights"):
            return [held(group.output(features), PARTIAL) for group in self.groups]

    def learn(self, features: dict[str, Tensor], residual: Tensor, allowed: Tensor) -> tuple[Updates, Tensor]:
        """The new state, and by how much it changes the outputs for these features."""
        unit = self.rule.unit
        updates = Updates()
        with self.graph.stage("learning rates"):
            error = held(ops.select(allowed, residual, 0.0) / unit, ERROR).named("learning_error")
            plans = [group.plan(features, error[:, None], updates) for group in self.groups]
        with self.graph.stage("step size"):
            # A step is scaled down to one that just removes the residual, so that no setting can overshoot and diverge.
            farthest = float(np.sum([group.first_rate * group.most for group in self.groups], axis=0).max())
            most = max(farthest, 2.0)
            first, *others = (ops.quantize(reach, 0.0, most, bits=26) for _, _, reach in plans)
            reach = sum(others, first).named("reach")
            move = error
            if farthest > 1:
                scale = held(ops.power(ops.quantize(reach, 1.0, most, bits=26), -1.0), FRACTION).named("step_share")
                move = held(error * scale, ERROR).named("move")
            change = error * held(reach, FRACTION) * unit
        with self.graph.stage("weights"):
            for group, (rate, gain, _) in zip(self.groups, plans, strict=True):
                group.update(rate, gain, move[:, None], allowed[:, None], updates)
            return updates, held(change, FINE_OUTPUT)


class _Group:
    """One kind of feature. Here n counts from 0, its start, to 1, its cap, and a rate is a share of the first one."""

    def __init__(self, graph: Graph, name: str, size: int, alpha: Floats, rule: LearningRule) -> None:
        self.name = name
        self.bound = _BOUNDS[name]
        self.most = size * _BOUNDS[name] ** 2
        self.unit = rule.unit[:, None]
        self.l1 = rule.l1[:, None]
        self.root = np.sqrt(rule.n_cap - rule.n_start)[:, None]
        self.start = float((rule.n_start / (rule.n_cap - rule.n_start)).min())  # the same for every output
        self.floor = (rule.beta[:, None] + alpha * rule.l2[:, None]) / self.root
        self.least = self.floor + np.sqrt(self.start)
        self.first_rate = alpha / self.root / self.least
        zeros = np.zeros((len(alpha), size))
        self.weights = graph.state(f"{name}_weights", zeros, WEIGHT, learned=True, doc="Added to the factory's")
        self.n = graph.state(f"{name}_n", zeros, _GROWTH, learned=True, doc="Summed squared gradients, over their cap")
        if self.l1.any():
            share = Format(16, -2.0, 2.0)
            self.slack = graph.state(f"{name}_slack", zeros, share, learned=True, doc="What L1 holds back, over l1")

    def output(self, features: dict[str, Tensor]) -> Tensor:
        if self.name == "bias":
            return self.weights[:, 0]
        return ops.reduce("sum", held(self.weights, OUTPUT) * features[self.name])

    def plan(self, features: dict[str, Tensor], error: Tensor, updates: Updates) -> tuple[Tensor, Tensor, Tensor]:
        """The rates, the rates times the features, and the share of a residual that a full step would remove."""
        phi = features.get(self.name, 1.0)
        most = ERROR_LIMIT / self.root
        largest = np.minimum(most * self.bound, 1.0)
        gradient = ops.quantize(ops.quantize(error / self.root, -most, most) * phi, -largest, largest).named("gradient")
        updates[f"{self.name}_n"] = n = held(self.n + gradient * gradient, _GROWTH)
        n = ops.quantize(n + self.start, self.start, self.start + 1.0, bits=30)
        if self.floor.any():
            slowing = ops.quantize(ops.sqrt(n) / self.least + self.floor / self.least, 1.0, 1 + 1 / self.least, bits=24)
            rate = held(ops.power(slowing, -1.0), FRACTION)
        else:
            rate = ops.power(n, -0.5) * np.sqrt(self.start)
        gain = rate.named(f"{self.name}_rate") * phi
        gain = ops.quantize(gain, -self.bound, self.bound).named(f"{self.name}_gain")
        reach = ops.quantize(ops.reduce("sum", gain * phi), 0.0, self.most) * self.first_rate[:, 0]
        return rate, gain, reach

    def update(self, rate: Tensor, gain: Tensor, move: Tensor, allowed: Tensor, updates: Updates) -> None:
        size = self.unit * self.first_rate
        weights = self.weights + ops.quantize(move * size, -ERROR_LIMIT * size, ERROR_LIMIT * size) * gain
        if self.l1.any():
            widest = self.l1 * size
            threshold = ops.quantize(rate * widest, -widest, widest)
            free = held(weights + self.slack * threshold, WEIGHT)
            kept = ops.maximum(ops.minimum(free, threshold), -threshold)
            slack = ops.clip(ops.quantize(kept, -widest, widest) / ops.maximum(threshold, widest / 4096), -1.0, 1.0)
            weights = ops.select(allowed, free - kept, self.weights)
            updates[f"{self.name}_slack"] = ops.select(allowed, slack, self.slack)
        updates[f"{self.name}_weights"] = held(weights, WEIGHT)
