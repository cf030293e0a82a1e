"""A test whose tool is absent skips on a user's machine, and fails in CI."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def absent(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need_tool(name):
    return shutil.which(name) or absent(f"{name} is not on PATH")


def need_module(name):
    if importlib.util.find_spec(name) is None:
        absent(f"the package {name} is not installed")


def need_shared(relative):
    """Other people's data is not ours to ship, and CI cannot install it, so there too this skips."""
    path = SHARED / relative
    return path if path.exists() else pytest.skip(f"../shared/{relative} is not beside the checkout")


def need_hls():
    need_module("hls4ml")
    need_tool("g++")
