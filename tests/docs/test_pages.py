"""Runs the commands that the docs show, as printed. The walk-through and the CI job have tests of their own."""

import re
import shlex
import shutil

import pytest

import fixwing
from support import cli
from support.needs import ROOT, need_hls, need_module, need_tool
from support.tflite_cases import small_classifier

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SMALL = {"model.onnx": "bench_mlp_6_11_4.onnx", "samples.npz": "bench_mlp_6_11_4.npz"}
OWN = {
    "model.onnx": "pt_mlp_two_in_two_out.onnx",
    "samples.npz": "pt_mlp_two_in_two_out.npz",
    "cell.onnx": "pt_lstmcell_stream.onnx",
    "classifier.onnx": "keras_mlp_norm_softmax.onnx",
    "windows.npz": "keras_mlp_norm_softmax.npz",
    "steps.npz": "pt_lstmcell_stream.npz",
}
TESTED_ELSEWHERE = {"walkthrough.md", "report.md"}


def commands(page):
    text = page.read_text().replace("\\\n", "")
    return [shlex.split(line, comments=True)[1:] for line in re.findall(r"^ *(fixwing \w+ .*)$", text, re.MULTILINE)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) and page.name not in TESTED_ELSEWHERE], ids=lambda page: page.name
)
def test_the_commands_run(page, tmp_path):
    need_module("unicorn")
    for name in ("examples", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name, source in SMALL.items():
        shutil.copy(ROOT / "benchmarks" / "models" / source, tmp_path / name)
    for name, source in OWN.items() if page.name == "own-models.md" else ():
        shutil.copyfile(ROOT / "benchmarks" / "models" / source, tmp_path / name)
    if page.name == "quantised-models.md":
        (tmp_path / "model.tflite").write_bytes(small_classifier().converted("int8"))
    if page.name in ("hls.md", "verilog.md"):
        need_tool("verilator") if page.name == "verilog.md" else need_hls()
    if page.name == "fpga-ports.md":
        need_tool("verilator")
        need_hls()
    for arguments in commands(page):
        # Routing takes minutes, so tests/verilog profiles a tiny core instead.
        if (page.name, arguments[0]) != ("verilog.md", "profile"):
            done = cli.fixwing(*arguments, cwd=tmp_path)
            assert done.returncode == 0, f"{arguments}\n{done.stdout}{done.stderr}"


def test_the_spec_page_builds_within_its_budget(tmp_path):
    need_module("unicorn")
    (spec,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "spec.md").read_text(), re.DOTALL)
    (tmp_path / "spec.toml").write_text(spec)
    shutil.copy(ROOT / "examples" / "sines.csv", tmp_path)
    assert fixwing.build(tmp_path / "spec.toml", tmp_path / "out").budget == {"microseconds": 50, "flash": 8192}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_no_table_of_figures_is_empty(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert re.findall(r"<!-- figures: (.+) -->\n<!-- end -->", text) == []
