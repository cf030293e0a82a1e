"""Files as Windows has them: held open by others, in a code page of its own, and with two bytes to a line's end."""

import ast
import os
import sys
from pathlib import Path

import pytest

import fixwing
from fixwing.folder.files import replacing
from fixwing.folder.publishing import staging
from fixwing.spec.settings import Settings
from fixwing_codegen.errors import FixwingError
from support.needs import ROOT

MODEL = ROOT / "tests/building/stored/format_1_imported/folder/model.onnx"


def everything(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def hold(monkeypatch, held):
    """As a program on Windows does by keeping a file open."""

    def refusing(change):
        def call(*paths, **options):
            if Path(paths[-1]) == held:
                raise PermissionError(13, "Access is denied")
            return change(*paths, **options)

        return call

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


def test_a_file_that_is_held_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    fixwing.generate(MODEL, tmp_path, name="net", targets=["c", "cortex-m0"])
    before = everything(tmp_path)
    for held in ("c/net.h", "report.html", "cortex-m0/net.c", "manifest.json"):
        with monkeypatch.context() as patch:
            hold(patch, tmp_path / held)
            with pytest.raises(FixwingError, match=f"{Path(held).name}: Access is denied.*open in another program"):
                fixwing.generate(MODEL, tmp_path, name="net", targets=["c", "cortex-m4"], headroom=8)
        assert everything(tmp_path) == before


def test_a_single_file_that_is_held_is_named(tmp_path, monkeypatch):
    hold(monkeypatch, tmp_path / "out.csv")
    with pytest.raises(FixwingError, match=r"out\.csv.*open in another"), replacing(tmp_path / "out.csv") as staged:
        staged.write_bytes(b"1")


def test_windows_refuses_a_name_that_is_a_device(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(FixwingError, match=r"Aux\.c for a device"), staging(tmp_path, Settings(name="Aux"), [], False):
        pass


def text_accesses(file):
    """Each call that reads or writes a file as text: its line, whether it writes, and its keywords."""
    for call in ast.walk(ast.parse(file.read_bytes())):
        method = getattr(getattr(call, "func", None), "attr", None)
        if method == "open" and ast.unparse(call.func.value) not in ("os", "gzip"):
            mode = ast.unparse(call.args[0]) if call.args else "r"
            if "b" not in mode:
                yield call.lineno, "r" not in mode, {word.arg for word in call.keywords}
        elif method in ("read_text", "write_text"):
            yield call.lineno, method == "write_text", {word.arg for word in call.keywords}


@pytest.mark.parametrize("package", ["fixwing", "codegen", "trainer"])
def test_no_text_is_left_to_the_systems_encoding_or_line_ends(package):
    """Line ends matter in what users get, all of which ``fixwing`` writes."""
    assert [
        f"{file}:{line}"
        for file in (ROOT / package).rglob("*.py")
        for line, writes, keywords in text_accesses(file)
        if "encoding" not in keywords or (writes and package == "fixwing" and "newline" not in keywords)
    ] == []
