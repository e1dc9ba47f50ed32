"""A user's function through `map_tiles`, beside `run` and beside dask's `map_overlap`."""

import os
import time

import dask.array as da
import numpy as np
from scipy import ndimage

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import print_table
from benchmarks.processes import remove, size_of

HALO = 15


def blur(rgb):
    """A Gaussian filter that is 31 pixels wide."""
    return ndimage.gaussian_filter(rgb[..., 1], 5, radius=HALO, output=np.float32)


def with_dask(slide, output):
    """dask gets wsiproc's own reader, which is quicker than OpenSlide, and writes no pyramid."""
    rgb, depth = wsiproc.open_slide(slide).to_dask(), (HALO, HALO, 0)
    blurred = da.map_overlap(blur, rgb, depth=depth, boundary="none", drop_axis=2, dtype="f4")
    blurred.to_zarr(output)


WAYS = {
    "run": wsiproc.run,
    "map_tiles, a threshold": lambda *paths: wsiproc.map_tiles(
        lambda tile: {"dark": tile["rgb"][..., 1] < 128}, *paths
    ),
    "map_tiles, a threshold on a stain": lambda *paths: wsiproc.map_tiles(
        lambda tile: {"nuclei": tile["concentrations"][..., 0] > 1}, *paths, inputs="concentrations"
    ),
    "map_tiles, a 31 px filter": lambda *paths: wsiproc.map_tiles(
        lambda tile: {"blur": blur(tile["rgb"])}, *paths, halo=HALO
    ),
    "dask, the same filter": with_dask,
}


def functions(folder, gigapixels, repeats):
    slide, output = folder / "slide.tiff", folder / "out.zarr"

    def measured(way):
        os.sync()
        start = time.perf_counter()
        way(slide, output)
        found = time.perf_counter() - start, size_of(output) / 1e9
        remove(output)
        return found

    for size, count in ((0.02, 1), (gigapixels, repeats)):  # The first only loads the kernels.
        pixels = build_slide(slide, RECIPES["half glass"], size)
        rounds = [[measured(way) for way in WAYS.values()] for _ in range(count)]
    medians = np.median(rounds, axis=0).tolist()
    (run, _), *_, (dask, _) = medians
    rows = [[name, s, run / s, dask / s, gb] for name, (s, gb) in zip(WAYS, medians, strict=True)]
    header = ["call", "seconds", "times run's speed", "times dask's speed", "GB out"]
    print_table(f"Half glass, {pixels / 1e9:.2f} GP, median of {repeats}", header, rows)
    remove(slide)
