"""``profile`` with stand-ins for Vitis, which write a made-up report in the documented layout."""

import sys
from unittest.mock import ANY

import pytest

from fixwing_codegen import verify
from fixwing_codegen.errors import FixwingError
from support.programs import write_target
from support.random_programs import random_program

REPORT = """<profile>
<PerformanceEstimates>
<SummaryOfTimingAnalysis><unit>ns</unit><EstimatedClockPeriod>8.000</EstimatedClockPeriod></SummaryOfTimingAnalysis>
<SummaryOfOverallLatency><Best-caseLatency>11</Best-caseLatency><Worst-caseLatency>22</Worst-caseLatency>
<Interval-min>12</Interval-min><Interval-max>23</Interval-max>
</SummaryOfOverallLatency>
</PerformanceEstimates>
<AreaEstimates>
<AvailableResources><BRAM_18K>280</BRAM_18K><DSP>220</DSP><FF>106400</FF><LUT>53200</LUT></AvailableResources>
<Resources><BRAM_18K>3</BRAM_18K><DSP>4</DSP><FF>55</FF><LUT>66</LUT><URAM>0</URAM></Resources>
</AreaEstimates>
</profile>"""
FIGURES = {"cycles": 22, "best_cycles": 11, "dsp": 4, "lut": 66, "ff": 55, "bram_18k": 3, "uram": 0, "fmax_mhz": 125}
FIGURES |= {"synthesised": True, "interval": 23, "not_counted": ANY}


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Profiles with nothing on PATH but the given tools, each a Python script."""
    program, tools = random_program(0), tmp_path / "tools"
    folder = write_target(program, "hls", tmp_path / "hls")
    tools.mkdir()
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setitem(sys.modules, "ziglang", None)

    def run(scripts):
        for name, script in scripts.items():
            (tools / name).write_text(f"#!{sys.executable}\nimport sys\nfrom pathlib import Path\n{script}\n")
            (tools / name).chmod(0o755)
        before = set(folder.iterdir())
        cost = verify.profile(program, "hls", folder, [])
        assert set(folder.iterdir()) == before
        return cost

    return run


def compiler(report=REPORT):
    return f"""
assert sys.argv[1:5] == ["-c", "--mode", "hls", "--config"] and sys.argv[6] == "--work_dir"
assert "syn.file=model.cpp" in Path(sys.argv[5]).read_text() and Path("model.cpp").exists()
reports = Path(sys.argv[7], "hls/syn/report")
reports.mkdir(parents=True)
(reports / "csynth.xml").write_text({report!r})"""


def test_without_vitis_or_a_compiler_there_are_no_figures(profile):
    cost = profile({})
    assert cost.keys() == {"synthesised", "reason", "not_counted"}
    assert cost["synthesised"] is False


def test_the_report_is_read(profile):
    assert profile({"v++": compiler()}) == FIGURES


def test_an_older_release_runs_the_script(profile):
    older = f"""
assert sys.argv[1] == "-f" and "source run_hls.tcl" in Path(sys.argv[2]).read_text()
reports = Path("project/solution/syn/report")
reports.mkdir(parents=True)
(reports / "model_top_csynth.xml").write_text({REPORT!r})"""
    assert profile({"v++": "sys.exit('no such mode')", "vitis_hls": older}) == FIGURES


def test_an_unknown_latency_is_left_out(profile):
    assert "cycles" not in profile({"v++": compiler(REPORT.replace(">22<", ">undef<"))})


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("print('INFO: starting\\n' * 50 + 'ERROR: part is not installed'); sys.exit(1)", "part is not installed"),
        ("", "no readable report"),
        (compiler("<profile"), "no readable report"),
    ],
    ids=["error", "no report", "broken report"],
)
def test_a_failure_gives_its_cause(profile, script, words):
    with pytest.raises(FixwingError, match=words):
        profile({"v++": script})
