"""The user's process, scheduler and locale; and input that used to meet a library's own error."""

import json
import os
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest

import wsiproc
from tests.builders import (
    cli,
    posix_only,
    rectangle,
    save_image,
    summary_rows,
    write_ome_zarr,
    write_roi,
)
from wsiproc.engine.pool import Pool

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize(
    ("cpus", "bounds"), [("1", True), ("999", False), ("", False), ("0", False)]
)
def test_slurm_bounds_the_default_workers(monkeypatch, cpus, bounds):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    free = Pool().threads
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", cpus)
    assert (Pool().threads, Pool(3).threads) == (1 if bounds else free, 3)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_quota_bounds_the_default_workers(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setattr("dask.system.cpu_count", lambda: 64)
    monkeypatch.setattr("wsiproc.engine.pool.CGROUP", tmp_path)
    assert Pool().threads == cores


def test_no_call_changes_the_process(small, tmp_path):
    write_ome_zarr(tmp_path / "in.zarr", small, compressors={"id": "blosc"})
    script = """
import gc, logging, multiprocessing, os, signal, threading, wsiproc
threshold = gc.get_threshold()
os.environ["MALLOC_TRIM_THRESHOLD_"] = "65536"  # As in a dask worker.
environment = dict(os.environ)
result = wsiproc.run("in.zarr", "a.zarr")
wsiproc.tiles("in.zarr", result=result)[0], result.maps().score.compute()
wsiproc.normalize_many("in.zarr", "out", format="zarr", ngff="0.5"), wsiproc.check("out")
wsiproc.map_tiles(lambda tile: {"a": tile["rgb"]}, "in.zarr", "b.zarr", halo=1, block_size=1)
assert not [thread for thread in threading.enumerate() if "wsiproc" in thread.name]
assert (gc.get_threshold(), dict(os.environ)) == (threshold, environment)
assert not logging.getLogger("tifffile").handlers and not logging.getLogger().handlers
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("x", [float("nan"), float("inf"), 1e300, None, "1"])
def test_a_position_that_is_no_number_is_named(small, x):
    with pytest.raises(wsiproc.UsageError, match="cannot read at x="):
        wsiproc.open_slide(small).read(x, 0, 10, 10)


def test_a_dask_array_of_unknown_size_is_refused_with_the_remedy(small, result):
    lazy = da.from_array(small)
    lazy = lazy[lazy[:, 0, 0] > 0]
    for call in (wsiproc.open_slide, wsiproc.fit, result.fit.apply, wsiproc.fit_normalizer(small)):
        with pytest.raises(wsiproc.UsageError, match="compute_chunk_sizes"):
            call(lazy)


@pytest.mark.parametrize(
    "empty",
    [
        None,
        {},
        {"type": "Polygon"},
        {"type": "Polygon", "coordinates": [[]]},
        {"type": "MultiPolygon", "coordinates": [[], [[]]]},
        {"type": "GeometryCollection", "geometries": [None]},
    ],
)
def test_an_empty_geometry_is_no_region(small, tmp_path, empty):
    roi = write_roi(tmp_path / "a.geojson", [rectangle(0, 0, 320, 560)])
    expected, (feature,) = wsiproc.fit(small, roi=roi), json.loads(roi.read_text())["features"]
    feature["geometry"]["coordinates"].append([])
    roi.write_text(json.dumps([{"type": "Feature", "geometry": empty}, feature]))
    assert wsiproc.fit(small, roi=roi) == expected
    roi.write_text(json.dumps([{"type": "Feature", "geometry": empty}]))
    with pytest.raises(wsiproc.FormatError, match="holds no polygon"):
        wsiproc.fit(small, roi=roi)


@pytest.mark.parametrize("source", ["in", "list.csv"])
@posix_only
def test_names_that_the_locale_cannot_spell_give_the_same_outputs(small, tmp_path, source):
    save_image(tmp_path / "in/né.png", small)
    write_roi(tmp_path / "é.geojson", [rectangle(0, 0, 600, 500)])
    (tmp_path / "list.csv").write_text("path,name,roi\nin/né.png,né,é.geojson\n", "utf-8")
    for command in (["run", source, "-o", "é"], ["tiles", source, "-o", "é", "--result", "é"]):
        done = cli(*command, cwd=tmp_path, env=os.environ | ASCII)
        assert (done.returncode, done.stderr) == (0, "")
    cli("report", "é", "-o", "é.html", cwd=tmp_path, env=os.environ | ASCII, check=True)
    assert wsiproc.check(tmp_path / "é/né.zarr")[0].ok and list(summary_rows(tmp_path / "é")) == [
        "né"
    ]
    assert "<title>né" in (tmp_path / "é.html").read_text("utf-8")
    wsiproc.run_many(tmp_path / source, tmp_path / "é")
    assert len((tmp_path / "é/summary.csv").read_bytes().splitlines()) == 3


@pytest.mark.parametrize(
    "call",
    [
        "open_slide(name + '.png')",
        "fit(name)",
        "run(pixels, name + '.zarr')",
        "open_result(name + '.zarr')",
        "load_fit(name + '.json')",
        "fit(pixels).save(name + '.json')",
        "report(name, 'a.html')",
        "check(name)",
    ],
)
@posix_only
def test_in_python_such_a_name_is_refused_with_the_remedy(small, tmp_path, call):
    np.save(tmp_path / "pixels.npy", small)
    script = f"""
import numpy, wsiproc
name, pixels = "n\\xe9", numpy.load("pixels.npy")
try:
    wsiproc.{call}
except wsiproc.WsiprocError as error:
    print(ascii(error))
"""
    options = {"cwd": tmp_path, "env": os.environ | ASCII, "text": True}
    assert "PYTHONUTF8" in subprocess.check_output([sys.executable, "-c", script], **options)
