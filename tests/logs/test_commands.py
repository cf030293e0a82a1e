"""inspect, init, predict, and how the command line ends."""

import csv
import json
import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import fixwing
from fixwing import FixwingError
from fixwing.families import AUTO, MODELS, family
from fixwing.logs import Selection, load_log, load_split, write_predictions
from fixwing.logs.formats.sql import connect
from fixwing.logs.table import Text
from fixwing.spec.file import read_spec
from fixwing_codegen.graph.interface import Argument, Interface, Signal
from support.cli import assert_refused
from support.cli import fixwing as run
from support.needs import ROOT

SINES = ROOT / "examples/sines.csv"


def wave(path, rate, header="time_s,angle_deg", seconds=2, scale=1):
    times = np.arange(seconds * rate) / rate
    path.write_text(header + "\n" + "".join(f"{t * scale:g},{2 * np.sin(6 * t):.5f}\n" for t in times))
    return path


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    spec = fixwing.init(SINES, "lstm", folder / "sines.toml")
    spec.write_text(spec.read_text() + "epochs = 2\n")
    assert fixwing.build(spec, folder / "out").passed
    return folder / "out"


def test_predict_writes_each_row_beside_its_run_and_time(built, tmp_path, caplog):
    lines = wave(tmp_path / "log.csv", 50).read_text().split()
    lines[40] = "0.78,"
    (tmp_path / "log.csv").write_text(f"run,{lines[0]}\n" + "".join(f'"=1+1,é",{x}\n' for x in lines[1:]), "utf-8")
    predicted = fixwing.predict(built, tmp_path / "log.csv", tmp_path / "out.csv")[:, 0]
    header, *rows = read(tmp_path / "out.csv")
    assert (header, len(rows)) == (["run", "time_s", "angle_deg_predicted", "status"], 100)
    assert rows[39][:2] == ["'=1+1,é", "0.78"]
    assert np.array_equal([float(row[2] or "nan") for row in rows], predicted, equal_nan=True)
    assert np.isfinite(predicted[40:45]).all()  # the last value stands in
    assert predicted[70:] == pytest.approx(2 * np.sin(6 * np.arange(70, 100) / 50), abs=0.05)
    assert "Rows with no value of angle_deg" in caplog.text


def test_predict_resamples_a_faster_log_and_refuses_a_slower(built, tmp_path):
    own = fixwing.predict(built, wave(tmp_path / "own.csv", 50))
    fast = fixwing.predict(built, wave(tmp_path / "fast.csv", 100, "Time (ms),Angle (deg)", scale=1000))
    assert np.array_equal(fast[::2], own, equal_nan=True)
    assert np.isnan(fast[1::2]).all()
    (tmp_path / "out.csv").write_text("earlier")
    for log, message in (
        (wave(tmp_path / "slow.csv", 25), "25 Hz, but the model steps at 50 Hz"),
        (wave(tmp_path / "timeless.csv", 50, "k,angle_deg"), "rate cannot be checked"),
        (wave(tmp_path / "short.csv", 50, seconds=0.06), "too short"),
    ):
        with pytest.raises(FixwingError, match=message):
            fixwing.predict(built, log, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_labels_are_written_as_text_and_the_log_may_lack_them(tmp_path):
    labels = ("-1", "@gust")
    arguments = Argument("in", (Signal("x", unit="m"),)), Argument("out", (Signal("wind", labels=labels),), True)
    interface = Interface({argument.name: argument for argument in arguments})

    def load(text):
        (tmp_path / "log.csv").write_text(text)
        return load_log(tmp_path / "log.csv", Selection(inputs=("x",), outputs=("wind",)), interface)

    known = load("x,wind\n1,@gust\n2,hail\n3,-1\n").data.recordings[0].outputs
    assert np.array_equal(known[:, 0], [1, np.nan, 0], equal_nan=True)
    write_predictions(tmp_path / "out.csv", load("x\n1\n2\n3\n"), known, Text(np.array([-1, 0, -1]), ["WARMING_UP"]))
    assert read(tmp_path / "out.csv") == [["wind_predicted", "status"], ["'@gust", ""], ["", "WARMING_UP"], ["-1", ""]]
    assert load("x (ft)\n1\n2\n").data.recordings[0].inputs[:, 0] == pytest.approx([0.3048, 0.6096])
    with pytest.raises(FixwingError, match="in kt, but the model has it in m"):
        load("x (kt)\n1\n2\n")


def test_inspect_gives_rates_units_and_ranges_and_outlives_a_bad_column(tmp_path):
    rows = "".join(f"{20 * k},{k if k != 3 else 9999},({k}) {k},{k}x\n" for k in range(9)).replace("x", "", 6)
    (tmp_path / "log.csv").write_text("time_ms,speed_m_s,remark,broken\n" + rows)
    summary = json.loads(run("inspect", tmp_path / "log.csv", "--json").stdout)
    (topic,) = summary["topics"]
    speed, remark = topic["signals"]
    assert (topic["rows"], topic["rate_hz"], len(remark["labels"])) == (9, 50, 9)
    assert (speed["unit"], speed["low"], speed["high"], speed["empty"]) == ("m/s", 0, 8, 1)
    assert "'broken' has '6x'" in summary["notes"][0]


@pytest.mark.parametrize("model", MODELS)
def test_init_writes_a_spec_that_reads_its_log(tmp_path, model):
    rows = (f"{k / 10},{k % 7 / 2},{np.sin(k)},{k * 1.5},{'calm' if k % 20 < 10 else 'gust'}\n" for k in range(60))
    (tmp_path / "a [1].csv").write_text('time_s,throttle,"it\'s ""odd"" \\ é",egt_degC,wind\n' + "".join(rows), "utf-8")
    path = fixwing.init(tmp_path / "a [1].csv", model, tmp_path / "specs" / "math.toml")
    spec = read_spec(path)
    train, test = load_split(spec.data, path.parent, model == AUTO or family(model).classifies)
    assert train.rows + test.rows == 60
    assert spec.data.outputs == (
        {AUTO: "wind", "rs-ga-bp": "wind", "online-rbf": "egt_degC", "elman-narx": "egt_degC"}.get(model, "throttle"),
    )
    path.write_text(path.read_text("utf-8") + "# mine", "utf-8")
    with pytest.raises(FixwingError, match="exists already"):
        fixwing.init(tmp_path / "a [1].csv", model, path)


def test_a_column_that_starts_empty_is_judged_by_its_later_cells(tmp_path):
    early = (f",{k % 7},,none,\n" for k in range(3000))
    late = (f"2026-03-01 10:00:{k:02},{k % 7},{k / 2},{('left', 'none')[k % 2]},\n" for k in range(60))
    (tmp_path / "log.csv").write_text("time,tilt,height,wind,spare\n" + "".join([*early, *late]))
    (topic,) = fixwing.inspect(tmp_path / "log.csv").topics
    _, height, wind, spare = topic.signals
    assert (topic.rate_hz, height.high, wind.labels, spare.empty) == (1, 29.5, ["left", "none"], 60)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fixwing", "--help"], capture_output=True, text=True
    )
    assert "inspect" in done.stdout
    assert {line.split()[-1] for line in done.stderr.splitlines()}.isdisjoint({"numpy", "pydantic", "duckdb", "onnx"})


def test_version():
    assert run("--version").stdout == f"fixwing {fixwing.__version__}\n"


def test_verify_as_json(built):
    assert json.loads(run("verify", built, "--json").stdout)["bits"]["c"]["passed"] is True


def test_an_error_from_the_system_has_no_traceback():
    assert_refused(run("inspect", "x" * 5000), "too long")


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "fixwing", "--version"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_nothing(tmp_path, stop):
    example = (ROOT / "examples" / "sines.toml").read_text()
    (tmp_path / "spec.toml").write_text(example.replace("sines.csv", (ROOT / "examples" / "sines.csv").as_posix()))
    # The signal comes in mid-training, and inside generated code, such as an import of a dataclass runs.
    script = f"""
import signal
from fixwing import cli
from fixwing.commands import train
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
train.fit = lambda *_: exec("signal.raise_signal({stop.value})")
cli.main()
"""
    command = [sys.executable, "-c", script, "train", "spec.toml", "-o", "model.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (128 + stop, "")
    assert [path.name for path in tmp_path.iterdir()] == ["spec.toml"]


def test_a_users_own_model_is_calibrated_inspected_and_run_on_a_log(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        mix (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 1, 1, -1}> { y = MatMul(x, w) }""")
    onnx.save(model, tmp_path / "mix.onnx")
    values = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    np.savetxt(tmp_path / "log.csv", values, delimiter=",", header="a,b,c")
    command = "generate mix.onnx -o out --calibration log.csv --column c --column a --json"
    done = run(*command.split(), cwd=tmp_path)
    assert json.loads(done.stdout)["passed"]
    assert any("[1, 2]" in line for line in fixwing.inspect(tmp_path / "mix.onnx").lines())
    predicted = fixwing.predict(tmp_path / "out", tmp_path / "log.csv", tmp_path / "out.csv")
    assert predicted == pytest.approx(values[:, [2, 0]] @ [[1, 1], [1, -1]], abs=1e-3)
    assert read(tmp_path / "out.csv")[0] == ["y[0]_predicted", "y[1]_predicted", "status"]


def test_a_signal_during_a_query_stays_an_interruption():
    before = signal.signal(signal.SIGALRM, lambda *_: sys.exit(1))
    try:
        with pytest.raises(KeyboardInterrupt), connect() as database:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            database.execute("SELECT sum(hash(i)) FROM range(4000000000) AS numbers(i)").fetchall()
    finally:
        signal.signal(signal.SIGALRM, before)
