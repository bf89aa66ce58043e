"Timing, memory and the table."

import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "ipnet_hoi"]


class Row(NamedTuple):
    "Our figure and the baseline's, in `unit`. Less is better."

    work: str
    ours: float
    baseline: float | None = None
    unit: str = "s"

    def __str__(self):
        other = "" if self.baseline is None else f"{self.baseline:.3g} {self.unit}"
        ratio = "" if self.baseline is None else f"{self.baseline / self.ours:.3g}×"
        return f"| {self.work} | {self.ours:.3g} {self.unit} | {other} | {ratio} |"


def seconds(work, repeat=3, warm=1):
    "The median time of calling `work`."
    times = []
    for _ in range(warm + repeat):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[warm:])


def run(*arguments):
    return subprocess.run(
        [str(each) for each in arguments], cwd=ROOT, check=True, capture_output=True, text=True
    ).stdout


def memory(kind="VmHWM"):
    "This process's peak memory in gigabytes, or with VmRSS its present one. Linux only."
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(kind))
    return int(line.split()[1]) * 1024 / 1e9


def with_peak_memory(statement):
    "What a fresh Python prints for `statement`, and its peak memory."
    *printed, peak = run(sys.executable, "-c", f"{statement}\nfrom bench.timing import memory; print(memory())").split()
    return printed, float(peak)
