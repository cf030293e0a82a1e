"""A CSV file as people save it gives the same result as a clean one, or a message that names the cause."""

import gzip
import re

import numpy as np
import pytest

from fixwing import FixwingError

TIMES = np.arange(20) / 10
ROLL = np.round(3 * np.sin(np.arange(20)), 3)
HEAT = 1500.25 + np.arange(20)
HEADER = "time_s,roll_deg,t50_degC\n"
BODY = "".join(f"{t},{a},{b}\n" for t, a, b in zip(TIMES, ROLL, HEAT, strict=True))
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SIGNALS = {"inputs": ["roll_deg"], "outputs": ["t50_degC"]}


def with_times(name, times):
    return f"{name},roll_deg,t50_degC\n" + "".join(f"{t},{a},{b}\n" for t, a, b in zip(times, ROLL, HEAT, strict=True))


def clock(form):
    return [form.format(f"{t:04.1f}") for t in TIMES]


FORMS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "cp1252 units row": ("time;roll;t50\ns;°;°C\n" + GERMAN.split("\n", 1)[1]).encode("cp1252"),
    "units in brackets": "Time [s],Roll (°),T50 (°C)\n" + BODY,
    "units in wide brackets": "time\uff08s\uff09,roll\uff08deg\uff09,T50 Deg C\n" + BODY,
    "mixed line ends": CLEAN.replace("\n", "\r\n", 5),
    "old line ends": CLEAN.replace("\n", "\r"),
    "case and spaces": " TIME_S , Roll_Deg,t50 degC \n" + BODY.replace(",", ", "),
    "padded title": "Flight 7,,\n,,\n" + CLEAN,
    "export details": "Logger,DL-2\nRate,10\nSerial,4711\n\n" + CLEAN,
    "wide export details": "Logger,A,B\nGain,12,13\n\n" + CLEAN,
    "quotes in the title": '"Flight 7" with a 12" propeller\n' + CLEAN,
    "line breaks in names": '"time\n(s)","roll\n(deg)","t50\n(°C)"\n' + BODY,
    "group names": "Clock,Airframe,Engine\n" + CLEAN,
    "comment header": "# " + CLEAN,
    "empty rows": HEADER + "\n" + BODY.replace("\n", "\n,,\n\n  \n", 3) + ",,\n\n",
    "trailing separator": HEADER + BODY.replace("\n", ",\n"),
    "index column": "," + HEADER + "".join(f"{k},{line}\n" for k, line in enumerate(BODY.split())),
    "joined files": CLEAN.replace("\n1.0,", f"\n{HEADER}1.0,"),
    "totals": CLEAN + "Total,1,2\n",
    "no last line end": CLEAN.rstrip(),
    "padding after a crash": CLEAN + "\0" * 300,
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "milliseconds": with_times("time_ms", range(0, 2000, 100)),
    "Unix milliseconds": with_times("timestamp", range(1_700_000_000_000, 1_700_000_002_000, 100)),
    "ISO dates": with_times("time", clock("2024-03-05T10:00:{}+02:00")),
    "day first": with_times("time", clock("05.03.2024 10:00:{}")),
    "either first": with_times("time", clock("03/05/2024 1:00:{} PM")),
    "midnight as a date alone": with_times("time", ["05.03.2024", *clock("05.03.2024 00:00:{}")[1:]]),
    "time of day": with_times("time", clock("10:00:{}")),
}


@pytest.mark.parametrize("form", FORMS)
def test_same_as_clean(whole, form):
    data = whole(FORMS[form], **SIGNALS)
    assert data.all_inputs[:, 0].tolist() == ROLL.tolist()
    assert data.all_outputs[:, 0].tolist() == HEAT.tolist()
    assert (data.sample_period, data.starts) == (0.1, {0})
    assert [signal.unit for signal in data.inputs + data.outputs] == ["deg", "degC"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows of numbers"),
        (BODY, "no header"),
        (HEADER + "0,1,2\n", "too short"),
        (CLEAN.replace("roll_deg", "rol_deg"), "no column 'roll_deg'. Did you mean 'rol_deg'"),
        (CLEAN.replace("time_s", "roll_deg"), "2 columns named 'roll_deg'"),
        (re.sub(r"1(5\d\d\.25)", r'"1,\1"', CLEAN), "'1,500.25' in row 1"),
        (re.sub(r"1(5\d\d),25", r"1.\1", GERMAN), "'1.500' in row 1"),
        (HEADER + BODY.replace("0.3,0.423,1503.25", "0.3,0.423-,1503.25-"), "'0.423-' in row 4"),
        (with_times("time", [f"{k} ms" for k in range(20)]), "unit in the header"),
        (CLEAN + BODY * 60 + "1,2,3,4\n" * 99, "line 1222 has more cells"),
        (with_times("time", range(0, 2000, 100)), "steps by 100 and states no unit"),
        (with_times("time_s", TIMES // 1), "too coarse"),
        (with_times("time", [f"0{1 + k // 10}/02/2024 10:00:{k:02}" for k in range(20)]), "the month first"),
        (with_times("time", [f"tick {k}" for k in range(20)]), "time_format"),
        (bytes(range(256)) * 9, "not a text table|no rows of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_refused_with_the_cause(split, content, message):
    with pytest.raises(FixwingError, match=message):
        split(content, **SIGNALS)


def test_the_spec_settles_what_is_ambiguous(whole):
    data = whole(with_times("time", range(0, 2000, 100)), units={"time": "ms", "roll_deg": "°/s"}, **SIGNALS)
    assert (data.sample_period, data.inputs[0].unit) == (0.1, "deg/s")
    assert whole(with_times("time", clock("2024_065 10h00 {}")), time_format="%Y_%j %Hh%M %S.%f", **SIGNALS).rows
    assert whole(CLEAN, units={"time_s": "ms"}, **SIGNALS).sample_period == 1e-4
    assert whole(CLEAN, time="time", units={"time": "ms"}, **SIGNALS).sample_period == 0.1
    russian = CLEAN.replace("roll_deg", "крен").encode("cp1251")
    assert whole(russian, encoding="cp1251", inputs=["крен"], outputs=["t50_degC"]).all_inputs[1] == ROLL[1]


def test_a_row_cut_off_by_a_crash_gives_no_half_number(whole):
    data = whole(CLEAN + "2.0,-2", **SIGNALS)
    assert data.all_inputs[:, 0].tolist() == ROLL.tolist()
    assert "cut off" in data.notes[0]


@pytest.mark.parametrize("end", ["2.0,1,15", "2.0,1,1520.2", '2.0,1,"1520.25'])
def test_a_cut_within_the_last_cell(whole, end):
    data = whole(CLEAN + end, **SIGNALS)
    assert np.isnan(data.all_outputs[-1, 0])
    assert "cut off" in data.notes[0]


def test_the_first_accent_may_come_late(split):
    content = ("run,x,y\n" + "Paris,1.125,2.375\n" * 20_000 + "Orléans,3,4\n" * 5).encode("cp1252")
    assert split(content, test_runs=["Orléans"])[1].rows == 5


def test_a_gzip_file_cut_off_is_read_as_far_as_it_goes(whole):
    packed = gzip.compress(("x,y\n" + "".join(f"{k}.125,{k}.375\n" for k in range(5000))).encode())
    data = whole(packed[: len(packed) // 2], name="log.csv.gz")
    assert 1000 < len(data.all_rows) < 4000
    assert (data.all_inputs[:, 0] == data.all_rows + 0.125).all()
    assert (np.isnan(data.all_outputs[:, 0]) | (data.all_outputs[:, 0] == data.all_rows + 0.375)).all()
    assert "cut off" in data.notes[0]


def test_one_column_with_decimal_commas(whole):
    data = whole("x\n" + "".join(f"{k},5\n" for k in range(20)), outputs=["x"])
    assert data.all_inputs[:, 0].tolist() == [k + 0.5 for k in range(20)]


def test_odd_characters_in_the_path(whole):
    assert whole(CLEAN, name="it's [1] é*.CSV", **SIGNALS).sample_period == 0.1
