"""Settles the formats of a program's inputs and state. An output's format comes from the code that computes it."""

from dataclasses import replace

import numpy as np

from fixwing_codegen.graph.graph import Graph
from fixwing_codegen.graph.interface import Argument, Format, State
from fixwing_codegen.ir.program import Port, Program
from fixwing_codegen.quantize.arithmetic import WIDE
from fixwing_codegen.quantize.averages import averaged_inputs
from fixwing_codegen.quantize.calibrate import Calibration
from fixwing_codegen.quantize.forests import FEATURE_BITS, compared_elements
from fixwing_codegen.quantize.ports import Encoding, binary_encoding, input_encoding, make_port
from fixwing_codegen.quantize.precision import Precision

_WIDE_PORT_BITS = 24
_WIDE_STATE_BITS = 30  # it takes 32 anyway, and a slow state stalls wherever its step is under half a code


class PortFormats:
    def __init__(self, program: Program, graph: Graph, calibration: Calibration, precision: Precision) -> None:
        self.program, self.graph, self.calibration, self.precision = program, graph, calibration, precision
        self.encodings: dict[str, list[Encoding]] = {}
        copied: dict[int, tuple[float, float, int]] = {}
        for argument in graph.interface.inputs:
            if argument.like is None:
                port, own = self.argument(argument.name), calibration.channel[graph.inputs[argument.name].ids]
                copied |= dict(zip(own.tolist(), zip(port.scale, port.offset, port.hi, strict=True), strict=True))
        averaged = averaged_inputs(graph)
        for name, state in graph.interface.states.items():
            ids = graph.states[name].ids.ravel()
            low, high = calibration.low[ids], calibration.high[ids]
            channels = calibration.channel[ids].tolist() if state.format == Format(state.format.bits) else []
            is_delay_line = bool(channels) and copied.keys() >= set(channels)
            bits = state.format.bits if is_delay_line else self._state_bits(state)
            encoding = binary_encoding(state.format, bits, low, high, precision.headroom, centred=True)
            # A delay line keeps its input's codes as they are.
            for place, channel in enumerate(channels):
                if channel in copied:
                    encoding.scale[place], encoding.offset[place], most = copied[channel]
                    encoding = replace(encoding, bits=max(encoding.bits, int(most).bit_length() + 1))
            # An average keeps them too, with more bits below, unless it overshoots its input.
            for place, element in averaged.get(name, {}).items():
                scale, offset, most = copied[int(calibration.channel[element])]
                if precision.headroom * max(offset - low[place], high[place] - offset) <= scale * (most + 1):
                    encoding.scale[place], encoding.offset[place] = scale * (most + 1) / 2 ** (bits - 1), offset
            program.states[name] = make_port(name, "state", [encoding])
            program.initial[name] = program.states[name].encode(np.array(state.initial))

    def bits(self, format: Format, stage: str) -> int:
        is_widened = self.precision.levels.get(stage) == WIDE and not format.grid
        return max(format.bits, _WIDE_PORT_BITS) if is_widened else format.bits

    def _state_bits(self, state: State) -> int:
        bits = self.bits(state.format, "state")
        is_calibrated = state.format == Format(state.format.bits) and not state.learned
        return max(bits, _WIDE_STATE_BITS) if is_calibrated and bits > state.format.bits else bits

    def argument(self, name: str) -> Port:
        if name not in self.program.arguments:
            interface = self.program.interface
            argument = interface.arguments[name]
            parts = self.encodings[argument.like] if argument.like else self._input_encodings(argument)
            pairs = zip(parts, argument.signals, strict=True)
            self.define(argument, [replace(part, optional=interface.may_be_missing(s)) for part, s in pairs])
        return self.program.arguments[name]

    def define(self, argument: Argument, parts: list[Encoding]) -> Port:
        self.encodings[argument.name] = parts
        port = make_port(argument.name, "output" if argument.is_output else "input", parts)
        self.program.arguments[argument.name] = port
        return port

    def _input_encodings(self, argument: Argument) -> list[Encoding]:
        ids = self.graph.inputs[argument.name].ids
        low, high, headroom = self.calibration.low[ids], self.calibration.high[ids], self.precision.headroom
        # Trees compare to the last bit. A fine binary step holds all but the smallest float32 values exactly.
        is_compared = compared_elements(self.graph)[ids]
        return [
            binary_encoding(s.format, FEATURE_BITS, low[span], high[span], headroom, centred=False)
            if s.format.step is None and is_compared[span].any()
            else input_encoding(s.format, self.bits(s.format, "inputs"), low[span], high[span], headroom, s.full_scale)
            for s, span in argument.spans()
        ]
