"""Runs the .tflite file that a model came from in LiteRT, which is then the independent yardstick.

LiteRT trusts its file, and a damaged one can crash it, so it runs in a process of its own.
"""

import base64
import json
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import to_array

from fixwing_codegen.arrays import Floats
from fixwing_codegen.errors import FixwingError, NotInstalledError, import_extra, install_hint
from fixwing_codegen.graph.evaluate import Run, joined, parted, run_length
from fixwing_codegen.graph.model import FloatModel

# In the ONNX model's metadata: the file, and for each value that stands for one of its tensors, its number and size.
ORIGINAL, TENSORS = "fixwing.tflite", "fixwing.tflite_tensors"
LACKING = "fixwing.litert_lacks"  # set if the file has an op in a form that only TFLite Micro runs
_SECONDS, _SECONDS_A_STEP = 120, 2  # far beyond what any model within the limits takes


def _metadata(proto: onnx.ModelProto, key: str) -> str:
    return next((entry.value for entry in proto.metadata_props if entry.key == key), "")


def why_not_litert(proto: onnx.ModelProto) -> str:
    """Empty if LiteRT runs the model, or if it came from no .tflite file."""
    if lacking := _metadata(proto, LACKING):
        return f"LiteRT has no kernel for {lacking}."
    try:
        if _is_from_tflite(proto):
            import_extra("ai_edge_litert.interpreter", "litert", "Checking against LiteRT")
    except NotInstalledError:
        return f"LiteRT is not installed. {install_hint('litert')}."
    except FixwingError as broken:
        return str(broken)
    return ""


def runs_in_litert(proto: onnx.ModelProto) -> bool:
    return _is_from_tflite(proto) and not why_not_litert(proto)


def _is_from_tflite(proto: onnx.ModelProto) -> bool:
    return any(entry.key == ORIGINAL for entry in proto.metadata_props)


def tensor_sizes(proto: onnx.ModelProto) -> dict[str, int]:
    """As the file states them, by ONNX name, in the order in which they are computed."""
    return {name: size for name, (_, size) in json.loads(_metadata(proto, TENSORS) or "{}").items()}


def run_litert(model: FloatModel, runs: Sequence[Run]) -> list[dict[str, Floats]]:
    """As ``run_float``. The output signals may name any tensors of the file's main graph."""
    from fixwing_codegen.graph.tflite_in.file import parse  # the schema is slow to import

    interface, content = model.interface, base64.b64decode(_metadata(model.proto, ORIGINAL))
    file, rows = parse(content), joined(runs)["in"]
    numbers = {name: number for name, (number, _) in json.loads(_metadata(model.proto, TENSORS)).items()}
    updates, outputs = interface.entries["step"].updates, interface.arguments["out"]
    inputs = {signal.tensor: rows[:, span] for signal, span in interface.arguments["in"].spans()}
    pinned = (tensor for tensor in model.proto.graph.initializer if tensor.name in numbers)
    inputs |= {tensor.name: np.tile(to_array(tensor).ravel(), (len(rows), 1)) for tensor in pinned}
    request = {
        "content": content,
        "dequantised": {place: tensor.values for place, tensor in file.hybrid_weights().items()},
        "inputs": {numbers[name]: series for name, series in inputs.items()},
        "fed_back": {numbers[name]: numbers[output] for name, output in updates.items() if output in numbers},
        "lengths": list(map(run_length, runs)),
        "has_state": bool(updates),
        "wanted": [numbers[signal.tensor] for signal in outputs.signals],
    }
    results = _ask(request, _SECONDS + _SECONDS_A_STEP * len(rows))
    for signal, result in zip(outputs.signals, results, strict=True):
        if result.shape[1] != signal.size:
            raise FixwingError(
                f"The file gives the tensor {signal.name[-80:]!r} {signal.size:,} values, and LiteRT finds"
                f" {result.shape[1]:,}. Convert the model again, with fixed shapes."
            )
    return parted({"out": np.hstack(results)}, runs)


def _ask(request: dict[str, object], seconds: float) -> list[Floats]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("litert_process.py"))]
    try:
        done = subprocess.run(command, input=pickle.dumps(request), capture_output=True, timeout=seconds, check=False)
        last_words = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])[-200:]
        answer = f"it crashed ({last_words or 'with no message'})" if done.returncode else pickle.loads(done.stdout)
    except subprocess.TimeoutExpired:
        answer = "it did not finish"
    if isinstance(answer, str):
        raise FixwingError(
            f"LiteRT cannot run the model, so there is nothing to check against: {answer.strip().rstrip('.')}."
            " If the file is damaged, convert or copy it again."
        )
    return answer
