"""Every command and every call on a 256 px tile, a small real slide and a gigapixel one."""

import sys
import time
from functools import partial
from itertools import count

import dask
import numpy as np
import skimage.color
import zarr
from PIL import Image

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import best_time, data_folder, print_table
from benchmarks.processes import WSIPROC, measure, remove
from benchmarks.yardstick import read_all

NORMALIZERS = ("palette", "bksvd", "reinhard", "linpict")
LOAD = "import numpy, wsiproc.core.pixels as p; p.opaque(numpy.zeros((1, 1, 4), 'u1'))"


def inputs(folder, gigapixels):
    small = data_folder() / "slides/CMU-1-Small-Region.svs"
    Image.fromarray(wsiproc.open_slide(small).read(1100, 1900, 256, 256)).save(folder / "tile.png")
    build_slide(folder / "large.tiff", RECIPES["half glass"], gigapixels)
    return {"tile": folder / "tile.png", "small": small, "large": folder / "large.tiff"}


def commands(folder, slides):
    """Whole processes. The floor is a process that only imports numba and loads one kernel."""
    out, columns = folder / "out", []
    for slide in [slides["small"], *slides.values()]:  # The first pass compiles the kernels.
        steps = {
            "--help": [],
            "info": [slide],
            "fit": [slide, "-o", out / "fit.json"],
            "run": [slide, "-o", out / "maps.zarr"],
            "normalize": [slide, "-o", out / "rgb.tiff"],
            "tiles": [slide, "-o", out / "tiles"],
            "export": [out / "maps.zarr", "-o", out / "regions.geojson"],
            "report": [out / "maps.zarr", "-o", out / "report.html"],
            "demo": [out / "demo"],
        }
        column = {name: measure(*WSIPROC, name, *rest).seconds for name, rest in steps.items()}
        column["yardstick: OpenSlide's read"] = "" if slide.suffix == ".png" else read_all(slide)
        column["floor: loading numba"] = measure(sys.executable, "-c", LOAD).seconds
        columns.append(column)
        remove(out)
    rows = [[name, *(column[name] for column in columns[1:])] for name in columns[0]]
    print_table("Commands, seconds", ["command", *slides], rows)


def numpy_calls(slides):
    """On one core, in memory. The large input is a 64-megapixel part of the gigapixel slide."""
    arrays = {name: wsiproc.open_slide(path) for name, path in slides.items()}
    for name, slide in arrays.items():
        width, height = (min(side, 8192) for side in slide.bounds[2:])
        arrays[name] = slide.read(
            (slide.bounds.width - width) // 2, (slide.bounds.height - height) // 2, width, height
        )
    arrays = {"tile": arrays["tile"], "1024 px": arrays["large"][:1024, :1024].copy(), **arrays}
    fit = wsiproc.fit(arrays["small"])
    calls = {
        "fit.apply": fit.apply,
        **{
            f"{m} normaliser": wsiproc.fit_normalizer(arrays["small"], arrays["large"], method=m)
            for m in NORMALIZERS
        },
        "augment": partial(wsiproc.augment, fit=fit, seed=0),
        "yardstick: rgb2hed": skimage.color.rgb2hed,
        "floor: filling apply's outputs": lambda rgb: np.ones((14, *rgb.shape[:2]), np.uint8),
        "floor: copying the pixels": np.copy,
    }

    def nanoseconds(call, rgb):
        return (
            best_time(partial(call, rgb), 5 if rgb.size < 1e8 else 2, max(10**7 // rgb.size, 1))
            * 3e9
            / rgb.size
        )

    times = {
        name: [nanoseconds(call, rgb) for rgb in arrays.values()] for name, call in calls.items()
    }
    times["rgb2hed / fit.apply"] = np.divide(
        times["yardstick: rgb2hed"], times["fit.apply"]
    ).tolist()
    print_table(
        "NumPy, nanoseconds a pixel",
        ["call", *arrays],
        [[name, *row] for name, row in times.items()],
    )
    fixed = best_time(partial(fit.apply, arrays["tile"][:1, :1].copy()), number=1000)
    share = fixed / (times["fit.apply"][0] * 256**2 / 1e9)
    print(f"Fixed cost of fit.apply: {fixed * 1e6:.1f} µs, {share:.1%} of a 256 px tile\n")


def slide_calls(folder, slides):
    """On every core, from the file. Lazy arrays are computed block by block and dropped."""
    columns, serial = [], count()
    for name, path in slides.items():
        slide, repeats = wsiproc.open_slide(path), 1 if name == "large" else 3
        result = wsiproc.run(slide, folder / "maps.zarr")
        lazy, stored = slide.to_dask(), zarr.open_array(f"{result.path}/0", mode="r")
        normalizers = {
            m: wsiproc.fit_normalizer(slide, slides["small"], method=m) for m in NORMALIZERS
        }
        calls = {
            "fit": partial(wsiproc.fit, slide),
            **{
                f"fit_normalizer, {m}": partial(wsiproc.fit_normalizer, slide, n, method=m)
                for m, n in normalizers.items()
            },
            "run": lambda slide=slide: wsiproc.run(slide, folder / f"out/{next(serial)}.zarr"),
            "to_dask": partial(drain, lazy),
            "fit.apply on dask": partial(drain, *vars(result.fit.apply(lazy)).values()),
            **{f"{m} normaliser on dask": partial(drain, n(lazy)) for m, n in normalizers.items()},
            "result.maps()": partial(drain, *vars(result.maps()).values()),
            "tiles: fit and scan": partial(wsiproc.tiles, slide),
            "yardstick: zarr reading the root image": partial(
                drain, dask.array.from_zarr(stored, chunks=(3, 2048, 2048))
            ),
        }
        column = {
            call: once(run) if repeats == 1 else best_time(run, repeats)
            for call, run in calls.items()
        }
        column["yardstick: OpenSlide's read"] = "" if name == "tile" else read_all(path)
        columns.append(column)
        for output in (result.path, folder / "out"):
            remove(output)
    print_table(
        "Calls on slides, seconds",
        ["call", *slides],
        [[name, *(c[name] for c in columns)] for name in columns[0]],
    )


def drain(*arrays):
    corners = [
        a.map_blocks(
            lambda block: block[(slice(1),) * block.ndim].copy(), chunks=(1,) * a.ndim, meta=a._meta
        )
        for a in arrays
    ]
    dask.compute(*corners)


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
