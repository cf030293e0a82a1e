import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import fixwing
from benchmarks.pages import ROOT, SPEED_PAGE, table, update_section
from benchmarks.speed import convolutions, ours, peers, quantised, sweep
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.verify import m7_cycles

FIGURES = {"instructions": "Instructions", "cycles": "Estimated cycles", "flash": "Flash, bytes", "ram": "RAM, bytes"}
LISTED_WIDTHS = (3, 8, 16, 33, 64, 129, 256)


def measure_shape(stem):
    """By core, then by implementation."""
    rows = {target: {} for target in ours.CORES}
    for optimize in ("speed", "size"):
        with ours.generated(stem, optimize) as (built, error):
            for target, core in ours.CORES.items():
                variants = {f"`{target}`, `--optimize size`": (target, core)}
                if optimize == "speed":
                    variants = {
                        f"**`{target}`**": (target, core),
                        f"`{target}`, clang": (target, core, True),
                        **({"`cortex-m4`": ("cortex-m4", core)} if target in ("cortex-m7", "cortex-m55") else {}),
                        "`c`": ("c", core),
                    }
                rows[target] |= {name: ours.cost(built, *how) | {"error": error} for name, how in variants.items()}
            if optimize == "speed":
                rv32 = ours.rv32_instructions(built)
    for target, core in ours.CORES.items():
        rows[target] |= {
            name: peers.measure(peer, ours.MODELS / f"{stem}.onnx", core) for name, peer in peers.PEERS.items()
        }
    vectorised = peers.measure(peers.tuned_float, ours.MODELS / f"{stem}.onnx", ours.CORES["cortex-m55"], True)
    rows["cortex-m55"]["Tuned float C, vectorised"] = vectorised
    return rows, rv32


def trained():
    """Each model's whole sample, with its guards and its learning."""
    columns = {f"`{target}`": (target, core) for target, core in ours.CORES.items()}
    columns["`cortex-m4` on an M7"] = "cortex-m4", ours.CORES["cortex-m7"]
    rows = []
    for model in sorted((ROOT / "firmware" / "models").glob("*.onnx")):
        with tempfile.TemporaryDirectory() as folder:
            fixwing.generate(model, folder, targets=list(ours.CORES))
            built = BuildFolder(Path(folder))
            rows.append([f"`{model.stem}`", *(ours.cost(built, *how)["cycles"] for how in columns.values())])
    update_section(SPEED_PAGE, "trained", table(["Estimated cycles", *columns], rows))


def shapes():
    measured = {shape: measure_shape(stem) for shape, stem in ours.SHAPES.items()}

    def tabulate(title, target, value):
        by_shape = [rows[target] for rows, _ in measured.values()]
        return table(
            [title, *measured], [[name, *(c[name] and value(c[name]) for c in by_shape)] for name in by_shape[0]]
        )

    for target in ours.CORES:
        tables = [tabulate(title, target, lambda cost, key=key: cost[key]) for key, title in FIGURES.items()]
        update_section(SPEED_PAGE, target, "\n\n".join(tables))
    update_section(
        SPEED_PAGE, "error", tabulate("Worst error, % of range", "cortex-m4", lambda cost: f"{100 * cost['error']:.3f}")
    )
    update_section(
        SPEED_PAGE, "rv32", table(["Instructions", *measured], [["`c`", *(rv32 for _, rv32 in measured.values())]])
    )
    tools = [f"{name} {version(name)}" for name in ("ziglang", "unicorn", "emx-onnx-cgen", "emlearn")]
    tools.append(m7_cycles.provenance()["cycle_model"])
    update_section(SPEED_PAGE, "versions", f"Measured with arm-none-eabi-gcc {ours.gcc_version()}, {', '.join(tools)}.")
    counts = {"gcc": ours.gcc_version(), "cycle_model": m7_cycles.provenance()["cycle_model"]}
    for figure in ("instructions", "cycles"):
        counts[figure] = {
            stem: {target: rows[target][f"**`{target}`**"][figure] for target in ours.CORES}
            for stem, (rows, _) in zip(ours.SHAPES.values(), measured.values(), strict=True)
        }
    ours.COUNTS.write_text(json.dumps(counts, indent=1) + "\n")


def widths():
    ratios = sweep.sweep(ROOT / "docs" / "images" / "sweep.png")
    rows = [
        [f"`{t}`, {ours.JUDGED_IN[t]}", layer, *(f"{ratios[layer][w][t]:.2f}" for w in LISTED_WIDTHS)]
        for t in ours.CORES
        for layer in ratios
    ]
    update_section(SPEED_PAGE, "sweep", table(["Target", "Width:", *map(str, LISTED_WIDTHS)], rows))


if __name__ == "__main__":
    parts = {"shapes": shapes, "trained": trained, "widths": widths}
    for name, part in (parts | {"convolutions": convolutions.main, "quantised": quantised.main}).items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            part()
