"""Worker processes beside threads, and what one scheduler can feed."""

import operator
import os
import pickle
import statistics
import time
from contextlib import suppress
from functools import partial

import numpy as np
import psutil

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import print_table
from benchmarks.entry_points import once
from benchmarks.processes import remove
from tests.servers import Cluster
from wsiproc.core.options import MapOptions
from wsiproc.engine.cluster import ClusterPool
from wsiproc.engine.plan import DECODE, choose_depth, plan_rounds
from wsiproc.engine.pool import Pool
from wsiproc.engine.runner import Work
from wsiproc.outputs.layout import Pyramid
from wsiproc.verbs.run import RunJob


def clusters(folder, gigapixels, repeats):
    slide = folder / "slide.tiff"
    pixels = build_slide(slide, RECIPES["half glass"], gigapixels) * 0.5

    def seconds(cores, **options):
        """The lone worker's process is held to `cores`: it hands its disk work to any other."""
        for thread in psutil.Process(lone.workers[0].pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)
        os.sync()
        taken = once(partial(wsiproc.run, slide, folder / "a.zarr", **options))
        remove(folder / "a.zarr")
        return taken

    (folder / "lone").mkdir()
    with Cluster(folder, workers=2) as pair, Cluster(folder / "lone", workers=1) as lone:
        every = os.sched_getaffinity(0)
        ways = {
            "2 threads": partial(seconds, every, workers=2),
            "2 workers": partial(seconds, every, client=pair.client),
            "1 worker on one core": partial(seconds, {min(every)}, client=lone.client),
            "1 worker, with a core to spare": partial(seconds, every, client=lone.client),
        }
        for way in ways.values():
            way(level=1)  # Loads the kernels in each process.
        rounds = [[way() for way in ways.values()] for _ in range(repeats)]
        threads, two, *_ = medians = np.median(rounds, axis=0).tolist()
        rows = [
            [name, taken, threads / taken, taken / two]
            for name, taken in zip(ways, medians, strict=True)
        ]
        header = ["where", "seconds", "of the threads' speed", "times 2 workers' time"]
        print_table("`run` on half glass", header, rows)
        feeding(pair, planning(slide), 2 * threads / pixels)
    remove(slide)


def planning(slide):
    """Plan 200,000 x 100,000 pixels of tissue, with a real slide's operation as the shared part."""
    job, view = RunJob.of({}, maps=MapOptions()), wsiproc.open_slide(slide).view()
    with Pool() as pool:
        header = job.prepare(view, None, pool).header
    start = time.perf_counter()
    pyramid = Pyramid(200_000, 100_000, view.chunk, 0.25, 1, (0, 0), (0, 0))
    needs = np.full([-(-side // view.chunk) for side in (100_000, 200_000)], DECODE, np.uint8)
    rounds = plan_rounds(pyramid, needs, choose_depth(needs, view.chunk, 500, None))
    shared = Work("out.zarr", pyramid, job.operation(view, header), header)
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
