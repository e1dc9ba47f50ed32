"""Kernels compile once per installation, also under parallel workers, and work without a cache."""

import os
import subprocess
import sys

SCRIPT = """
import sys, numpy as np
from wsiproc.engine.halving import _first_of_planes as kernel
for dtype in sys.argv[1:]:
    half = np.empty((1, 1, 2), dtype)
    kernel(np.arange(8, dtype=dtype).reshape(1, 2, 4), half)
    assert half.tolist() == [[[0, 2]]]
print(len(kernel.stats.cache_hits), len(kernel.stats.cache_misses), "scipy.linalg" in sys.modules)
"""
TYPES = ["uint8", "int16", "float32"]


def start(*types, **environment):
    command = [sys.executable, "-c", SCRIPT, *types]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, **environment})


def printed(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.decode().split()


def test_workers_that_compile_at_once_leave_a_cache_that_serves_all(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    for process in [start(dtype, **cache) for dtype in (*TYPES, TYPES[0])]:
        printed(process)
    assert printed(start(*TYPES, **cache)) == ["3", "0", "False"]
    next(tmp_path.rglob("*.nbc")).write_bytes(b"")
    assert printed(start(*TYPES, **cache))[:2] == ["2", "1"]


def test_kernels_work_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file/cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert [printed(start("uint8", **nowhere))[:2] for _ in range(2)] == [["0", "1"]] * 2
