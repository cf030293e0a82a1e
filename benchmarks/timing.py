"""What a command costs, in a process of its own."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

FIXWING = (sys.executable, "-m", "fixwing")


class Usage(NamedTuple):
    elapsed: float
    cpu: float  # with that of the compilers and other children that it waited for
    megabytes: int  # at the peak, which starts from this process's own
    printed: bytes


def timed(*command: object, stderr: int | None = None) -> Usage:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=stderr) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {subprocess.list2cmdline(process.args)}")
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024, printed)
