"""Running a command in a fresh process, and measuring it."""

import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

GPUPCA = ("-m", "gpupca")


@dataclass(frozen=True)
class Run:
    seconds: float
    host_bytes: int  # the peak resident size of the largest process
    device_bytes: int  # the peak above what the first card held before; sampled, so a lower bound
    status: int
    output: str


def measure(command: list, *, watch_card: bool = False) -> Run:
    card = None
    if watch_card and shutil.which("nvidia-smi"):
        query = [
            "nvidia-smi",
            "-i",
            "0",
            "--query-gpu=memory.used",
            "--format=csv,noheader,nounits",
            "-lms",
            "20",
        ]
        card = subprocess.Popen(query, stdout=subprocess.PIPE, text=True)
        idle = int(card.stdout.readline())
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        child = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        while child.poll() is None:
            with suppress(psutil.Error, OSError):
                peak = max(peak, *map(_high_water, [child, *child.children(recursive=True)]))
            time.sleep(0.03)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    device_bytes = 0
    if card is not None:
        card.terminate()
        device_bytes = (max(map(int, card.stdout.read().split()), default=idle) - idle) * 2**20
    return Run(seconds, peak, device_bytes, child.returncode, output)


def _high_water(process: psutil.Process) -> int:
    """Not `getrusage`, whose figure a child inherits from its parent."""
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next((int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM")), 0)


def describe_processor() -> str:
    """Its name, and the kernel that NumPy's BLAS chose for it."""
    import numpy  # noqa: F401 (which loads BLAS)
    from threadpoolctl import threadpool_info

    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    cores = len(psutil.Process().cpu_affinity())
    kernel = f"{blas['internal_api']} with kernel {blas.get('architecture')}"
    return f"{cores} cores of {(names or ['a CPU'])[0]}; {kernel}"


def flags(options: dict) -> list[str]:
    return [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", str(value))]
