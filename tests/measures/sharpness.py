"""The sharpness of real tiles that are blurred, and stained more or less strongly."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

import wsiproc
from tests.measures.public_data import read_rgb

SIZE = 256
BLURS = (1, 2, 4, 8)  # Gaussian sigmas, in pixels.
STRENGTHS = (0.25, 0.5, 1, 2)  # Factors on the optical density.


def real_tiles(data):
    """Six tiles of each slide, and one of each laboratory and staining scheme."""
    for path in sorted((data / "slides").iterdir()):
        found = wsiproc.tiles(path, SIZE)
        yield from (found[i]["rgb"] for i in np.linspace(0, len(found) - 1, 6).astype(int))
    for folder in ("he/clean", "he/stain_variants"):
        yield from (read_rgb(path)[:SIZE, :SIZE] for path in sorted((data / folder).iterdir()))


def spoiled(rgb, strength, sigma, quality=None):
    """The tile with more or less stain, out of focus, and as a JPEG of this quality."""
    light = ndimage.gaussian_filter(256 * ((rgb + 1.0) / 256) ** strength - 1, (sigma, sigma, 0))
    pixels = np.rint(light.clip(0, 255)).astype(np.uint8)
    if quality is None:
        return pixels
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return read_rgb(file)


def sharpness_of(rgb, quality=None):
    """`(1 + len(BLURS), len(STRENGTHS))`, measured on one slide that holds all the copies."""
    copies = [[spoiled(rgb, k, sigma, quality) for k in STRENGTHS] for sigma in (0, *BLURS)]
    slide = np.vstack([np.hstack(row) for row in copies])
    table = wsiproc.tiles(slide, len(rgb), min_tissue=0, workers=1).table
    return table["sharpness"].reshape(len(copies), -1)
