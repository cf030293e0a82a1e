"""Fixwing's own code for the benchmark models."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fixwing
from benchmarks.pages import ROOT
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.verify import cortex_m, cortex_m55, cortex_m_cost
from fixwing_codegen.verify.episodes import standard_episodes

MODELS = ROOT / "benchmarks" / "models"
COUNTS = ROOT / "benchmarks" / "speed" / "counts.json"
SHAPES = {
    "LSTM 1-12-1 x5": "bench_lstm_1_12_1_t5",
    "LSTM 1-6-1 x5": "bench_lstm_1_6_1_t5",
    "GRU 1-12-1 x5": "bench_gru_1_12_1_t5",
    "MLP 6-11-4": "bench_mlp_6_11_4",
    "MLP 36-12-3": "bench_mlp_36_12_3",
    "LSTM 8-32-1 x16": "bench_lstm_8_32_1_t16",
    "MLP 64-64-64-8": "bench_mlp_64_64_64_8",
}
CORES = {
    "cortex-m4": cortex_m.CORTEX_M4,
    "cortex-m7": cortex_m.CORTEX_M7,
    "cortex-m55": cortex_m55.CORE,
    "cortex-m0": cortex_m.CORTEX_M0,
}
# The figure by which each is judged. The M7 takes more instructions, to run two at a time.
JUDGED_IN = {
    "cortex-m4": "instructions",
    "cortex-m7": "cycles",
    "cortex-m55": "instructions",
    "cortex-m0": "instructions",
}


def machine_type(core):
    return cortex_m55.QemuMachine if core is cortex_m55.CORE else cortex_m.EmulatedMachine


def gcc_version():
    return subprocess.check_output(["arm-none-eabi-gcc", "-dumpversion"], text=True).strip()


@contextmanager
def generated(stem, optimize="speed") -> Iterator[tuple[BuildFolder, float]]:
    """The build folder, and the worst error as a share of the output's range."""
    with tempfile.TemporaryDirectory() as folder:
        model = MODELS / f"{stem}.onnx"
        options = {"name": "model", "targets": ["c", *CORES], "optimize": optimize}
        result = fixwing.generate(model, folder, calibration=model.with_suffix(".npz"), **options)
        yield BuildFolder(Path(folder)), max(signal.share_of_range for signal in result.error.signals)


def cost(built, target, core, clang=False):
    episodes = standard_episodes(built.program, built.model.test)
    with tempfile.TemporaryDirectory() as work:
        compiler = [*cortex_m.cross_compiler(core, clang), "-O2"]
        folder, machine = built.path / target, machine_type(core)
        return cortex_m_cost.profile(core, built.program, folder, Path(work), episodes, compiler, machine_type=machine)


def rv32_instructions(built):
    """One step of the portable C on RV32IM: QEMU's trace of two steps, less that of one."""
    codes = built.program.arguments["in"].encode(built.model.test[0]["in"][0]).tolist()
    counts = []
    for steps in (1, 2):
        source, image, trace = (built.path / f"rv32.{suffix}" for suffix in ("c", "elf", "log"))
        source.write_text(
            f"""#include "c/model.h"
            static const model_input_t in[] = {{{str(codes)[1:-1]}}};
            static model_output_t out[MODEL_OUTPUT_COUNT];
            static model_state_t state;
            void _start(void) {{ {"model_step(&state, in, out);" * steps} __asm__("li a0, 0; li a7, 93; ecall"); }}"""
        )
        flags = ["-march=rv32im", "-mabi=ilp32", "-mno-relax", "-O2", "-ffreestanding", "-nostdlib"]
        flags += ["-Wl,--no-warn-rwx-segments"]
        subprocess.run(
            ["riscv64-unknown-elf-gcc", *flags, source, built.path / "c/model.c", "-lgcc", "-o", image], check=True
        )
        subprocess.run(["qemu-riscv32", "-singlestep", "-d", "nochain,exec", "-D", trace, image], check=True)
        counts.append(trace.read_text().count("Trace "))
    return counts[1] - counts[0]
