"""The time that the libraries and the disk need for a job, if all else were free."""

import os
import time

import imagecodecs
import numpy as np
import simplejpeg
import tifffile

import wsiproc
from benchmarks.common import best_time
from benchmarks.processes import CORES, remove

SIDE = 2048
WITH_PYRAMID = 4 / 3


def decoding(path, share=1.0, every=37):
    """Seconds on every core to decode the fullest `share` of level 0, from some of those tiles."""
    with tifffile.TiffFile(path) as tiff, path.open("rb") as file:
        page = tiff.pages.first
        places = sorted(zip(page.databytecounts, page.dataoffsets, strict=True), reverse=True)
        places = places[: round(share * len(places))][every // 2 :: every]
        tiles = [os.pread(file.fileno(), size, offset) for size, offset in places]
        start = time.perf_counter()
        for tile in tiles:
            page.decode(tile, 0, jpegtables=page.jpegtables)
    return (time.perf_counter() - start) * every / CORES


def encoding(path):
    """Seconds on every core to encode a pixel of tissue, for each job."""
    slide = wsiproc.open_slide(path)
    corner = (slide.levels[0].width - SIDE) // 2
    rgb = slide.read(corner, corner, SIDE, SIDE)
    fit = wsiproc.fit(rgb)
    maps = fit.apply(rgb)
    planes = [*np.moveaxis(maps.concentrations * 128, -1, 0), maps.score * 128 / fit.threshold]
    planes = [np.rint(plane).clip(-32767, 32767).astype(np.int16) for plane in planes]
    masks = [maps.classes, maps.anomaly.view(np.uint8)]

    def pieces(arrays, side):
        starts = range(0, SIDE, side)
        return [
            a[y : y + side, x : x + side].copy() for a in arrays for y in starts for x in starts
        ]

    def cost(encode, parts):
        return (
            best_time(lambda: [len(encode(part)) for part in parts], 2)
            / SIDE**2
            / CORES
            * WITH_PYRAMID
        )

    def blosc(part):
        return imagecodecs.blosc_encode(part, 1, compressor="lz4", shuffle=2, numthreads=1)

    def jpeg(part):
        return simplejpeg.encode_jpeg(part, 90, colorsubsampling="420", fastdct=False)

    return {
        "run": cost(blosc, pieces(planes + masks, 512)),
        "masks": cost(blosc, pieces(masks, 512)),
        "normalize": cost(jpeg, pieces([rgb], 256)),
    }


def writing(folder, size):
    """Seconds of each core to copy `size` bytes into files, in memory that is already in use."""
    piece, path = os.urandom(2**18), folder / "floor"

    def write():
        with path.open("wb", buffering=0) as file:
            for _ in range(256):
                file.write(piece)
        remove(path)

    return best_time(write, 3) / 2**26 * size / CORES
