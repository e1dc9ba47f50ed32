"""Kill runs at random moments, and see that each resumed result equals a clean run.

    python -m benchmarks.soak [--kills 50] [--seed 0]

The victim is in turn a threaded run, a cluster's client and one of its workers; the command is
`run` or `normalize`. Two in three kills also lose or empty some chunks and records, as a power cut
would, and then so does the finished store, which one more run must repair.
Then 200 small slides show whether memory and open files level off.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, product
from pathlib import Path

import numpy as np
import psutil

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import print_table
from benchmarks.processes import WSIPROC, remove
from tests.builders import files_of, wait_for
from tests.servers import Cluster
from wsiproc.synthetic import draw_section, write_slide


def lose_files(store, rng):
    files = sorted(file for file in store.rglob("[0-9]*") if file.is_file())
    for file in (chosen := rng.permutation(files)[:4]):
        file.unlink() if rng.random() < 0.5 else file.write_bytes(b"")
    return len(chosen)


def kills(folder, count, rng):
    slide, output = folder / "slide.tiff", folder / "out/a.zarr"
    build_slide(slide, RECIPES["half glass"], 0.07)
    outcomes, lost = Counter(), 0

    def start(command, *options):
        arguments = [command, slide, "-o", output, "--block-size", "1024", *options]
        process = subprocess.Popen([*WSIPROC, *arguments], stdout=subprocess.DEVNULL)
        wait_for(lambda: output.exists() or process.poll() is not None)
        return process

    clean, seconds = {}, {}
    for command in ("run", "normalize"):
        process, begun = start(command), time.perf_counter()
        process.wait()
        seconds[command], clean[command] = time.perf_counter() - begun, files_of(output.parent)
        remove(output)
    with Cluster(folder, workers=2) as cluster:
        cases = cycle(product(("run", "normalize"), ("threads", "client", "worker")))
        while sum(outcomes[key] for key in outcomes if key[2] != "too late") < count:
            command, victim = next(cases)
            options = [] if victim == "threads" else ["--scheduler", cluster.address]
            process = start(command, *options)
            time.sleep(rng.uniform(0, seconds[command]))
            late = process.poll() is not None
            if not late:
                (cluster.workers.pop(rng.integers(2)) if victim == "worker" else process).kill()
            process.wait()
            cluster.add_workers(2 - len(cluster.workers))
            is_cut = sum(outcomes.values()) // 6 % 3 > 0
            resumed = 0
            for _ in range(1 + is_cut):
                if is_cut:
                    wait_for(lambda: not any(cluster.client.processing().values()))
                    lost += lose_files(output, rng)
                resumed |= start(command, *options).wait()
            same = resumed == 0 and files_of(output.parent) == clean[command]
            outcomes[
                command, victim, "DIFFERENT" if not same else "too late" if late else "equal"
            ] += 1
            remove(output.parent)
    rows = [[*key, n] for key, n in sorted(outcomes.items()) if key[2] != "too late"]
    print_table(
        f"Resumed after SIGKILL, with {lost} files lost or emptied",
        ["command", "victim", "bytes", "runs"],
        rows,
    )
    return all(row[2] == "equal" for row in rows)


def many_slides(folder, count=200):
    slides = [folder / f"{index:03}.tiff" for index in range(count)]
    write_slide(slides[0], draw_section(1500, 1200).rgb)
    for path in slides[1:]:
        os.link(slides[0], path)
    process, seen = psutil.Process(), []

    def note(record):
        seen.append((process.memory_info().rss / 1e6, process.num_fds()))

    start, busy = time.perf_counter(), time.process_time()
    records = wsiproc.run_many(slides, folder / "cohort", on_record=note)
    seconds = time.perf_counter() - start
    assert {record.status for record in records} == {"done"}
    rows = [
        [f"{i + 1}-{i + 50}", *np.max(seen[i : i + 50], axis=0).round().astype(int)]
        for i in range(0, count, 50)
    ]
    cores = (time.process_time() - busy) / seconds
    title = f"{count} slides of 1.8 megapixels: {seconds:.1f} s, {cores:.2f} cores busy"
    print_table(title, ["slides", "most memory, MB", "most open files"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        many_slides(Path(scratch))
        sys.exit(not kills(Path(scratch), options.kills, np.random.default_rng(options.seed)))


if __name__ == "__main__":
    main()
