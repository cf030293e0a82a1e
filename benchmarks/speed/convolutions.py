"""Convolutional networks with seeded weights, and what they cost on the Cortex-M4."""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import fixwing
from benchmarks.pages import SPEED_PAGE, table, update_section
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.ir.reference import Episode
from fixwing_codegen.ir.stages import Dot
from fixwing_codegen.nest.build import build_steps
from fixwing_codegen.verify import cortex_m, cortex_m_cost

_SAMPLES, _SEEDS = 64, range(100, 140)


class Network:
    """An ONNX model, built a layer at a time."""

    def __init__(self, shape, seed=0):
        self.shape, self.channels, self.rng = shape, shape[0], np.random.default_rng(seed)
        self.nodes, self.weights, self.last, self.kind = [], [], "x", ""

    def op(self, kind, *arrays, **attributes):
        names = [f"weights_{len(self.weights) + k}" for k in range(len(arrays))]
        self.weights += [numpy_helper.from_array(np.float32(a), name) for a, name in zip(arrays, names, strict=True)]
        self.nodes.append(helper.make_node(kind, [self.last, *names], [f"value_{len(self.nodes)}"], **attributes))
        self.last = self.nodes[-1].output[0]
        return self

    def conv(self, channels, kernel, group=1, **attributes):
        shape = (channels, self.channels // group, *kernel)
        weights, self.channels = self.rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape), channels
        return self.op("Conv", weights, self.rng.normal(0, 0.1, channels), group=group, **attributes).op("Relu")

    def classes(self, count):
        (output,) = onnx.shape_inference.infer_shapes(self.op("Flatten").model()).graph.output
        columns = output.type.tensor_type.shape.dim[1].dim_value
        return self.op("Gemm", self.rng.normal(0, columns**-0.5, (columns, count)), self.rng.normal(0, 0.1, count))

    def model(self):
        ports = (("x", (1, *self.shape)), (self.last, None))
        source, result = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in ports)
        graph = helper.make_graph(self.nodes, "network", source, result, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def generate(self, folder, targets):
        """Into ``folder / "build"``."""
        model = folder / "model.onnx"
        onnx.save(onnx.shape_inference.infer_shapes(self.model()), model)
        np.savez(folder / "samples.npz", x=np.float32(self.rng.normal(size=(_SAMPLES, *self.shape))))
        return fixwing.generate(model, folder / "build", calibration=folder / "samples.npz", targets=targets)


def keyword_spotter():
    """The shape of MLPerf Tiny's DS-CNN, up to its 12 scores."""
    network = Network((1, 49, 10)).conv(64, (10, 4), strides=(2, 2), auto_pad="SAME_UPPER")
    for _ in range(4):
        network.conv(64, (3, 3), group=64, pads=[1] * 4).conv(64, (1, 1))
    return network.op("GlobalAveragePool").classes(12)


def small_network(seed):
    """Two or three convolutions of odd sizes, some padded, strided, dilated, grouped, separable or pooled."""
    rng = np.random.default_rng(seed)

    def pick(*items):
        return items[rng.integers(len(items))]

    network = Network((pick(1, 2, 3), pick(13, 15, 17, 21), pick(11, 13, 19)), seed)
    network.conv(pick(5, 6, 7, 9), (pick(3, 5), 3), pads=[pick(0, 1)] * 4, strides=(pick(1, 1, 2), 1))
    if pooling := pick("", "MaxPool", "AveragePool"):
        network.op(pooling, kernel_shape=(2, 2), strides=(2, 2))
    channels = network.channels
    network.kind = pick("plain", "plain", "dilated", "grouped", "separable")
    match network.kind:
        case "plain":
            network.conv(pick(7, 11, 13), (3, 3), pads=[1] * 4, strides=[pick(1, 2)] * 2)
        case "dilated":
            network.conv(pick(7, 11, 13), (3, 3), pads=[2] * 4, dilations=(2, 2))
        case "grouped":
            groups = next(n for n in range(2, channels + 1) if channels % n == 0)
            network.conv(groups * pick(3, 5), (3, 3), group=groups, pads=[1] * 4)
        case "separable":
            network.conv(channels, (3, 3), group=channels, pads=[1] * 4).conv(pick(11, 17), (1, 1))
    return (network.op("GlobalAveragePool") if pick(True, False) else network).classes(pick(3, 5))


def measure(network):
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = Path(scratch), time.process_time()
        result = network.generate(folder, ["cortex-m4"])
        seconds, built = time.process_time() - start, BuildFolder(folder / "build")
        program, source = built.program, (built.path / "cortex-m4" / "model.c").read_text()
        sample = program.arguments["in"].encode(built.model.test[0]["in"][None, :1])
        episodes = [Episode(("step",), {"in": sample})]
        cost = cortex_m_cost.profile(cortex_m.CORTEX_M4, program, built.path / "cortex-m4", folder, episodes)
        layers = [stage for stage in program.functions["step"] if isinstance(stage, Dot)]
        return cost | {
            "products": sum(layer.positions * layer.weights.size for layer in layers),
            "weights": sum(2 * layer.weights.size + 4 * layer.bias.size for layer in layers),
            "kernels": len(build_steps(program.functions["step"])),
            "index_tables": source.count("/* Index of "),
            "error": max(signal.share_of_range for signal in result.error.signals),
            "seconds": seconds,
            "folder": sum(path.stat().st_size for path in built.path.rglob("*") if path.is_file()),
        }


def main():
    cost = measure(keyword_spotter())
    titles = {"kernels": "Kernels", "products": "Multiply-adds", "instructions": "Instructions"}
    titles |= {"cycles": "Estimated cycles", "flash": "Flash, bytes", "ram": "RAM, bytes"}
    header = [*titles.values(), "Worst error, % of range", "Generate, s", "Folder, MB"]
    row = [*(cost[key] for key in titles), 100 * cost["error"], round(cost["seconds"], 1), cost["folder"] / 1e6]
    update_section(SPEED_PAGE, "keyword", table(header, [row]))
    by_kind = {}
    for network in map(small_network, _SEEDS):
        by_kind.setdefault(network.kind, []).append(measure(network))
    rows = []
    for kind, costs in sorted(by_kind.items()):
        ratios = [cost["instructions"] / cost["products"] for cost in costs]
        beside = max(cost["flash"] - cost["weights"] for cost in costs)
        rows.append([kind, len(costs), float(np.median(ratios)), max(ratios), beside])
    header = [
        "Second layer",
        "Networks",
        "Instructions a multiply-add, median",
        "Most",
        "Most flash beside the weights",
    ]
    update_section(SPEED_PAGE, "small networks", table(header, rows))


if __name__ == "__main__":
    main()
