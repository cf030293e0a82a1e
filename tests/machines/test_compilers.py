"""Whichever compilers a machine has, or lacks, or has broken."""

import shutil
import sys
import sysconfig

import numpy as np
import pytest

import fixwing
from fixwing_codegen.errors import FixwingError
from fixwing_codegen.graph import evaluate
from fixwing_codegen.verify import host, m7_cycles, quickest
from fixwing_codegen.verify.hls import simulation_compiler
from fixwing_codegen.verify.toolchain import Toolchain
from support.harness import run
from support.models import small_learner
from support.needs import ROOT, need_hls, need_module, need_tool
from support.programs import stateless_graph, write_target

STORED = ROOT / "tests/building/stored/format_1_gru"
SPEC = """
name = "net"
model = "lstm"
data = { train = "log.csv", inputs = "angle_deg", outputs = "angle_deg" }
options = { units = 2, epochs = 1 }
"""


@pytest.fixture
def spec(tmp_path):
    shutil.copy(STORED / "log.csv", tmp_path)
    (tmp_path / "spec.toml").write_text(SPEC)
    return tmp_path / "spec.toml"


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    """Puts a shell script first on PATH, or alone."""
    if sys.platform == "win32":
        pytest.skip("needs a shell")

    def put(name, script, alone=False):
        tool = tmp_path / "my tools" / name
        tool.parent.mkdir(exist_ok=True)
        tool.write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tool.parent), prepend=None if alone else ":")
        return str(tool)

    return put


@pytest.fixture
def only_ziglang(monkeypatch):
    need_module("ziglang")
    monkeypatch.setenv("PATH", "")


def test_with_no_compiler_on_path_ziglang_builds_and_predicts(spec, tmp_path, only_ziglang):
    spec.write_text(f'targets = ["c", "fmu"]{SPEC}')
    result = fixwing.build(spec, tmp_path / "out")
    assert result.passed and list(result.bits) == ["c", "fmu"]
    assert "clang" in result.provenance["versions"]["C compiler"] and result.cost["c"]["compiler"] == "clang"
    assert np.isfinite(fixwing.predict(tmp_path / "out", tmp_path / "log.csv")).any()


def test_with_no_compiler_at_all_both_remedies_are_named(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(FixwingError, match=r"gcc or clang on PATH.*pip install ziglang"):
        fixwing.build(spec, tmp_path / "out")


@pytest.mark.parametrize(
    ("machine", "suits"),
    [
        *((name, True) for name in ("x86_64-w64-mingw32", "x86_64-pc-windows-msvc", "x86_64-w64-windows-gnu")),
        *((name, False) for name in ("mingw32", "i686-w64-mingw32", "x86_64-pc-cygwin", "arm-unknown-none-eabi")),
    ],
)
def test_windows_passes_over_a_compiler_for_another_machine(put_on_path, monkeypatch, machine, suits):
    need_module("ziglang")
    gcc = put_on_path("gcc", f"echo {machine}", alone=True)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "win-amd64")
    assert (host.host_compiler() == [gcc]) == suits


def test_the_hls_source_compiles_with_the_cpp_library_of_macos(tmp_path, monkeypatch):
    """Which is ziglang's too."""
    need_hls()
    need_module("ziglang")
    write_target(small_learner(), "hls", tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        compiler = simulation_compiler()
    run(*compiler, "-c", "learner.cpp", "-o", "learner.o", cwd=tmp_path)


def test_numpy_stands_in_for_a_broken_compiler_and_says_so(put_on_path, caplog):
    put_on_path("cc", "echo 'error: no developer tools' >&2; exit 1")
    graph, runs = stateless_graph(lambda x: 2 * x, 1), [{"in": np.arange(12_000.0)[:, None]}]
    assert np.array_equal(quickest.simulate(graph, runs)[0]["out"], evaluate.simulate(graph, runs)[0]["out"])
    assert "no developer tools" in caplog.text


def test_a_cost_that_cannot_be_measured_ends_only_a_build_that_needs_it(spec, tmp_path, put_on_path):
    need_module("unicorn")
    put_on_path("arm-none-eabi-gcc", "echo 'error: cannot execute cc1' >&2; exit 1")
    result = fixwing.build(spec, tmp_path / "out")
    assert result.passed and not result.cost
    assert any("cost was not measured" in note and "cannot execute cc1" in note for note in result.notes)
    for need in ("budget = { flash = 100000 }", 'require = [{ id = "R1", measure = "flash", limit = 100000 }]'):
        spec.write_text(f"{need}{SPEC}")
        with pytest.raises(FixwingError, match="cannot execute cc1"):
            fixwing.build(spec, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("script", ["echo 'no such option'; echo Usage; exit 1", "echo 'version mismatch'"])
def test_a_broken_gcov_leaves_coverage_unmeasured(put_on_path, script):
    need_tool("gcc")
    put_on_path("gcov", script)
    result = fixwing.verify(STORED / "folder")
    assert result.passed and result.coverage is None and "Coverage was not measured" in " ".join(result.notes)
    assert "\n" not in "".join(result.notes)


def test_a_broken_cycle_model_gives_way_to_the_rougher_one(put_on_path):
    put_on_path("llvm-mca", "exit 127", alone=True)
    assert "cycles_caveat" in m7_cycles.provenance()


def test_a_simulator_is_missed_before_training(spec, tmp_path, put_on_path):
    put_on_path("cc", "exit 0", alone=True)
    spec.write_text(f'targets = ["verilog"]{SPEC}')
    with pytest.raises(FixwingError, match="needs verilator"):
        fixwing.build(spec, tmp_path / "out", progress=lambda task, _: pytest.fail(task))


def test_a_compilers_path_may_have_spaces_with_or_without_quotes(put_on_path):
    gcc = put_on_path("gcc", "echo arm-none-eabi")
    assert Toolchain(gcc).cc == Toolchain(f'"{gcc}"').cc == [gcc]


def test_on_windows_flags_keep_their_backslashes_and_lose_their_quotes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("os.sep", "\\")
        flags = Toolchain(cflags=r'-IC:\sdk\inc -I"C:\Program Files\sdk" -DA=#').flags
    assert flags == [r"-IC:\sdk\inc", r"-IC:\Program Files\sdk", "-DA=#"]
