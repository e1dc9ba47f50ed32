"""Runs on a real scheduler with worker processes."""

import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import wsiproc
from tests.builders import (
    COMMAND,
    cli,
    files_of,
    openslide_pixels,
    posix_only,
    save_image,
    wait_for,
    write_tiff,
)
from tests.servers import Cluster
from wsiproc.engine.plan import DECODE, choose_depth, plan_rounds
from wsiproc.outputs.layout import Pyramid
from wsiproc.slides.tiff_reader import TiffReader

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), workers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def large(section, tmp_path_factory):
    """A slide too large to go to one worker whole, and the files of its threaded run."""
    folder, rgb = tmp_path_factory.mktemp("large"), np.tile(section.rgb, (3, 2, 1))
    path = write_tiff(folder / "large.tif", rgb, rgb[::4, ::4], tile=(256, 256), compression="jpeg")
    return path, files_of(wsiproc.run(path, folder / "threads.zarr").path)


def test_workers_do_all_the_reading_and_equal_the_threads(cluster, large, tmp_path, monkeypatch):
    path, expected = large
    slide = wsiproc.open_slide(path)
    monkeypatch.setattr(TiffReader, "decode", None)
    monkeypatch.chdir(tmp_path)
    before = cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert files_of(wsiproc.run(slide, "relative.zarr", client=cluster.client).path) == expected
    after = cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in before)
    assert cluster.client.status == "running"


@pytest.mark.parametrize("where", ["address", "file"])
def test_the_command_takes_an_address_or_a_scheduler_file(cluster, large, tmp_path, where):
    done = cli("run", large[0], "-o", tmp_path / "a.zarr", "--scheduler", getattr(cluster, where))
    assert (done.returncode, done.stderr) == (0, "")
    assert files_of(tmp_path / "a.zarr") == large[1]


def test_a_cohort_goes_on_past_slides_that_fail_on_a_worker(
    cluster, large, result, slide_path, tmp_path
):
    blank = save_image(tmp_path / "blank.png", np.full((99, 99, 3), 240, np.uint8))
    slides = [blank, large[0], tmp_path / "missing.svs", slide_path]
    records = wsiproc.run_many(slides, tmp_path / "out", client=cluster.client)
    assert [record.status for record in records] == ["failed", "done", "failed", "done"]
    assert "blank.png: no tissue" in records[0].error
    assert files_of(tmp_path / "out/large.zarr") == large[1]
    assert files_of(tmp_path / "out/section.zarr") == files_of(result.path)


def test_fits_and_normalised_slides_equal_the_threads(cluster, large, slide_path, small, tmp_path):
    assert wsiproc.fit([slide_path, small], client=cluster.client) == wsiproc.fit(
        [slide_path, small]
    )
    for name, options in (("cluster", {"client": cluster.client}), ("threads", {})):
        wsiproc.normalize_many([slide_path], tmp_path / name, small, **options)
        wsiproc.normalize(large[0], tmp_path / name / "a.zarr", small, **options)
    assert files_of(tmp_path / "cluster/a.zarr") == files_of(tmp_path / "threads/a.zarr")
    pixels = [openslide_pixels(tmp_path / name / "section.tiff") for name in ("cluster", "threads")]
    np.testing.assert_array_equal(*pixels)


def test_a_run_survives_the_death_of_a_worker(cluster, large, tmp_path):
    options = {"client": cluster.client, "block_size": 1}
    victim = cluster.workers.pop()
    wsiproc.run(large[0], tmp_path / "a.zarr", progress=lambda *_: victim.kill(), **options)
    assert victim.wait() < 0 and files_of(tmp_path / "a.zarr") == large[1]
    cluster.add_workers(1)


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")
def test_a_worker_that_cannot_see_a_path_is_reported_first(
    cluster, slide_path, tmp_path, monkeypatch
):
    """`/proc/self/cwd` is another folder in each process, as a local disk is on each node."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(slide_path, "local.tiff")
    with pytest.raises(wsiproc.ClusterError, match=r"worker tcp.*cannot read .*local\.tiff"):
        wsiproc.run_many("/proc/self/cwd/local.tiff", tmp_path / "out", client=cluster.client)
    with pytest.raises(wsiproc.ClusterError, match=r"worker tcp.*cannot see"):
        wsiproc.run(slide_path, "/proc/self/cwd/a.zarr", client=cluster.client)
    assert list(files_of(tmp_path)) == ["local.tiff"]


def test_a_missing_scheduler_file_is_an_error_not_a_wait(slide_path, tmp_path):
    with pytest.raises(wsiproc.ClusterError, match="no such scheduler file"):
        wsiproc.run(slide_path, tmp_path / "a.zarr", scheduler=tmp_path / "scheduler.json")


def test_the_plan_of_a_20_gigapixel_slide_is_small_and_covers_each_chunk_once():
    pyramid = Pyramid(200_000, 100_000, 512, 0.25, 1, (0, 0), (0, 0))
    needs = np.full((196, 391), DECODE, np.uint8)
    first, *coarser = plan_rounds(pyramid, needs, choose_depth(needs, 512, 500, None))
    assert sum(block.decoded_chunks for block in first) == needs.size
    assert len(first) < 2000 and len(coarser[-1]) == 1
    assert len(pickle.dumps([first, coarser])) < 2**20


@pytest.mark.parametrize("victim", ["scheduler", "client"])
@posix_only
def test_a_lost_scheduler_or_an_interrupt_leaves_the_rest_pending(large, tmp_path, victim):
    slides = [shutil.copy(large[0], tmp_path / f"{index}.tif") for index in range(20)]
    with Cluster(tmp_path, workers=1) as cluster:
        command = [*COMMAND, "run", *slides, "-o", tmp_path / "out", "--scheduler", cluster.address]
        process = subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        wait_for(lambda: any(tmp_path.glob("out/*.zarr/.journal*/*.0")))
        cluster.scheduler.kill() if victim == "scheduler" else process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=120)
    assert process.returncode == (1 if victim == "scheduler" else 130), errors
    assert "Traceback" not in errors and ("lost the scheduler" in errors) == (victim == "scheduler")
    summary = (tmp_path / "out/summary.csv").read_text()
    assert ",pending," in summary and ",failed," not in summary


def test_an_adaptive_cluster_with_no_worker_starts_one(slide_path, result, tmp_path):
    script = """
import sys, wsiproc
from distributed import Client, LocalCluster
options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
with LocalCluster(n_workers=0, protocol="tcp", **options) as cluster, Client(cluster) as client:
    cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1)
    wsiproc.run(*sys.argv[1:], client=client)
"""
    command = [sys.executable, "-c", script, slide_path, tmp_path / "a.zarr"]
    subprocess.run(command, check=True, timeout=120)
    assert files_of(tmp_path / "a.zarr") == files_of(result.path)


def test_a_worker_with_other_code_does_no_work(cluster, slide_path, tmp_path, monkeypatch):
    monkeypatch.setattr("wsiproc.engine.cluster.build", lambda: "0.2.0+other")
    with pytest.raises(wsiproc.ClusterError, match=r"not 0\.2\.0\+other"):
        wsiproc.run(slide_path, tmp_path / "a.zarr", client=cluster.client)
