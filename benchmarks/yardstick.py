"""The yardstick: OpenSlide only reading level 0, in 2048 px blocks on every core."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openslide

BLOCK = 2048


def read_all(path, threads=None):
    """Seconds to read the slide. Start-up is not counted, although wsiproc's is."""
    slide = openslide.OpenSlide(path)
    width, height = slide.dimensions

    def read(corner):
        size = min(BLOCK, width - corner[0]), min(BLOCK, height - corner[1])
        slide.read_region(corner, 0, size).convert("RGB")

    corners = [(x, y) for y in range(0, height, BLOCK) for x in range(0, width, BLOCK)]
    start = time.perf_counter()
    with ThreadPoolExecutor(threads or len(os.sched_getaffinity(0))) as pool:
        list(pool.map(read, corners))
    return time.perf_counter() - start


if __name__ == "__main__":
    print(read_all(sys.argv[1]))
