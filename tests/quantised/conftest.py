import sys

import numpy as np
import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes a file's bytes, and gives its path and that of its samples."""

    def save(content, samples=None):
        (tmp_path / "model.tflite").write_bytes(content)
        if samples is not None:
            np.savez(tmp_path / "samples.npz", **samples)
        return tmp_path / "model.tflite", None if samples is None else tmp_path / "samples.npz"

    return save


@pytest.fixture
def no_litert(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    monkeypatch.delitem(sys.modules, "ai_edge_litert.interpreter", raising=False)
