"""Gigapixel slides, built in seconds by repeating the compressed tiles of a real one."""

from dataclasses import dataclass

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

import wsiproc
from benchmarks.common import data_folder

SIDES = (1, 4, 16)  # The downsamples of the levels.


@dataclass(frozen=True)
class Recipe:
    """Take a square of `source`'s tiles from `corner`, and repeat it over `tissue` of the slide."""

    source: str
    corner: tuple[int, int]  # Column and row.
    tiles: int  # Along the square's side.
    tissue: float
    pyramid: bool = True
    description: str | None = None
    openslide_only: bool = False


APERIO = "Aperio Image Library v12\nbenchmark|AppMag = 20|MPP = 0.5"
RECIPES = {
    "half glass": Recipe("spleen.tiff", (1, 4), 16, 0.5),
    "all tissue": Recipe("spleen.tiff", (1, 4), 16, 1.0),
    "90% glass": Recipe("stomach.tiff", (20, 20), 16, 0.1),
    "no pyramid": Recipe("stomach.tiff", (20, 20), 16, 0.5, pyramid=False),
    "Aperio 240 px": Recipe("CMU-1-Small-Region.svs", (4, 4), 2, 0.5, description=APERIO),
    "JPEG 2000, all tissue": Recipe(
        "TCGA-CR-7395-01A-01-TS1.svs", (5, 4), 8, 1.0, description=APERIO
    ),
    "OpenSlide, half glass": Recipe(
        "CMU-1-Small-Region.svs", (4, 4), 2, 0.5, description=APERIO, openslide_only=True
    ),
    "OpenSlide, all tissue": Recipe(
        "CMU-1-Small-Region.svs", (4, 4), 2, 1.0, description=APERIO, openslide_only=True
    ),
}


def build_slide(path, recipe, gigapixels):
    """Write the slide, and return its pixels at level 0.

    The tissue is one rectangle amid the source's own brightest tile. The coarser levels are true
    reductions, encoded anew.
    """
    source = data_folder() / "slides" / recipe.source
    with tifffile.TiffFile(source) as tiff:
        page = tiff.pages.first
        tile, across = page.tilewidth, page.chunked[1]
        content = source.read_bytes()
        raw = [
            content[o : o + n] for o, n in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]
        codec = {
            "compression": page.compression,
            "photometric": "rgb",
            "jpegtables": page.jpegtables,
            "compressionargs": {"outcolorspace": page.photometric.name}
            if page.compression == 7
            else None,
        }
    slide = wsiproc.open_slide(source)

    def pixels(column, row, count=1):
        return slide.read(column * tile, row * tile, count * tile, count * tile)

    n, (left, top) = recipe.tiles, recipe.corner
    whole = [
        (x, y) for y in range(page.imagelength // tile) for x in range(page.imagewidth // tile)
    ]
    glass_at = max(whole[:: len(whole) // 300 + 1], key=lambda at: pixels(*at).min())
    squares = max(round((gigapixels * 1e9) ** 0.5 / tile / 16), 1)  # Of 16 x 16 tiles, a side.
    is_tissue = _rectangle(squares * 16, recipe.tissue)
    patch = np.tile(pixels(left, top, n), (16 // n, 16 // n, 1))
    glass = pixels(*glass_at)

    def level_0():
        for (y, x), tissue in np.ndenumerate(is_tissue):
            column, row = (left + x % n, top + y % n) if tissue else glass_at
            # An Aperio file with a missing tile is left to OpenSlide.
            yield b"" if recipe.openslide_only and x == y == 0 else raw[row * across + column]

    def coarser(step):
        made = {}
        for y in range(0, len(is_tissue), step):
            for x in range(0, len(is_tissue), step):
                mask = is_tissue[y : y + step, x : x + step]
                key = (y % 16, x % 16, mask.tobytes())
                if key not in made:
                    top, left = y % 16 * tile, x % 16 * tile
                    part = patch[top : top + step * tile, left : left + step * tile]
                    inside = mask.repeat(tile, 0).repeat(tile, 1)[..., None]
                    part = np.where(inside, part, np.tile(glass, (step, step, 1)))
                    small = np.asarray(Image.fromarray(part).reduce(step))
                    made[key] = imagecodecs.jpeg8_encode(small, 85, subsampling="420")
                yield made[key]

    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for step in SIDES if recipe.pyramid else SIDES[:1]:
            side = len(is_tissue) * tile // step
            writer.write(
                level_0() if step == 1 else coarser(step),
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(tile, tile),
                description=recipe.description,
                resolution=(2e4 / step, 2e4 / step),
                resolutionunit="centimeter",
                subfiletype=int(step > 1 and not recipe.description),
                metadata=None,
                **(codec if step == 1 else {"compression": "jpeg", "photometric": "rgb"}),
            )
    return (len(is_tissue) * tile) ** 2


def _rectangle(side, share):
    centred = np.abs(np.arange(side) + 0.5 - side / 2) <= side / 2 * share**0.5
    return np.outer(centred, centred)
