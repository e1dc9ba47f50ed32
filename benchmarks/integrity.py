"""What the checksums, the sync and the whole fingerprint cost, and how fast a store is checked.

    python -m benchmarks.integrity CHECKOUT [--repeats 9]

CHECKOUT is a folder with a `wsiproc` package that has none of them, to time `run` against.
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import print_table
from benchmarks.processes import WSIPROC, measure, remove, size_of
from wsiproc.core.geometry import Box


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    roots = [options.checkout.resolve(), Path(wsiproc.__file__).parent.parent]
    with tempfile.TemporaryDirectory() as scratch:
        slide, store, cache = (Path(scratch, name) for name in ("a.tiff", "a.zarr", "cache"))
        os.environ["XDG_CACHE_HOME"] = str(cache)

        def run(root):
            for path in (store, cache):
                remove(path)
            with chdir(root):
                return measure(*WSIPROC, "run", slide, "-o", store).seconds

        costs = []
        for gigapixels in (0.15, 1.7):
            pixels = build_slide(slide, RECIPES["half glass"], gigapixels)
            times = {root: [] for root in roots}
            for index in range(options.repeats + 1):  # Each goes first in turn.
                for root in roots[:: -1 if index % 2 else 1]:
                    times[root].append(run(root))
            without, ours = (times[root][1:] for root in roots)  # The first compiles.
            ratios = statistics.quantiles([b / a for a, b in zip(without, ours, strict=True)])
            costs.append([pixels / 1e9, *map(statistics.median, (without, ours)), *ratios])
        header = ["GP", "without, s", "with, s", "ratio: quartile", "median", "quartile"]
        print_table(f"`run`, {options.repeats} pairs", header, costs)
        run(roots[1])
        wsiproc.open_result(store)
        middle = Box(20_000, 20_000, 256, 256)
        rows = [
            ["open_result", seconds(lambda: wsiproc.open_result(store))],
            ["and a first read", seconds(lambda: wsiproc.open_result(store).read("score", middle))],
            ["the same `run` again", measure(*WSIPROC, "run", slide, "-o", store).seconds],
            ["`check`", measure(*WSIPROC, "check", store).seconds],
        ]
        print_table(f"A store of {size_of(store) / 1e9:.2f} GB", ["call", "seconds"], rows)


if __name__ == "__main__":
    main()
