"""Kernels compile once per installation, also under parallel workers, and work without a cache."""

import os
import subprocess
import sys

import numba
import numpy as np

from wsiproc.core.jit import _type_of

SCRIPT = """
import sys, numpy as np
from wsiproc.engine.halving import _first_of_planes as kernel
for dtype in sys.argv[1:]:
    half = np.empty((1, 1, 2), dtype)
    kernel(np.arange(8, dtype=dtype).reshape(1, 2, 4), half)
    assert half.tolist() == [[[0, 2]]]
"""
TYPES = ["uint8", "int16", "float32"]


def start(*types, **environment):
    command = [sys.executable, "-c", SCRIPT, *types]
    environment = {**os.environ, "NUMBA_DEBUG_CACHE": "1", **environment}
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True)


def loaded_and_saved(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.count("data loaded"), output.count("data saved")


def test_workers_that_compile_at_once_leave_a_cache_that_serves_all(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    for process in [start(dtype, **cache) for dtype in (*TYPES, TYPES[0])]:
        loaded_and_saved(process)
    assert loaded_and_saved(start(*TYPES, **cache)) == (3, 0)
    assert loaded_and_saved(start(TYPES[0], **cache, NUMBA_CPU_NAME="generic")) == (0, 1)
    # With one form under each name, there is no number for two workers to contend for.
    assert [file.suffixes[-2] for file in tmp_path.rglob("*.nbc")] == [".1"] * 4


def test_a_torn_cache_mends_itself(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    loaded_and_saved(start(TYPES[0], **cache))
    for ending in ("nbc", "nbi"):
        next(tmp_path.rglob(f"*.{ending}")).write_bytes(b"")
        assert [loaded_and_saved(start(TYPES[0], **cache)) for _ in range(2)] == [(0, 1), (1, 0)]


def test_kernels_work_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file/cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert loaded_and_saved(start("uint8", **nowhere)) == (0, 0)


def test_arguments_that_numba_tells_apart_get_forms_of_their_own():
    array, frozen = np.zeros((4, 4), "u1"), np.frombuffer(bytes(16), "u1").reshape(4, 4)
    values = [array, frozen, array.T, array[::2, ::2], array[0], array.view("i1")]
    values += [1, 1.0, True, np.float32(1), (1, 2), (1, 2.0), (array,), (frozen,)]
    assert len(set(map(numba.typeof, values))) == len(set(map(_type_of, values))) == len(values)
