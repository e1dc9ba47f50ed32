"""Squidpy's stain decomposition of a slide, written to zarr. Runs in Squidpy's own environment.

It is given every help: the slide's own pyramid to fit on, only two maps to write, and its default
of half-precision floats.
"""

import sys

import dask.array as da
import numpy as np
import openslide
import spatialdata
import squidpy
import xarray as xr


def lazy_level(slide, level):
    def read(block_info=None):
        _, (top, bottom), (left, right) = block_info[None]["array-location"]
        corner = [round(at * slide.level_downsamples[level]) for at in (left, top)]
        image = slide.read_region(corner, level, (right - left, bottom - top))
        return np.moveaxis(np.asarray(image.convert("RGB")), -1, 0)

    chunks = da.core.normalize_chunks((3, 2048, 2048), (3, *slide.level_dimensions[level][::-1]))
    pixels = da.map_blocks(
        read, chunks=chunks, meta=np.empty((0, 0, 0), np.uint8), name=f"level-{level}"
    )
    return spatialdata.models.Image2DModel.parse(xr.DataArray(pixels, dims=("c", "y", "x")))


def main(path, output):
    slide, tools = openslide.OpenSlide(path), squidpy.experimental.im
    images = {"full": lazy_level(slide, 0), "coarse": lazy_level(slide, slide.level_count - 1)}
    data = spatialdata.SpatialData(images=images)
    tools.detect_tissue(data, "coarse")
    reference = tools.fit_stain_reference(data, "coarse")
    maps = tools.decompose_stains(data, "full", reference, inplace=False, include_residual=False)
    da.stack([stain.data for stain in maps.values()]).to_zarr(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
