"""Whole processes, timed from start to exit with their peak memory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

WSIPROC = [sys.executable, "-m", "wsiproc"]
CORES = len(os.sched_getaffinity(0))

# A child starts with its parent's peak memory, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float


def measure(*command):
    os.sync()  # So that it does not pay for the writing of the command before.
    wrapped = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    seconds, peak = subprocess.run(wrapped, check=True, stdout=subprocess.PIPE).stdout.split()
    return Measured(float(seconds), int(peak) / 1e6)


def size_of(path):
    files = [Path(path)] if Path(path).is_file() else Path(path).rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file())


def remove(path):
    shutil.rmtree(path) if Path(path).is_dir() else Path(path).unlink(missing_ok=True)
