"""Worker processes beside threads, and what one scheduler can feed."""

import operator
import os
import pickle
import statistics
import time
from functools import partial

import numpy as np
import psutil

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import print_table
from benchmarks.entry_points import once
from benchmarks.processes import remove
from tests.servers import Cluster
from wsiproc.engine.cluster import ClusterPool
from wsiproc.engine.keywords import run_job
from wsiproc.engine.plan import DECODE, choose_depth, plan_rounds
from wsiproc.engine.pool import Pool
from wsiproc.engine.runner import Work
from wsiproc.storage.layout import Pyramid


def clusters(folder, gigapixels, repeats):
    slide = folder / "slide.tiff"
    pixels = build_slide(slide, RECIPES["half glass"], gigapixels) * 0.5

    def seconds(**where):
        def run(**options):
            os.sync()
            taken = once(partial(wsiproc.run, slide, folder / "a.zarr", **where, **options))
            remove(folder / "a.zarr")
            return taken

        run(level=1)  # Loads the kernels in each process.
        return statistics.median(run() for _ in range(repeats))

    with Cluster(folder, workers=1) as cluster:
        one = seconds(client=cluster.client)
        cluster.add_workers(1)
        two, threads = seconds(client=cluster.client), seconds(workers=2)
        rows = [["2 threads", threads, 1.0, ""], ["1 worker", one, threads / one, 1.0]]
        rows.append(["2 workers", two, threads / two, one / two])
        print_table(
            "`run` on half glass",
            ["where", "seconds", "of the threads' speed", "times one worker"],
            rows,
        )
        blocks = planning(slide)
        feeding(cluster, blocks, 2 * threads / pixels)
    remove(slide)


def planning(slide):
    """Plan 200,000 x 100,000 pixels of tissue, with a real slide's kernel as the shared part."""
    job, view = run_job(), wsiproc.open_slide(slide).view()
    with Pool() as pool:
        header = job.prepare(view, None, pool).header
    start = time.perf_counter()
    pyramid = Pyramid(200_000, 100_000, view.chunk, 0.25, 1, (0, 0), (0, 0))
    needs = np.full([-(-side // view.chunk) for side in (100_000, 200_000)], DECODE, np.uint8)
    rounds = plan_rounds(pyramid, needs, choose_depth(needs, view.chunk, 500, None))
    shared = Work("out.zarr", pyramid, job.kernel(view, header), header)
    shipped = len(pickle.dumps(shared)) + sum(
        len(pickle.dumps(b)) for blocks in rounds for b in blocks
    )
    print(
        f"Planning 200,000 x 100,000: {time.perf_counter() - start:.3f} s, "
        f"{sum(map(len, rounds))} tasks, {shipped / 1e3:.0f} kB\n"
    )
    return [(block, block.decoded_chunks * view.chunk**2) for block in rounds[0]]


def feeding(cluster, blocks, seconds_a_pixel):
    """Send real blocks to a task that does nothing, and count the processor time of each party."""
    items = [block for block, _ in blocks] * 10
    parties = {"scheduler": psutil.Process(cluster.scheduler.pid), "client": psutil.Process()}
    before = {name: sum(process.cpu_times()[:2]) for name, process in parties.items()}
    with ClusterPool(None, cluster.client) as pool:
        pool.map(operator.is_, None, items)
    task = statistics.median(pixels for _, pixels in blocks) * seconds_a_pixel
    rows = []
    for name, process in parties.items():
        cost = (sum(process.cpu_times()[:2]) - before[name]) / len(items)
        rows.append([name, cost * 1e3, task, round(task / cost)])
    print_table(
        "Cost of a task", ["process", "ms a task", "seconds of work in a task", "threads fed"], rows
    )
