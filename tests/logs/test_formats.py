"""Every format gives the values that its own library gives."""

import gzip
import struct
import zipfile
from contextlib import closing

import duckdb
import numpy as np
import pytest
import scipy.io

import fixwing
from fixwing import FixwingError
from support.needs import need_module, need_shared

TIME, X, Y = np.arange(20) / 10, np.arange(20) * 0.5, np.arange(20) - 7.25


def write_workbook(path):
    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    rows = [["Flight 7"], ["time", "x", "y"], ["s", "m", "m"], *zip(TIME, X, Y, strict=True)]
    sheet = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        link = '<Relationships><Relationship Id="a" Type="' + kinds + '/{}" Target="{}"/></Relationships>'
        book.writestr("_rels/.rels", link.format("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", link.format("worksheet", "worksheets/sheet1.xml"))
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{kinds}"><sheets><sheet name="Log" r:id="a"/></sheets></workbook>'
        )
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{sheet}</sheetData></worksheet>")


def write_parquet(path):
    time = "TIMESTAMP '2024-03-05' + to_milliseconds(100 * k)"
    duckdb.sql(f"SELECT {time} AS time, k * 0.5 AS x, k - 7.25 AS y FROM range(20) t(k)").write_parquet(str(path))


WRITERS = {
    "log.xlsx": write_workbook,
    "log [1].parquet": write_parquet,
    "log.npz": lambda path: np.savez(path, time_s=TIME, x=X, y=Y[:, None], gain=3),
    "log.mat": lambda path: scipy.io.savemat(path, {"t": TIME, "x": X, "engine": {"y": {"data": Y, "units": "K"}}}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_tables(whole, tmp_path, name):
    if name.endswith("xlsx"):
        need_module("python_calamine")
    WRITERS[name](tmp_path / name)
    data = whole(name=name)
    assert (data.all_inputs[:, 0].tolist(), data.all_outputs[:, 0].tolist()) == (X.tolist(), Y.tolist())
    assert data.sample_period == 0.1
    content = (tmp_path / name).read_bytes()
    for renamed in (content, gzip.compress(content)):
        assert whole(renamed, name="download.csv").all_outputs[:, 0].tolist() == Y.tolist()


@pytest.mark.parametrize("extension", ["ulg", "bin", "bbl", "parquet", "mat", "npz", "xlsx", "csv.gz"])
def test_a_file_that_is_not_what_its_name_says(split, extension):
    with pytest.raises(FixwingError, match=rf"log\.{extension}|needs the package"):
        split("This is not a log.\n" * 40, name=f"log.{extension}")
    assert split("x,y\n" + "1,2\n3,4\n" * 10, name=f"log.{extension}")[0].rows == 14


@pytest.mark.parametrize("start", [0, 1.7e9])
def test_topics_are_joined_from_the_past(whole, tmp_path, start):
    slow = np.arange(10) / 5 + 0.05
    scipy.io.savemat(
        tmp_path / "log.mat", {"gps": {"t": start + slow, "x": slow}, "imu": {"t": start + TIME, "y": TIME}}
    )
    data = whole(name="log.mat", inputs=["gps.x"], outputs=["imu.y"])
    assert data.all_outputs[:, 0].tolist() == TIME[1:].tolist()
    assert data.all_inputs[:, 0].tolist() == np.repeat(slow, 2)[:19].tolist()


def test_a_recent_ardupilot_log_with_units_and_instances_cut_off_by_a_crash(whole):
    need_module("pymavlink")

    def message(kind, form, *values):
        return b"\xa3\x95" + bytes([kind]) + struct.pack(form, *values)

    def define(kind, form, *texts):
        return message(0x80, "<BB4s16s64s", kind, struct.calcsize(form) + 3, *texts)

    log = define(1, "<QBfh", b"IMU", b"QBfc", b"TimeUS,I,GyrX,T")
    log += define(2, "<Qb64s", b"UNIT", b"QbZ", b"TimeUS,Id,Label")
    log += define(3, "<QB16s16s", b"FMTU", b"QBNN", b"TimeUS,FmtType,UnitIds,MultIds")
    log += message(2, "<Qb64s", 0, ord("O"), b"degC") + message(3, "<QB16s16s", 0, 1, b"s#EO", b"F-00")
    log += b"".join(message(1, "<QBfh", 20_000 * k, i, k + i / 2, 2500 + k) for k in range(31) for i in (0, 1))
    data = whole(log[:-25], name="log.BIN", inputs=["IMU[0].GyrX", "IMU[1].GyrX"], outputs=["IMU.T"])
    assert data.all_inputs.tolist() == [[k, k + 0.5] for k in range(30)]
    assert data.all_outputs[:, 0] == pytest.approx(25 + np.arange(30) / 100)
    assert (data.sample_period, data.outputs[0].unit) == (0.02, "degC")
    assert "after a crash, skipped: 11." in data.notes[0]


def test_ardupilot_agrees_with_pymavlinks_own_decoding(whole):
    need_module("pymavlink")
    from pymavlink.DFReader import DFReader_binary

    path = str(need_shared("data/raw_logs/arducopter_log171.bin"))
    expected, stick = [], []
    with closing(DFReader_binary(path)) as log:
        while message := log.recv_match(type=["ATT", "RCIN"]):
            (expected if message.get_type() == "ATT" else stick).append(message)
    data = whole(name=path, inputs=["RCIN.C1"], outputs=["ATT.Roll"])
    assert len(data.all_rows) > 2300
    assert data.all_outputs[:, 0] == pytest.approx([expected[row].Roll for row in data.all_rows])
    for row, value in zip(data.all_rows[::50], data.all_inputs[::50, 0], strict=True):
        assert value == [message.C1 for message in stick if message.TimeMS <= expected[row].TimeMS][-1]


def test_px4_whole_and_cut_off(whole):
    content = need_shared("data/raw_logs/px4_quadrotor_local.ulg").read_bytes()
    keys = {"inputs": ["vehicle_local_position.heading"], "outputs": ["vehicle_attitude.yaw_deg"], "rate": 10}
    data = whole(content, name="log.ulg", **keys)
    assert len(data.all_rows) == pytest.approx(925, abs=5)
    assert np.abs(np.degrees(data.all_inputs) - data.all_outputs).mean() < 0.3
    half = whole(content[: len(content) // 2], name="log.ulg", **keys)
    assert 400 < len(half.all_rows) < 500
    assert np.array_equal(half.all_outputs, data.all_outputs[: len(half.all_rows)])


def test_betaflight_starts_at_the_first_keyframe_and_makes_each_session_a_run(tmp_path):
    need_module("orangebox")
    start = need_shared("data/raw_logs/betaflight_btfl_002.bbl").read_bytes()[:30_000]
    (tmp_path / "log.bfl").write_bytes(start * 2)
    summary = fixwing.inspect(tmp_path / "log.bfl")
    (topic,) = summary.topics
    assert (topic.runs, topic.start, topic.gaps) == (["1", "2"], pytest.approx(17.433272), 0)
    assert topic.rate_hz == pytest.approx(498, abs=2)
    assert next(signal for signal in topic.signals if signal.name == "gyroADC[0]").unit == "deg/s"
    assert not any("left out" in note for note in summary.notes)
