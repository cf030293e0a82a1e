"""Runs what the docs show, as printed. The walk-through and the CI job have tests of their own."""

import re
import shlex
import shutil
import tomllib

import pytest
import typer
from typer.testing import CliRunner

import fixwing
from fixwing.auto.options import options_of
from fixwing.cli import app
from fixwing.families import MODELS
from fixwing.logs.selection import DataSpec
from fixwing.spec.file import Spec
from fixwing.spec.requirements import MEASURES
from fixwing.spec.settings import Budget
from fixwing_codegen.backends.options import FpgaOptions
from support.needs import ROOT, need_hls, need_module, need_tool
from support.tflite_cases import small_classifier

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "firmware/README.md", ROOT / "hls/README.md"]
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


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def commands(page):
    text = text_of(page).replace("\\\n", "")
    return [shlex.split(line, comments=True)[1:] for line in re.findall(r"^ *(fixwing \w+ .*)$", text, re.MULTILINE)]


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page([page for page in MANUAL if commands(page) and page.name not in TESTED_ELSEWHERE])
def test_the_commands_run(page, tmp_path, monkeypatch):
    need_module("unicorn")
    monkeypatch.chdir(tmp_path)
    for name in ("examples", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name, source in SMALL.items():
        shutil.copy(ROOT / "benchmarks" / "models" / source, tmp_path / name)
    for name, source in OWN.items() if page.name == "own-models.md" else ():
        shutil.copyfile(ROOT / "benchmarks" / "models" / source, tmp_path / name)
    if page.name == "quantised-models.md":
        (tmp_path / "model.tflite").write_bytes(small_classifier().converted("int8"))
    if page.name == "fpga.md":
        need_tool("verilator")
        need_hls()
    for arguments in commands(page):
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)  # a new process costs seconds of imports
        assert done.exit_code == 0, f"{arguments}\n{done.output}"


def test_the_spec_page_builds_within_its_budget(tmp_path):
    need_module("unicorn")
    (spec,) = blocks(ROOT / "docs" / "spec.md", "toml")
    (tmp_path / "spec.toml").write_text(spec)
    shutil.copy(ROOT / "examples" / "sines.csv", tmp_path)
    assert fixwing.build(tmp_path / "spec.toml", tmp_path / "out").budget == {"microseconds": 50, "flash": 8192}


@each_page([page for page in MANUAL if blocks(page, "toml")])
def test_whole_specs_are_valid_and_equal_the_example_that_they_show(page):
    tables = [tomllib.loads(block) for block in blocks(page, "toml")]
    specs = [table for table in tables if "data" in table and "model" in table]
    for spec in map(Spec.model_validate, specs):
        options_of(spec.model).model_validate(spec.options)
    for example in re.findall(r"This is\s+`(examples/\w+\.toml)`", text_of(page)):
        assert tomllib.loads(text_of(ROOT / example)) in specs


@each_page(PAGES)
def test_links_lead_somewhere_and_no_table_of_figures_is_empty(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", text_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []
    assert re.findall(r"<!-- figures: (.+) -->\n<!-- end -->", text_of(page)) == []


def test_every_spec_key_and_option_is_in_the_manual():
    sections = [Spec, DataSpec, Budget, FpgaOptions, *map(options_of, MODELS)]
    keys = {field.alias or name for section in sections for name, field in section.model_fields.items()}
    parameters = [own for command in typer.main.get_command(app).commands.values() for own in command.params]
    options = {own.opts[0] for own in parameters if own.opts[0].startswith("-")}
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "".join(map(text_of, MANUAL)), re.DOTALL))
    assert (keys | options | set(MEASURES)) - set(re.findall(r"[\w-]+", code)) == set()


def test_the_pages_that_the_source_names_exist():
    sources = [file for package in ("fixwing", "trainer", "codegen") for file in (ROOT / package).rglob("*.py")]
    named = {name for file in sources for name in re.findall(r"docs/[\w/-]+\.md", text_of(file))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
