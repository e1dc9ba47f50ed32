"""The whole `run` and `normalize` processes on gigapixel slides, beside OpenSlide only reading."""

import statistics
import sys

from benchmarks import floors
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import print_table
from benchmarks.processes import WSIPROC, measure, remove, size_of
from benchmarks.yardstick import read_all

JOBS = {
    "run": ("run", "out.zarr"),
    "masks": ("run", "out.zarr", "--outputs", "classes,anomaly"),
    "normalize": ("normalize", "out.tiff"),
    "run --mpp 0.75": ("run", "out.zarr", "--mpp", "0.75"),
}
CASES = {
    "half glass": list(JOBS),
    "all tissue": ["run", "masks", "normalize"],
    "Aperio 240 px": ["run", "normalize"],
}
HEADER = [
    "slide",
    "GP",
    "job",
    "seconds",
    "OpenSlide's read",
    "times as fast",
    "floor",
    "peak MB",
    "GB out",
]


def run_job(slide, job):
    command, name, *options = JOBS[job]
    output = slide.with_name(name)
    measured = measure(*WSIPROC, command, slide, "-o", output, *options)
    size = size_of(output)
    remove(output)
    return measured, size


def whole_slides(folder, gigapixels, repeats, only=None):
    slide, rows = folder / "slide.tiff", []
    build_slide(slide, RECIPES["half glass"], 0.02)
    for job in JOBS:  # Compile the kernels, as an installation does once.
        run_job(slide, job)
    cases = [(name, gigapixels, CASES.get(name, ["run"])) for name in RECIPES]
    for name, size, jobs in [*cases, ("half glass", gigapixels / 10, ["run", "normalize"])]:
        if only and name not in only:
            continue
        recipe = RECIPES[name]
        pixels = build_slide(slide, recipe, size)
        # Reads and jobs take turns, so that a slow spell of the machine falls on both.
        rounds = [(read_all(slide), [run_job(slide, job) for job in jobs]) for _ in range(repeats)]
        read = statistics.median(seconds for seconds, _ in rounds)
        encoding = floors.encoding(slide)
        for index, job in enumerate(jobs):
            runs = [results[index] for _, results in rounds]
            seconds, written = statistics.median(m.seconds for m, _ in runs), runs[0][1]
            floor = floors.decoding(slide, 1 if job == "normalize" else recipe.tissue)
            floor += encoding.get(job, encoding["run"] / 1.5**2) * pixels * recipe.tissue
            floor += floors.writing(folder, written)
            peak = round(max(m.megabytes for m, _ in runs))
            rows.append(
                [name, pixels / 1e9, job, seconds, read, read / seconds, floor, peak, written / 1e9]
            )
        print(f"measured: {name}", file=sys.stderr)
    remove(slide)
    print_table(f"Whole processes, median of {repeats}", HEADER, rows)


def beside_squidpy(folder, gigapixels, python):
    """`python` is an interpreter that has Squidpy."""
    slide, output = folder / "slide.tiff", folder / "squidpy.zarr"
    pixels = build_slide(slide, RECIPES["half glass"], gigapixels)
    ours, _ = run_job(slide, "run")
    theirs = measure(python, "-m", "benchmarks.squidpy_peer", slide, output)
    rows = [["wsiproc run", *ours, 1.0], ["Squidpy", *theirs, theirs.seconds / ours.seconds]]
    for path in (slide, output):
        remove(path)
    print_table(
        f"Half glass, {pixels / 1e9:.2f} GP", ["tool", "seconds", "peak MB", "time ratio"], rows
    )
