"""The scripts behind the published figures take too long to run here, but must keep up with the code that they use."""

import importlib

import pytest

from support.needs import ROOT

SCRIPTS = sorted(path.stem for path in (ROOT / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_benchmark_imports_and_says_what_it_is_for(script):
    assert importlib.import_module(f"benchmarks.{script}").__doc__
