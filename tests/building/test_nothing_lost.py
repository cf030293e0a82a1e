"""No command loses a file: not the user's, not its own input, and not another model's."""

import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import onnx
import pytest

import fixwing
from fixwing.folder.files import scratch_beside
from fixwing.folder.publishing import staging
from fixwing.spec.settings import Settings
from support import cli

STORED = Path(__file__).parent / "stored"
SPEC = """
name = "net"
model = "lstm"
data = { train = "log.csv", inputs = "angle_deg", outputs = "angle_deg" }
options = { units = 2, epochs = 1 }
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "format_1_imported/folder/model.onnx", "lag.onnx")
    shutil.copy(STORED / "format_1_imported/log.csv", "monday.csv")
    shutil.copy(STORED / "format_1_gru/log.csv", "log.csv")
    Path("spec.toml").write_text(SPEC)


def generate(model="lag.onnx", **options):
    return fixwing.generate(model, "out", **{"name": "net"} | options)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(attempt, *words):
    before = everything()
    with pytest.raises(fixwing.FixwingError) as refusal:
        attempt()
    assert all(word in str(refusal.value) for word in words), refusal.value
    assert everything() == before


def append(path, text=b"\n/* mine */"):
    Path(path).write_bytes(Path(path).read_bytes() + text)


def test_an_edited_file_is_replaced_only_by_force():
    generate()
    clean = everything()
    generate()
    for name in ("c/net_example.c", "c/CMakeLists.txt", "report.html", "model.onnx"):
        append(f"out/{name}")
        assert_refused(generate, name, "edited", "--force")
        generate(force=True)
        assert everything() == clean


def test_an_edited_manifest_is_kept_too():
    generate()
    manifest = Path("out/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"approved_by": "me"}))
    assert_refused(generate, "manifest.json", "edited")


def test_line_ends_that_git_converted_are_no_edit():
    generate()
    header = Path("out/c/net.h")
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))
    assert generate(headroom=8).passed
    assert b"\r" not in header.read_bytes()


def test_another_models_code_is_replaced_only_by_force():
    shutil.copytree(STORED / "format_1_imported/folder", "out")
    assert_refused(generate, "c/lag.c", "'lag'", "--force")
    assert cli.fixwing("generate", "lag.onnx", "--name", "net", "-o", "out", "--force").returncode == 0
    assert [path.name for path in Path("out/c").glob("*.c") if "example" not in path.name] == ["net.c"]


@pytest.mark.parametrize(
    ("source", "place", "link"),
    [("own.onnx", "model.onnx", None), ("own.onnx", "model.onnx", os.symlink), ("monday.csv", "report.html", os.link)],
)
def test_not_even_force_replaces_what_generate_reads(source, place, link):
    own = onnx.load("lag.onnx")
    del own.metadata_props[:]
    onnx.save(own, "own.onnx")
    Path("out").mkdir()
    (link or shutil.copy)(Path(source).absolute(), f"out/{place}")
    model, states = "own.onnx" if link else "out/model.onnx", {"h": own.graph.output[-1].name}
    assert_refused(lambda: generate(model, calibration="monday.csv", states=states, force=True), place, "an input")


def test_not_even_force_replaces_external_weights():
    Path("out").mkdir()
    own = onnx.load("lag.onnx")
    onnx.save(own, "out/own.onnx", save_as_external_data=True, location="program.json", size_threshold=0)
    assert_refused(lambda: generate("out/own.onnx", force=True), "program.json", "an input")


def test_build_and_train_refuse_before_they_train(monkeypatch):
    generate()
    append("out/c/net_example.c")
    Path("other/c").mkdir(parents=True)
    Path("other/c/CMakeLists.txt").write_text("project(mine)")
    Path("mine.onnx").write_text("my own export")
    Path("link.onnx").symlink_to("log.csv")
    Path("linked").mkdir()
    Path("linked/report.html").symlink_to("../spec.toml")
    for command in ("build", "train"):
        monkeypatch.setattr(f"fixwing.commands.{command}.fit", lambda *_: pytest.fail("it trained"))
    assert_refused(lambda: fixwing.build("spec.toml", "out"), "net_example.c", "--force")
    assert_refused(lambda: fixwing.build("spec.toml", "other"), "CMakeLists.txt", "--force")
    assert_refused(lambda: fixwing.build("spec.toml", "linked", force=True), "report.html", "an input")
    assert_refused(lambda: fixwing.train("spec.toml", "mine.onnx"), "mine.onnx", "--force")
    assert_refused(lambda: fixwing.train("spec.toml", "link.onnx", force=True), "link.onnx", "an input")


def test_train_replaces_its_own_model_until_it_is_edited():
    first = fixwing.train("spec.toml", "net.onnx").read_bytes()
    Path("spec.toml").write_text(SPEC.replace("units = 2", "units = 3"))
    assert fixwing.train("spec.toml", "net.onnx").read_bytes() != first
    edited = onnx.load("net.onnx")
    edited.doc_string = "flown on Monday"
    onnx.save(edited, "net.onnx")
    assert_refused(lambda: fixwing.train("spec.toml", "net.onnx"), "net.onnx", "--force")
    assert not onnx.load(fixwing.train("spec.toml", "net.onnx", force=True)).doc_string


def predict(output="out.csv", **options):
    return fixwing.predict("out", "monday.csv", output, **options)


def test_predict_replaces_its_own_file_after_a_rebuild_until_it_is_edited():
    generate()
    before = set(everything())
    predict()
    first = Path("out.csv").read_text()
    generate(headroom=16)
    predict()
    second = Path("out.csv").read_text()
    assert second != first
    assert set(everything()) - before == {Path("out.csv")}
    Path("out.csv").write_text(second.replace("20.1,", "20.2,", 1))
    assert_refused(predict, "out.csv", "--force")
    predict(force=True)
    assert Path("out.csv").read_text() == second


def test_predict_replaces_a_copy_that_holds_nothing_more():
    generate()
    predict()
    lines = Path("out.csv").read_text().splitlines()
    Path("copy.csv").write_text("".join(",".join(line.split(",")[:2]) + "\r\n" for line in lines), newline="")
    predict("copy.csv")
    assert Path("copy.csv").read_text().splitlines() == lines


def test_predict_leaves_logs_and_its_inputs_alone():
    generate()
    Path("link.csv").symlink_to("log.csv")
    for name in ("log.csv", "link.csv", "lag.onnx"):
        assert_refused(lambda name=name: predict(name), name, "--force")
    for name in ("monday.csv", "out/program.json"):
        assert_refused(lambda name=name: predict(name, force=True), name, "an input")


def test_init_repeats_itself_and_keeps_any_other_spec():
    for _ in range(2):
        fixwing.init("log.csv", "lstm", "new.toml")
    assert_refused(lambda: fixwing.init("log.csv", "gru", "new.toml"), "new.toml", "--force")
    assert_refused(lambda: fixwing.init("log.csv", "gru", "log.csv", force=True), "an input")
    Path("new.toml").write_text("".join(Path("new.toml").read_text().splitlines(keepends=True)[:-2]))
    assert_refused(lambda: fixwing.init("log.csv", "lstm", "new.toml"), "new.toml", "--force")
    assert '"gru"' in fixwing.init("log.csv", "gru", "new.toml", force=True).read_text()


def publish(built, name, force=False):
    with staging(Path("work/out"), Settings(name=name), [], force) as folder:
        shutil.copytree(built, folder, dirs_exist_ok=True)


def survives(count, action):
    """Runs it in a process that is killed at its ``count``-th change to a folder. False if that came."""
    if not (child := os.fork()):
        changes = itertools.count()

        def fatal(change):
            def call(*arguments, **options):
                if next(changes) == count:
                    os.kill(os.getpid(), signal.SIGKILL)
                return change(*arguments, **options)

            return call

        for name in ("replace", "mkdir", "rmdir", "unlink"):
            setattr(os, name, fatal(getattr(os, name)))
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("earlier", [None, "net", "old"])
def test_a_build_that_is_killed_at_any_point_blocks_no_later_one(earlier):
    fixwing.generate("lag.onnx", "first", name=earlier or "net", headroom=4)
    fixwing.generate("lag.onnx", "killed", name="net", targets=["c", "cortex-m0"])
    fixwing.generate("lag.onnx", "later", name="net", headroom=8)
    expected = {path.relative_to("later"): held for path, held in everything().items() if path.parts[0] == "later"}
    for count in itertools.count():
        Path("work").mkdir()
        if earlier:
            publish("first", earlier)
        finished = survives(count, lambda: publish("killed", "net", force=earlier == "old"))
        is_untouched = earlier == "old" and not list(Path("work/out").glob(".fixwing-publishing*"))
        publish("later", "net", force=is_untouched)
        assert os.listdir("work") == ["out"]  # noqa: PTH208
        found = {path.relative_to("work/out"): held for path, held in everything().items() if "out" in path.parts}
        assert found == expected
        shutil.rmtree("work")
        if finished:
            break
    assert count > 20


def test_scratch_that_is_in_use_is_left_alone():
    with scratch_beside(Path()) as scratch:
        (scratch / "half.c").write_text("half")
        generate()
        assert (scratch / "half.c").read_text() == "half"
