"""Runs the HLS source as Vitis's C simulation does: compiled against AMD's own headers."""

import importlib.util
from itertools import accumulate
from pathlib import Path
from typing import Any

from fixwing_codegen.backends.fpga.packets import Packets
from fixwing_codegen.backends.fpga.protocol import Protocol
from fixwing_codegen.backends.fpga.script import Action, Script
from fixwing_codegen.backends.hls.storage import HlsArray
from fixwing_codegen.backends.symbols import Symbols, named_api
from fixwing_codegen.backends.templates import write_template
from fixwing_codegen.errors import FixwingError, install_hint
from fixwing_codegen.ir.program import Program
from fixwing_codegen.ir.reference import Episode, Machine
from fixwing_codegen.verify.c import ChildMachine
from fixwing_codegen.verify.flat import time_limit_s
from fixwing_codegen.verify.hls_synthesis import synthesise
from fixwing_codegen.verify.hls_trips import count_trips
from fixwing_codegen.verify.host import host_cpp_compiler
from fixwing_codegen.verify.packets import PacketPort
from fixwing_codegen.verify.tools import require_files, run_tool


def simulation_compiler() -> list[str]:
    """A C++ compiler that finds AMD's headers. hls4ml ships them; importing it would take seconds."""
    package = importlib.util.find_spec("hls4ml")
    headers = Path(package.origin).parent / "templates/vivado/ap_types" if package and package.origin else None
    if headers is None or not headers.is_dir():
        raise FixwingError(f"Simulating the hls target needs AMD's headers from hls4ml. {install_hint('fpga')}")
    # Two headers that the code does not need declare std::complex in a way that libc++, as on macOS, refuses.
    left_out = ["-D__AP_INT_SPECIAL_H__", "-D__AP_FIXED_SPECIAL_H__"]
    return [*host_cpp_compiler("Simulating the hls target"), "-std=c++14", *left_out, "-isystem", str(headers)]


class SimulatedMachine(ChildMachine):
    def __init__(self, program: Program, folder: Path, work: Path, symbols: Symbols | None = None) -> None:
        symbols = symbols or Symbols.of(program)
        api, inputs = named_api(program, symbols), program.interface.inputs
        starts = accumulate((argument.size for argument in inputs), initial=0)
        driver = work / "fixwing_driver.cpp"
        write_template(
            driver,
            "hls/driver.cpp.jinja",
            api=api,
            symbols=symbols,
            states=[HlsArray(symbols.hls_states[name], size=port.buffer.size) for name, port in program.states.items()],
            first_columns=dict(zip((argument.name for argument in inputs), starts, strict=False)),
        )
        command = [*simulation_compiler(), "-O1", "-iquote", str(folder), str(driver), "-x", "c++"]
        super().__init__(program, command, work, folder.name)


def _packet_port(program: Program, folder: Path, work: Path, symbols: Symbols) -> PacketPort:
    api, driver = named_api(program, symbols), work / "fixwing_driver.cpp"
    states = [HlsArray(symbols.hls_states[name], size=port.buffer.size) for name, port in program.states.items()]
    write_template(driver, "hls/packet_driver.cpp.jinja", api=api, symbols=symbols, states=states, actions=Action)
    flags = ["-O1", "-iquote", str(folder), "-o", str(work / "driver.exe")]
    run_tool([*simulation_compiler(), *flags, driver], f"Compiling {folder.name}")
    script = Script(Protocol(Packets(api)), has_reset_pin=False)

    def simulate(episode: Episode) -> None:
        run_tool([work / "driver.exe"], "Simulating the HLS source", work, time_limit_s(program, episode))

    return PacketPort(script, work, simulate)


def _takes_packets(program: Program, folder: Path) -> bool:
    require_files(folder, f"{program.name}.cpp", f"{program.name}.h")
    return f'#include "{program.name}_packet.h"'.encode() in (folder / f"{program.name}.h").read_bytes()


def open_machine(program: Program, folder: Path, work: Path, symbols: Symbols | None = None) -> Machine:
    """Through whichever ports the folder's header declares."""
    if _takes_packets(program, folder):
        return _packet_port(program, folder, work, symbols or Symbols.of(program))
    return SimulatedMachine(program, folder, work, symbols)


def profile(
    program: Program, folder: Path, work: Path, episodes: list[Episode], symbols: Symbols | None = None
) -> dict[str, Any]:
    """Either half can do without the other's tools."""
    symbols = symbols or Symbols.of(program)
    cost = synthesise(program, folder, work, symbols)
    try:
        compiler = simulation_compiler()
    except FixwingError as error:
        return cost | {"not_counted": str(error)}
    return cost | count_trips(program, folder, work, symbols, compiler, _takes_packets(program, folder))
