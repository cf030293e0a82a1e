"""What the compiler adds to a model so that status 0 can be trusted: stand-ins for missing inputs, and holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fixwing_codegen.arrays import Floats
from fixwing_codegen.graph.interface import COASTING, INPUT_LOST, OUT_OF_RANGE, SATURATED, Format, Interface, State
from fixwing_codegen.ir.buffer import Buffer
from fixwing_codegen.ir.holds import Fading, Hold
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.stages import Map, Stage
from fixwing_codegen.quantize.ports import Encoding, make_port


@dataclass(frozen=True)
class Cause:
    name: str
    flags: tuple[str, ...]
    subject: str

    @property
    def state(self) -> str:
        return f"doubt_{self.name}"


# Given the states that a clamp can reach, says how long each cause matters.
Fadings = Callable[[frozenset[str]], Mapping[Cause, Fading]]

# With OUT_OF_RANGE beside it, a caller that tests only the three flags that every model has is still safe.
LOST = Cause("lost_input", (INPUT_LOST, OUT_OF_RANGE), "a missing input")
CLAMPED = Cause("clamped_input", (SATURATED,), "a clamped input")
OVERFLOWED = Cause("clamped_state", (SATURATED,), "a clamp in the state")
UNCORRECTED = Cause("no_measurement", (COASTING,), "a missing or refused reading")

_FLAGS = {
    INPUT_LOST: "An input was missing, and its last value, which stood in, still moves the output.",
    COASTING: "A measurement was missing or refused, and the model has not yet caught up.",
}


def measured_arguments(interface: Interface) -> list[str]:
    """Those with a measurement that corrects the state."""
    names = dict.fromkeys(name for entry in interface.per_sample for name in interface.entries[entry].inputs)
    return [name for name in names if any(signal.optional for signal in interface.arguments[name].signals)]


def possible_causes(interface: Interface) -> list[Cause]:
    is_trained, remembers = interface.family is not None, bool(interface.states)
    possible = {
        LOST: is_trained,
        CLAMPED: remembers,
        OVERFLOWED: remembers,
        UNCORRECTED: is_trained and bool(measured_arguments(interface)),
    }
    return [cause for cause, applies in possible.items() if applies]


def guarded(interface: Interface) -> Interface:
    """The interface as the program has it, before the guards add their state."""
    added = {flag: _FLAGS[flag] for cause in possible_causes(interface) for flag in cause.flags if flag in _FLAGS}
    return replace(
        interface,
        states=dict(interface.states),
        flags=interface.flags | added,
        stands_in=interface.family is not None,
    )


class Guards:
    """The causes of one program, and the states that they need. A cause that no check raises gets no hold."""

    def __init__(self, program: Program, causes: list[Cause], fadings: Fadings) -> None:
        self.program, self.fadings, first = program, fadings, len(program.interface.flags)
        self.masks = {cause: 1 << (first + number) for number, cause in enumerate(causes)}
        self.clampable: set[str] = set()  # the states that a clamped value can reach
        self._counts: dict[Cause, Buffer] = {}

    def add_state(self, name: str, encodings: list[Encoding], initial: Floats, doc: str) -> Buffer:
        name = next(free for free in (name + "_" * count for count in range(99)) if free not in self.program.states)
        port = self.program.states[name] = make_port(name, "state", encodings)
        self.program.initial[name] = port.encode(initial)
        self.program.interface.states[name] = State(name, tuple(initial.tolist()), initial.shape, "", Format(), doc=doc)
        return port.buffer

    def add_counter(self, name: str, size: int, bits: int, doc: str) -> Buffer:
        zeros = np.zeros(size)
        return self.add_state(name, [Encoding(bits, zeros + 1, zeros, zeros, zeros + 1)], zeros, doc)

    def count(self, cause: Cause) -> Buffer:
        """Where a cause's doubt is kept."""
        if cause not in self._counts:
            self._counts[cause] = self.add_counter(cause.state, 1, 32, "")
        return self._counts[cause]

    def hold_lasting_clamps(self, stages: list[Stage]) -> None:
        """A clamp whose result reaches the state raises a cause, not just the flag. The stages are not yet fused.

        Beside an adaptive state every clamp does, so that the status alone says when that state stands still.
        """
        interface = self.program.interface
        saturated, feeds = interface.mask(SATURATED), dict[Buffer, set[str]]()
        stored = {write.buffer.name for stage in stages for write in stage.writes if write.buffer.kind == "state"}
        adapts = any(interface.states[name].adaptive for name in stored)
        for stage in reversed(stages):
            written = [write.buffer for write in stage.writes]
            reached = {name for b in written for name in ({b.name} if b.kind == "state" else feeds.get(b, ()))}
            for read in stage.reads:
                feeds.setdefault(read.buffer, set()).update(reached)
            lasts = (reached or adapts) and OVERFLOWED in self.masks
            for check in stage.checks if isinstance(stage, Map) and lasts else ():
                if check.mask == saturated:
                    check.mask = self.masks[OVERFLOWED]
                    self.clampable |= reached

    def holds(self) -> tuple[Hold, ...]:
        program, fadings = self.program, self.fadings(frozenset(self.clampable))
        stages = (stage for stages in program.functions.values() for stage in stages if isinstance(stage, Map))
        checks, holds = [check for stage in stages for check in stage.checks], []
        for cause, mask in self.masks.items():
            fading, own = fadings.get(cause, Fading()), [check for check in checks if check.mask == mask]
            if fading == Fading() and len(cause.flags) == 1 and cause not in self._counts:
                for check in own:  # it does not outlast its step, so the flag alone will do
                    check.mask = program.interface.mask(cause.flags[0])
            elif own or cause in self._counts:
                name, states = self.count(cause).name, program.interface.states
                flags = " and ".join(flag.upper() for flag in cause.flags)
                states[name] = replace(states[name], doc=f"After {cause.subject}, holds {flags} {fading.describe()}")
                holds.append(Hold(name, mask, sum(map(program.interface.mask, cause.flags)), fading))
        return tuple(holds)
