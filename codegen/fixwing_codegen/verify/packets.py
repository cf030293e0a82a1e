"""Runs episodes through a target's AXI ports, with bad packets between the calls, and checks every reply."""

from collections.abc import Callable
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np

from fixwing_codegen.arrays import Ints
from fixwing_codegen.backends.fpga.packets import STATUS_SHIFT
from fixwing_codegen.backends.fpga.protocol import Beat, codes_of, reply_header, word_beats
from fixwing_codegen.backends.fpga.script import Action, Exchange, Script, read_packet
from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.verify.compare import Difference


class PacketPort:
    """``simulate`` plays vectors.txt in ``work``, and writes a line of results.txt for each of its lines.

    That holds the state before the action, the reply, and last any figures of the simulator's own.
    """

    def __init__(self, script: Script, work: Path, simulate: Callable[[Episode], object]) -> None:
        self.script, self.program, self.work, self.simulate = script, script.program, work, simulate
        self.figures: dict[str, list[list[int]]] = {}  # of each call, by entry point

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        exchanges, calls = self._play(episode), self.script.packets.calls
        commands = [next(command for command in calls if command.name == name) for name in episode.calls]
        written = [array.argument for command in commands for array in command.reply.arrays]
        outputs = {argument.name: np.zeros((*episode.shape, argument.size), np.int64) for argument in written}
        status: Ints = np.zeros((*episode.shape, len(commands)), np.int64)
        left: Ints = np.zeros((*episode.shape, len(self.program.initial_state)), np.int64)
        for exchange, following in pairwise(exchanges):
            if exchange.place is None:
                self._check(exchange, np.asarray(following.state))
                continue
            run, tick, turn = exchange.place
            command, codes = commands[turn], codes_of(exchange.reply)
            status[exchange.place] = flags = exchange.reply[0].data >> STATUS_SHIFT
            left[run, tick] = np.asarray(following.state)
            body = np.resize(codes[1:], command.reply.words - 1).tolist()  # the comparison of traces judges these
            _require_reply(exchange, [reply_header(command.number, status=flags), *word_beats(body)])
            for array in command.reply.arrays:
                outputs[array.argument.name][run, tick] = codes[array.first : array.stop]
        return Trace(outputs, status, left if states else None)

    def _play(self, episode: Episode) -> list[Exchange]:
        """The script, with the states and replies that were seen."""
        script, size = self.script.exchanges(episode), len(self.program.initial_state)
        (self.work / "vectors.txt").write_text(self.script.as_text(script), encoding="utf-8")
        self.simulate(episode)
        for exchange, line in zip(
            script, (self.work / "results.txt").read_text(encoding="utf-8").splitlines(), strict=True
        ):
            numbers = list(map(int, line.split()))
            end = size + 1 + 2 * numbers[size]
            exchange.state, exchange.reply = np.array(numbers[:size], np.int64), read_packet(numbers[size:end])
            if exchange.action == Action.SEND and not exchange.reply:
                raise Difference(f"there is not just one whole reply to {exchange.title}")
            if exchange.place:
                self.figures.setdefault(exchange.title, []).append(numbers[end:])
        return script

    def _check(self, exchange: Exchange, left: Ints) -> None:
        if exchange.action == Action.SET_STATE:
            return
        state = self.program.initial_state
        if exchange.action == Action.SEND:
            reply, state = self.script.protocol.answer(exchange.request, np.asarray(exchange.state))
            _require_reply(exchange, reply)
        for name, span in self.program.state_spans.items():
            for element, (got, wanted) in enumerate(zip(left[span].tolist(), state[span].tolist(), strict=True)):
                if got != wanted:
                    raise Difference(f"state {name}[{element}] is {got} and should be {wanted}, after {exchange.title}")


def _require_reply(exchange: Exchange, expected: list[Beat]) -> None:
    for at, (got, wanted) in enumerate(zip_longest(exchange.reply, expected)):
        if got != wanted:
            raise Difference(
                f"word {at} of the reply to {exchange.title} is {_shown(got)} and should be {_shown(wanted)}"
            )


def _shown(beat: Beat | None) -> str:
    return f"0x{beat.data:08X} with TKEEP {beat.keep:04b}" if beat else "absent"
