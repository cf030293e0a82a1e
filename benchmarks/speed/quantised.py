"""What MLPerf Tiny's int8 models cost on each core. They are read from ``shared/public-models``."""

import tempfile
from pathlib import Path

import fixwing
from benchmarks.pages import SHARED, SPEED_PAGE, table, update_section
from benchmarks.speed import ours
from fixwing.folder.contents import BuildFolder
from fixwing_codegen.verify import cortex_m

MODELS = {"Keyword": "kws_int8", "Anomaly": "anomaly_int8", "ResNet-8": "resnet_int8", "Visual wake words": "vww_int8"}
FIGURES = {
    "cycles": "Estimated cycles",
    "instructions": "Instructions",
    "flash": "Flash with the self-test, bytes",
    "ram": "RAM, bytes",
}
BUILDS = {f"`{target}`": (target, core) for target, core in ours.CORES.items()} | {
    "`c`, on an M4": ("c", cortex_m.CORTEX_M4)
}


def measure(stem):
    """By build."""
    with tempfile.TemporaryDirectory() as scratch:
        work, targets = Path(scratch), [target for target, _ in BUILDS.values()]
        fixwing.generate(SHARED / "public-models" / f"{stem}.tflite", work / "build", name="model", targets=targets)
        built, costs = BuildFolder(work / "build"), {}
        for name, (target, core) in BUILDS.items():
            command = [*cortex_m.cross_compiler(core), "-O2", str(built.path / target / "model.c")]
            linked = cortex_m.Linked(core, command, work, "model_init", ["model_step", "model_self_test"])
            cost = ours.cost(built, target, core)
            costs[name] = cost | {"flash": linked.flash, "ram": cost["ram"] + linked.static_ram}
        return costs


def main():
    measured = [measure(stem) for stem in MODELS.values()]
    tables = []
    for key, title in FIGURES.items():
        rows = [[name, *(costs[name].get(key) for costs in measured)] for name in BUILDS]
        tables.append(table([title, *MODELS], [row for row in rows if any(row[1:])]))
    update_section(SPEED_PAGE, "quantised", "\n\n".join(tables))


if __name__ == "__main__":
    main()
