"""Normalisation of tiles in memory, on one core, beside other libraries.

Install the peers in an environment of their own: see requirements-peers.txt. Set OMP_NUM_THREADS=1.
"""

from functools import partial

import cv2
import numpy as np
import stainx
import torch
import torchstain
from scipy.interpolate import make_interp_spline
from tiatoolbox.tools import stainnorm

import wsiproc
from benchmarks.common import best_time, data_folder, print_table
from tests.measures.public_data import read_clean, read_rgb, read_target

SIZES = (256, 1024)
PHOTO_SHAPE = (3648, 5472)  # As in the LinPICT paper.


def mirrored(rgb, height, width):
    """A crop of `rgb`, continued by reflection where it is too small."""
    rgb = rgb[:height, :width]
    return np.pad(rgb, ((0, height - len(rgb)), (0, width - rgb.shape[1]), (0, 0)), "symmetric")


def as_tensor(rgb):
    return torch.from_numpy(rgb).permute(2, 0, 1).contiguous()


def peers(target):
    """Each peer as a function from a tile to the call that is timed. All refit on every tile."""
    with_numpy = torchstain.normalizers.MacenkoNormalizer(backend="numpy")
    with_torch = torchstain.normalizers.MacenkoNormalizer(backend="torch")
    batched = stainx.Macenko(device="cpu")
    macenko, reinhard = stainnorm.MacenkoNormalizer(), stainnorm.ReinhardNormalizer()
    with_torch.fit(as_tensor(target))
    batched.fit(as_tensor(target)[None])
    for normalizer in (with_numpy, macenko, reinhard):
        normalizer.fit(target.copy())
    return {
        "stainx Macenko": lambda tile: partial(batched.transform, as_tensor(tile)[None]),
        "torchstain Macenko, torch": lambda tile: partial(
            with_torch.normalize, as_tensor(tile), stains=False
        ),
        "torchstain Macenko, NumPy": lambda tile: partial(with_numpy.normalize, tile, stains=False),
        "TIAToolbox Macenko": lambda tile: partial(macenko.transform, tile.copy()),
        "TIAToolbox Reinhard": lambda tile: partial(reinhard.transform, tile.copy()),
    }


def ours(target):
    """The same for wsiproc, each with the kind of peer that it is compared with."""

    def applying(method):
        return lambda tile: partial(wsiproc.fit_normalizer(tile, target, method=method), tile)

    def refitting(method):
        options = {"method": method, "blood": "off"}
        fitted = wsiproc.fit_normalizer(target, target, **options)
        return lambda tile: lambda: wsiproc.fit_normalizer(tile, fitted, **options)(tile)

    return {
        ("wsiproc palette, apply", "Macenko"): applying("palette"),
        ("wsiproc bksvd, apply", "Macenko"): applying("bksvd"),
        ("wsiproc augment", "Macenko"): lambda tile: partial(
            wsiproc.augment, tile, wsiproc.fit(tile), seed=0
        ),
        ("wsiproc macenko, fit and apply", "Macenko"): refitting("macenko"),
        ("wsiproc reinhard, apply", "Reinhard"): applying("reinhard"),
        ("wsiproc reinhard, fit and apply", "Reinhard"): refitting("reinhard"),
    }


def speeds(prepare, images):
    """Megapixels a second at each size, over one tile of each image."""
    for size in SIZES:
        seconds = [best_time(prepare(mirrored(rgb, size, size)), repeats=3) for rgb in images]
        yield size * size / np.mean(seconds) / 1e6


def paper_clusters(rgb, rng, count=3):
    """Steps 1 and 3 of the LinPICT paper: the centres, and the knots by cluster and channel."""
    pixels = rgb.reshape(-1, 3)[rng.integers(rgb.size // 3, size=10_000)].astype(float)
    centres, seen = pixels[:count].copy(), np.zeros(count)
    for _ in range(100):
        batch = pixels[rng.integers(len(pixels), size=1024)]
        labels = np.square(batch[:, None] - centres).sum(axis=-1).argmin(axis=1)
        for k in np.unique(labels):
            seen[k] += (labels == k).sum()
            centres[k] += (batch[labels == k] - centres[k]).sum(axis=0) / seen[k]
    centres = centres[centres[:, 0].argsort()]
    labels = np.square(pixels[:, None] - centres).sum(axis=-1).argmin(axis=1)
    groups = [pixels[labels == k].T for k in range(count)]
    return centres, [
        [
            (-50, 0, np.quantile(v, 0.05), v.mean(), np.quantile(v, 0.95), 260, 300, 400)
            for v in group
        ]
        for group in groups
    ]


def paper_linpict(source, target):
    """The paper's five steps in plain NumPy and SciPy, in strips to bound the memory."""
    rng = np.random.default_rng(0)
    (centres, knots), (_, target_knots) = paper_clusters(source, rng), paper_clusters(target, rng)
    splines = [
        list(map(make_interp_spline, *pair, strict=True))
        for pair in zip(knots, target_knots, strict=True)
    ]
    strips = []
    for strip in np.array_split(source.reshape(-1, 3), 256):
        pixels = strip.astype(float)
        distances = np.square(pixels - centres[:, None]).sum(axis=-1) + 1e-12
        weights = np.exp(-distances / distances.min(axis=0))
        weights /= weights.sum(axis=0)
        mixed = np.zeros_like(pixels)
        for weight, curves in zip(weights, splines, strict=True):
            for channel, curve in enumerate(curves):
                mixed[:, channel] += weight * curve(pixels[:, channel])
        strips.append(np.rint(mixed.clip(0, 255)).astype(np.uint8))
    return np.concatenate(strips).reshape(source.shape)


def time_tiles(data):
    target, images = read_target(data), read_clean(data)[0][::2]
    theirs = {
        name: np.array(list(speeds(prepare, images))) for name, prepare in peers(target).items()
    }
    rows = [(name, *found, "", "") for name, found in theirs.items()]
    for (name, kind), prepare in ours(target).items():
        fastest = np.max([found for peer, found in theirs.items() if kind in peer], axis=0)
        found = np.array(list(speeds(prepare, images)))
        rows.append((name, *found, *(found / fastest)))
    header = (*(f"MP/s, {size} px" for size in SIZES), *(f"times, {size} px" for size in SIZES))
    print_table("Tiles, and times the fastest peer of the same kind", ("", *header), rows)


def time_photo(data):
    photo = mirrored(read_rgb(data / "smears/bccd/BloodImage_00048.jpg"), *PHOTO_SHAPE)
    target = read_rgb(data / "smears/bccd/BloodImage_00000.jpg")

    def linpict(**options):
        return wsiproc.fit_normalizer(photo, target, method="linpict", **options)(photo)

    calls = {
        "the paper's steps in NumPy and SciPy": partial(paper_linpict, photo, target),
        "wsiproc linpict": linpict,
        "wsiproc linpict, as published": partial(linpict, published=True),
    }
    seconds = [best_time(call, repeats=2) for call in calls.values()]
    rows = [(name, taken, seconds[0] / taken) for name, taken in zip(calls, seconds, strict=True)]
    print_table("Fitting and mapping a 20-megapixel photo", ("", "seconds", "times"), rows)


def main():
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    data = data_folder()
    time_tiles(data)
    time_photo(data)


if __name__ == "__main__":
    main()
