"""Runs the ``cortex-m55`` target in QEMU."""

from functools import partial

from fixwing_codegen.ir.reference import Episode, Trace
from fixwing_codegen.verify import cortex_m, cortex_m_cost
from fixwing_codegen.verify.helium_cost import HeliumMeter
from fixwing_codegen.verify.helium_taint import HeliumWatcher
from fixwing_codegen.verify.qemu import QemuImage

CORE = cortex_m.Core("cortex-m55", "")


class QemuMachine(cortex_m.EmulatedMachine):
    image_type, meter_type, watcher_type = QemuImage, HeliumMeter, HeliumWatcher

    def run(self, episode: Episode, *, states: bool = False) -> Trace:
        """Unlike Unicorn, QEMU itself faults on an unaligned LDM or LDRD."""
        return self.play(self.image, episode, states)


open_machine = partial(QemuMachine, CORE)
profile = partial(cortex_m_cost.profile, CORE, machine_type=QemuMachine)
