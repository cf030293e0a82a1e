"""The first verdict: whether a target gives the reference's bits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from fixwing_codegen.errors import FixwingError
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Machine, Reference, Trace


class Difference(FixwingError):
    """What a machine saw go wrong, where a trace has no place for it."""


@dataclass
class BitVerdict:
    steps: int
    difference: str | None = None  # the first one, in words
    where: str = ""  # the board or the compiler, if the user chose one
    cycles: dict[str, int] = field(default_factory=dict)  # by entry point: the most that a board counted

    @property
    def passed(self) -> bool:
        return self.difference is None


class Comparison:
    """Runs the reference once, for any number of targets."""

    def __init__(self, program: Program, episodes: list[Episode]) -> None:
        self.program, self.episodes = program, episodes
        reference = Reference(program)
        self.expected = [reference.run(episode, states=True) for episode in episodes]

    def check(self, machine: Machine, progress: Callable[[float], None] = lambda _: None) -> BitVerdict:
        """A machine whose state cannot be set from outside says so with ``starts_only_from_init``.

        One that shows less than a whole trace has a ``check`` of its own.
        """
        if own_check := getattr(machine, "check", None):
            return cast(BitVerdict, own_check(self.episodes))
        steps = 0
        for done, (episode, expected) in enumerate(zip(self.episodes, self.expected, strict=True)):
            progress(done / len(self.episodes))
            if episode.state is not None and getattr(machine, "starts_only_from_init", False):
                continue
            steps += int(np.prod(episode.shape))
            try:
                difference = self._first_difference(episode, expected, machine.run(episode, states=True))
            except Difference as seen:
                difference = f"{seen}, among the {episode.title or 'inputs'}"
            if difference:
                return BitVerdict(steps, difference)
        return BitVerdict(steps)

    def _first_difference(self, episode: Episode, expected: Trace, actual: Trace) -> str | None:
        program = self.program
        parts = [
            [*(trace.outputs[name] for name in expected.outputs), np.asarray(trace.states), trace.status]
            for trace in (expected, actual)
        ]
        if all(map(np.array_equal, *parts)):
            return None
        names = [
            f"output {n!r}" for name in expected.outputs for n in program.interface.arguments[name].element_names()
        ]
        names += [f"state {name}[{i}]" for name, port in program.states.items() for i in range(port.buffer.size)]
        names += [f"the status of {call}" for call in episode.calls]
        want, got = (np.concatenate(own, axis=-1) for own in parts)
        run, tick, column = at = tuple(np.argwhere(want != got)[0])
        step = run * episode.shape[1] + tick
        return (
            f"{names[column]} is {got[at]} and should be {want[at]}, at step {step} of the {episode.title or 'inputs'}"
        )
