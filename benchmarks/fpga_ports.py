"""What the AXI wrappers add to a Verilog core: ``python -m benchmarks.fpga_ports``. It takes some minutes."""

import tempfile
from pathlib import Path

import fixwing
from benchmarks.fpga import WINDOW
from benchmarks.pages import FPGA_PAGE, ROOT, table, update_section
from fixwing.folder.contents import BuildFolder
from fixwing_codegen import verify
from fixwing_codegen.verify.episodes import standard_episodes
from fixwing_codegen.verify.verilog import WrappedMachine
from fixwing_codegen.verify.verilog_synthesis import area

CASES = (
    ("LSTM, window of 5", WINDOW, WINDOW.with_suffix(".npz"), ("axi-packet", "axi-lite")),
    ("Engine learner", ROOT / "firmware/models/t50.onnx", None, ("axi-packet",)),
)


def measure(model: Path, samples: Path | None, interface: str) -> list[int]:
    """The cycles that the port adds to a sample, and the LUTs, flip-flops and block RAMs in all."""
    with tempfile.TemporaryDirectory() as scratch:
        build = Path(scratch, "build")
        fpga = {"interface": interface}
        fixwing.generate(model, build, calibration=samples, targets=["verilog"], optimize="size", fpga=fpga)
        program, cycles = BuildFolder(build).program, 0
        with verify.open_machine(program, "verilog", build / "verilog") as machine:
            if isinstance(machine, WrappedMachine):
                episodes = standard_episodes(program)
                machine.run(episodes[0])
                at_port = machine.port_cycles(episodes)
                cycles = sum(at_port[name] - machine.cycles[name] for name in program.interface.per_sample)
            cells = area(machine.design, machine.top, machine.work)
    print(model.name, interface, cycles, cells, flush=True)
    return [cycles, cells["lut"], cells["ff"], cells["bram18"]]


if __name__ == "__main__":
    rows = []
    for title, model, samples, interfaces in CASES:
        bare = measure(model, samples, "axi-stream")
        for interface in interfaces:
            added = [own - core for own, core in zip(measure(model, samples, interface), bare, strict=True)]
            rows.append([title, f"`{interface}`", *added])
    update_section(FPGA_PAGE, "wrappers", table(["Model", "Interface", "Cycles", "LUT", "FF", "BRAM18"], rows))
