import hashlib
import html
import json
import re
from dataclasses import replace

import matplotlib
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import fixwing
from benchmarks.report import chromium
from fixwing.families.base import Plot, ReportTable
from fixwing.families.scores import Score
from fixwing.output.report import figures, render_report
from fixwing.output.report.ranges import Extent, port_ranges
from fixwing.output.report.traces import Channel, Traces, trace_outputs
from fixwing.output.wording import printable
from fixwing_codegen.graph.interface import Signal
from support.needs import need_tool

pytestmark = pytest.mark.filterwarnings("error")

# The report allows no script, so a page around it does the measuring.
PROBE = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function measure(page) {
  const all = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    tags: [...new Set(all("*").map(element => element.localName))],
    answers: all(".answer").map(element => element.getBoundingClientRect().bottom),
    plots: all("svg").map(element => [element.getBoundingClientRect().height, element.textContent]),
    text: page.body.innerText, width: page.documentElement.scrollWidth});
}
</script><iframe width="1280" height="720" onload="measure(this.contentDocument)" srcdoc="%s"></iframe>"""


def marks(page):
    return {name: mark for mark, name in re.findall(r'class="answer (\w+)" id="answer-(\w+)"', page)}


def test_chromium_draws_a_builds_report(built, tmp_path):
    need_tool("chromium")
    chromium(built[0] / "report.html", "--window-size=1280,720", f"--screenshot={tmp_path / 'shot.png'}")
    pixels = np.array(Image.open(tmp_path / "shot.png").convert("RGB"))
    passed, model = ((pixels == colour).all(axis=2).sum() for colour in ((0xE9, 0xF6, 0xEE), (0x15, 0x65, 0xC0)))
    assert passed > 20_000 and model > 20


def test_users_text_stays_text_in_chromium(parts, odd, tmp_path):
    need_tool("chromium")
    result, x = parts[0], np.arange(1.0, 20)
    result.notes.append(odd)
    result.error.signals[0] = replace(result.error.signals[0], name=odd, unit=odd)
    result.error_sources[odd] = 0.5
    result.assessment.scores = [Score(odd, "RMSE", odd, 1.0, {odd: 2.0})]
    result.assessment.tables = [ReportTable(odd, [odd], [[odd]], odd)]
    result.assessment.plots = [Plot(odd, ["<b>$x^$\x1b", "温度"], {"_<b>$y^$": [x, x]}, "log-y")]
    (tmp_path / "probe.html").write_text(PROBE % html.escape(render_report(*parts)), encoding="utf-8")
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", chromium(tmp_path / "probe.html", "--dump-dom"))[1]))
    assert not {"b", "script", "img", "link"} & set(seen["tags"])
    assert seen["text"].count(printable(odd)) >= 12 and "<i>$a^$_deg" in seen["text"]
    assert all(height > 200 for height, _ in seen["plots"])
    assert all(text in seen["plots"][-1][1] for text in ("<b>$x^$\\x1b", "温度", "_<b>$y^$"))
    assert len(seen["answers"]) == 4 and max(seen["answers"]) < 720 and seen["width"] <= 1280


def test_it_stands_alone_and_names_the_files_that_it_covers(built):
    folder = built[0]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert not re.search(r'https?:|src=|href="[^#]|url\([^#]|@import', page) and folder.parent.name not in page
    for name in ("c/gimbal.c", "c/gimbal.h", "model.onnx", "program.json"):
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() in page
    assert (marks(page)["accuracy"], marks(page)["bits"], marks(page)["cost"]) == ("pass", "pass", "open")


def test_the_same_bytes_whatever_the_users_plot_settings(built, parts):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "lines.linewidth": 9}):
        assert render_report(*parts) == (built[0] / "report.html").read_text(encoding="utf-8")
        assert matplotlib.rcParams["font.size"] == 30


def test_predictions_are_plotted_in_the_rows_that_they_are_for(parts):
    result, program, _, test = parts
    (channel,) = trace_outputs(program.interface, result.deviation, test, False).channels
    error = np.sqrt(np.nanmean((channel.integers - channel.measured) ** 2))
    assert error == pytest.approx(result.assessment.scores[0].value)
    assert 0 < np.nanmax(np.abs(channel.integers - channel.floats)) < 0.02


def test_the_close_look_is_at_the_worst_stretch_and_the_envelope_has_every_row():
    quiet = np.zeros(50_000)
    measured = np.where(np.arange(len(quiet)) == 43_210, 777.0, quiet)
    channel = Channel("y", Signal("y"), quiet, quiet, measured)
    assert 43_210 in range(len(quiet))[channel.worst_stretch(400)]
    with figures.house_style():
        envelope, close = figures.draw_channel(channel, Traces([channel], "", "Sample", 1.0, 400)).split("</svg>")[:2]
    for plot in (envelope, close):  # only the spike gives an axis a tick in the hundreds
        assert re.search(r">[5-8]\d\d<", plot)
    assert ">43000<" in close


def test_inputs_beyond_their_range_are_counted(parts):
    result, program, _, test = parts
    shares = [np.arange(len(recording)) % 20 for recording in test.recordings]
    inputs = [np.select([share < 2, share == 2], [1.5, 40.0])[:, None] for share in shares]
    runs = [{"in": values} for values in inputs]
    row = port_ranges(program, runs)[0]
    assert (row.role, row.seen) == ("in", Extent(0, 40))
    assert (row.outside, row.clipped) == (np.mean(np.vstack(inputs) > 0), np.mean(np.vstack(inputs) == 40))
    result.error.saturated_steps = 5
    page = render_report(result, program, runs, test)
    assert "% clamped" in page and "No saturation" not in page


def test_close_ends_of_a_range_are_told_apart():
    assert str(Extent(47.39771, 47.39812)) == "47.39771 to 47.39812"


def test_awkward_figures_are_drawn(parts):
    result, x, nothing = parts[0], np.arange(5.0), np.zeros(0)
    result.assessment.scores = [
        Score("y", "RMSE", "", np.nan, {"diverged": np.inf}),
        Score("z", "RMSE", "", 0.0, {"exact": 0.0, "unknown": np.nan}),
    ]
    result.assessment.tables = [ReportTable("Empty", ["a"], []), ReportTable("Long", ["a"], [[k] for k in range(500)])]
    result.assessment.plots = [
        Plot("Zeros", ["x", "y"], {"a": [x, 0 * x]}, "log-y"),
        Plot("Unknown", ["x", "y"], {"a": [x, x * np.nan], "b": [nothing, nothing]}),
        Plot("Still", ["x", "y", "z"], {"measured": [0 * x] * 3, "b": [nothing] * 3}, "path"),
        Plot("Flat", ["x", "y"], {"measured": [x, x**2]}, "path"),
    ]
    page = render_report(*parts)
    assert page.count("<svg") == 5 and "460 more rows" in page and marks(page)["scores"] == "warn"
    assert "nan" not in re.findall(r"\w+", page)


def test_a_budget_is_shown_beside_the_cost(parts):
    result = parts[0]
    call = {"instructions": 900, "cycles": 1200, "stack": 64, "worst_case": "bound"}
    whole = {"core": "cortex-m4", "compiler": "clang", "flash": 3000, "ram": 80, "state": 16}
    result.targets, result.budget = ("c", "hls"), {"flash": 4000}
    result.cost = {"c": call | whole | {"functions": {"step": call}}, "hls": {"synthesised": False, "reason": "no v++"}}
    page = render_report(*parts)
    assert "c takes 3,000 of 4,000 B flash (75%)" in page and "not measured: no v++" in page
    assert marks(page)["bits"] == "open"


def test_an_imported_model_with_many_outputs(tmp_path):
    rng = np.random.default_rng(0)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, n]) for name, n in (("x", 50), ("y", 300)))
    weights = numpy_helper.from_array(rng.normal(size=(50, 300)).astype(np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "wide", [x], [y], [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), tmp_path / "m.onnx")
    np.savez(tmp_path / "samples.npz", x=rng.uniform(-1, 1, (1000, 1, 50)))
    fixwing.generate(tmp_path / "m.onnx", tmp_path / "out", calibration=tmp_path / "samples.npz")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert marks(page) == {"accuracy": "pass", "scores": "open", "bits": "open", "cost": "open"}
    assert page.count("<svg") == 4 and "Of 300 output values" in page and len(page) < 150_000
