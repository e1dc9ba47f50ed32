"""Tiles of real slides on one core, beside OpenSlide and torchstain; how sharpness ranks blur.

Install the peers in an environment of their own: see requirements-peers.txt. Set OMP_NUM_THREADS=1.
"""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openslide
from PIL import Image

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import best_time, data_folder, print_table
from tests.measures.public_data import read_target
from tests.measures.sharpness import BLURS, SIZE, real_tiles, sharpness_of

CASES = {
    "stomach": ("stomach.tiff", {}),
    "bowel": ("bowel.tiff", {}),
    "spleen": ("spleen.tiff", {}),
    "Aperio, 240 px tiles": ("CMU-1-Small-Region.svs", {}),
    "Aperio, JPEG 2000": ("TCGA-CR-7395-01A-01-TS1.svs", {}),
    "stomach at 0.6 µm/px, from 0.25": ("stomach.tiff", {"source_mpp": 0.25, "mpp": 0.6}),
}
MOST_TILES = 100
ROUNDS = 3


def openslide_tiles(path, table, normalize=None):
    """The usual loader: the best level, resized if need be. A new handle has an empty cache."""
    slide = openslide.OpenSlide(path)

    def read(index):
        x, y, extent = table[["x", "y", "extent"]][index].item()
        level = slide.get_best_level_for_downsample(extent / SIZE)
        side = round(extent / slide.level_downsamples[level])
        image = slide.read_region((x, y), level, (side, side)).convert("RGB")
        if side != SIZE:
            image = image.resize((SIZE, SIZE), Image.Resampling.BOX)
        return np.array(image) if normalize is None else normalize(np.array(image))

    return read


def our_tiles(path, scratch, **options):
    """Under a new name the slide is opened anew, so no decoded tile is left from a round before."""
    link = Path(scratch, f"{time.perf_counter_ns()}{path.suffix}")
    link.symlink_to(path.resolve())
    return wsiproc.tiles(link, SIZE, workers=1, **options).__getitem__


def rates(openers, order):
    """Tiles a second for each loader: the best of rounds in which they take turns."""
    seconds = np.empty((ROUNDS, len(openers)))
    for turn, index in np.ndindex(seconds.shape):
        read = openers[index]()
        start = time.perf_counter()
        for tile in order:
            read(tile)
        seconds[turn, index] = time.perf_counter() - start
    return len(order) / seconds.min(axis=0)


def fastest_torchstain(target, sample):
    """torchstain's Macenko normaliser, with whichever of its backends is faster here."""
    import torch
    import torchstain

    def as_tensor(rgb):
        return torch.from_numpy(rgb).permute(2, 0, 1)

    def fitted(backend, convert):
        normalizer = torchstain.normalizers.MacenkoNormalizer(backend=backend)
        normalizer.fit(convert(target))
        return lambda rgb: normalizer.normalize(convert(rgb), stains=False)[0]

    torch.set_num_threads(1)
    backends = fitted("numpy", np.asarray), fitted("torch", as_tensor)
    return min(backends, key=lambda call: best_time(partial(call, sample)))


def time_items(data, scratch):
    target = read_target(data)
    goal, peer = wsiproc.fit(target), fastest_torchstain(target, target[:SIZE, :SIZE].copy())
    rows = []
    slides = {name: (data / "slides" / file, options) for name, (file, options) in CASES.items()}
    # The real Aperio slide fits into either reader's cache, which flatters shuffled reading.
    build_slide(large := Path(scratch, "large.svs"), RECIPES["Aperio 240 px"], gigapixels=0.25)
    for name, (path, options) in (slides | {"Aperio, 240 px, repeated": (large, {})}).items():
        found = wsiproc.tiles(path, SIZE, target=goal, workers=1, **options)
        found[0]  # Loads the kernels.
        given = {"fit": found.fits, "coords": found.table, "target": goal, **options}
        openers = (
            partial(our_tiles, path, scratch=scratch, **given),
            partial(openslide_tiles, path, found.table),
            partial(openslide_tiles, path, found.table, peer),
        )
        orders = {
            "in order": np.arange(len(found)),
            "shuffled": np.random.default_rng(0).permutation(len(found)),
        }
        for how, order in orders.items():
            ours, *theirs = rates(openers, order[:MOST_TILES])
            rows.append(
                (name, how, *map(round, (ours, *theirs)), *(ours / rate for rate in theirs))
            )
    loaders = ("wsiproc, normalised", "OpenSlide, raw", "OpenSlide and torchstain")
    header = ("slide", "order", *loaders, "times raw", "times torchstain")
    print_table("Tiles of 256 px a second", header, rows)


def time_start(data, scratch):
    path = data / "slides/stomach.tiff"
    found, result = wsiproc.tiles(path), wsiproc.run(path, Path(scratch, "stomach.zarr"))
    starts = {
        "nothing": {},
        "nothing, stride 64": {"stride": 64},
        "fit": {"fit": found.fits},
        "result": {"result": result},
        "fit and coords": {"fit": found.fits, "coords": found.table},
    }
    rows = [
        (name, best_time(partial(wsiproc.tiles, path, normalize=True, workers=1, **given), 2))
        for name, given in starts.items()
    ]
    print_table("Making the dataset of a 222-megapixel slide", ("given", "seconds"), rows)


def rank_blur(data, scratch):
    tiles, rows = list(real_tiles(data)), []
    for quality in (None, 80):
        found = np.array([sharpness_of(rgb, quality) for rgb in tiles])
        sharp = found[:, 0]
        for sigma, blurred in zip((0, *BLURS), found.swapaxes(0, 1), strict=True):
            own = f"{np.sum(sharp.min(axis=1) > blurred.max(axis=1))} of {len(tiles)}"
            any_pair = f"{np.mean(sharp.reshape(-1, 1) > blurred.ravel()):.1%}"
            spread = "{:.2f} ({:.2f} to {:.2f})".format(*np.percentile(blurred, (50, 5, 95)))
            rows.append((quality or "none", sigma, spread, *((own, any_pair) if sigma else "--")))
    header = ("JPEG", "blur, px", "median (5% to 95%)", "above own copies", "above any tile's")
    print_table("Sharpness, at a quarter to twice the stain", header, rows)


def main(names=()):
    parts = {"items": time_items, "start": time_start, "sharpness": rank_blur}
    with TemporaryDirectory() as scratch:
        for name in names or parts:
            parts[name](data_folder(), scratch)


if __name__ == "__main__":
    main(sys.argv[1:])
