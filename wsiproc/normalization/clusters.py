"""The colour clusters of a blood smear: steps 1 and 3 of LinPICT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Floats, Pixels, Positions, Triple
from wsiproc.core.errors import NoTissueError
from wsiproc.core.jit import kernel
from wsiproc.core.options import MAX_CLUSTERS, MIN_CLUSTERS
from wsiproc.fitting.sample import Sample
from wsiproc.stains.density import triple

STEADY_PIXELS, PUBLISHED_PIXELS = 50_000, 10_000
MAX_ROUNDS = 100
BATCH_PIXELS = 1024
#: The grey level of black, and the least share of black pixels that is an eyepiece's surround.
BLACK, SURROUND_SHARE = 40, 0.02
#: Clusters within this many grey levels in every channel are the noise and shading of bare glass.
MIN_CONTRAST = 12
#: A cluster of fewer pixels is a speck, and no sign of cells.
MIN_MEMBERS = 20


@dataclass(frozen=True)
class Cluster:
    """Where a cluster lies, and the 5% quantile, mean and 95% quantile of its pixels."""

    centre: Triple
    low: Triple
    mean: Triple
    high: Triple


@dataclass(frozen=True)
class ClusterProfile:
    """The colour clusters of one smear, sorted by their level of red."""

    clusters: tuple[Cluster, ...]
    scale: Triple  #: Multiplies each channel before distances are taken.
    published: bool
    surround: Triple | None = None  #: The colour around the field of an eyepiece, if one shows.

    def __post_init__(self) -> None:
        if not MIN_CLUSTERS <= len(self.clusters) <= MAX_CLUSTERS:
            raise ValueError(f"there must be {MIN_CLUSTERS} to {MAX_CLUSTERS} clusters")
        levels = np.array([(c.centre, c.low, c.mean, c.high) for c in self.clusters])
        if not ((levels >= 0) & (levels <= 255)).all():
            raise ValueError("the colours of a cluster must lie between 0 and 255")
        if not all(0 <= level <= 255 for level in self.surround or ()):
            raise ValueError("the colour of the surround must lie between 0 and 255")
        if not all(1 / 255 <= factor <= 1 for factor in self.scale):
            raise ValueError("the scale must lie between 1/255 and 1")


def fit_clusters(
    samples: Sequence[Sample], count: int, published: bool, seed: int
) -> ClusterProfile:
    """Cluster the samples, glass included, with equal weights."""
    rng = np.random.default_rng(seed)
    each = -(-(PUBLISHED_PIXELS if published else STEADY_PIXELS) // len(samples))
    fields, surrounds = zip(*(_field(_draw(sample, each, rng)) for sample in samples), strict=True)
    pixels = np.concatenate([np.resize(field, (each, 3)) for field in fields]).astype(float)
    dark = np.concatenate(surrounds)
    surround = triple(dark.mean(axis=0)) if len(dark) else None
    # At unit variance a colour cast, which scales the channels, leaves the clusters as they were.
    scale = np.ones(3) if published else 1 / np.maximum(pixels.std(axis=0), 1)
    points = pixels * scale
    centres = _mini_batch(points, count, rng) if published else _lloyd(points, count)
    centres = centres[np.argsort(centres[:, 0], kind="stable")]
    labels = _assign(points, centres)[0]
    centres = (centres / scale).clip(0, 255)
    members = [pixels[labels == k] for k in range(count)]
    sizes = np.bincount(labels, minlength=count)
    if np.ptp(centres[sizes >= MIN_MEMBERS], axis=0).max() < MIN_CONTRAST:
        raise NoTissueError("no tissue found: the image is all one colour; choose one with cells")
    if (filled := np.count_nonzero(sizes)) < count:
        raise NoTissueError(f"too few colours for {count} clusters; pass --clusters {filled}")
    clusters = tuple(map(_cluster, centres, members, strict=True))
    return ClusterProfile(clusters, triple(scale), published, surround)


def _draw(sample: Sample, count: int, rng: np.random.Generator) -> Pixels:
    """Random valid pixels, enough to leave `count` when much of the image is surround."""
    pixels = sample.rgb.reshape(-1, 3)
    places = len(pixels) if sample.valid is None else np.flatnonzero(sample.valid)
    if not np.size(places) or not len(pixels):
        raise NoTissueError("no tissue found: there are no pixels to fit; check the region")
    return pixels.take(rng.choice(places, 3 * count), axis=0)


def _field(pixels: Pixels) -> tuple[Pixels, Pixels]:
    """The pixels of the lit field, and those of any black surround."""
    brightest = np.maximum(np.maximum(pixels[:, 0], pixels[:, 1]), pixels[:, 2])
    lit = brightest > BLACK
    if not lit.any():
        raise NoTissueError("no tissue found: the image is black; choose one with cells")
    if lit.mean() > 1 - SURROUND_SHARE:
        return pixels[lit], pixels[:0]
    # Glare lights up parts of the surround, but to well under half of the glass.
    lit &= brightest > np.quantile(brightest[lit], 0.9) / 2
    return pixels[lit], pixels[~lit]


def _cluster(centre: Floats, members: Floats) -> Cluster:
    low, high = np.quantile(members, (0.05, 0.95), axis=0)
    return Cluster(triple(centre), triple(low), triple(members.mean(axis=0)), triple(high))


def _lloyd(points: Floats, count: int) -> Floats:
    """Full k-means from centres spaced evenly between dark and bright, so that no seed matters."""
    dark, bright = np.quantile(points, (0.002, 0.95), axis=0)
    centres = np.linspace(dark, bright, count)
    for _ in range(MAX_ROUNDS):
        _, sums, sizes, farthest = _assign(points, centres)
        moved = sums / np.maximum(sizes, 1)[:, None]
        if not sizes.all():
            moved[sizes.argmin()] = points[farthest]
        if np.abs(moved - centres).max() < 1e-4:
            break
        centres = moved
    return centres


def _mini_batch(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Sculley, "Web-scale k-means clustering" (2010), from a k-means++ start."""
    centres = points[:1]
    for _ in range(count - 1):
        chances = np.square(points - centres[_assign(points, centres)[0]]).sum(axis=1) + 1e-9
        centres = np.vstack([centres, rng.choice(points, p=chances / chances.sum())])
    seen = np.zeros((count, 1))
    for _ in range(MAX_ROUNDS):
        _, sums, sizes, _ = _assign(points[rng.integers(len(points), size=BATCH_PIXELS)], centres)
        seen += sizes[:, None]
        centres += (sums - sizes[:, None] * centres) / np.maximum(seen, 1)
    return centres


@kernel
def _assign(points: Floats, centres: Floats) -> tuple[Positions, Floats, Floats, int]:
    """Each point's nearest centre, each centre's sum and count, and the worst-served point."""
    labels = np.empty(len(points), np.intp)
    sums, sizes = np.zeros((len(centres), 3)), np.zeros(len(centres))
    farthest, worst = 0, 0.0
    for i in range(len(points)):
        red, green, blue = points[i, 0], points[i, 1], points[i, 2]
        label, nearest = 0, np.inf
        for k in range(len(centres)):
            distance = (
                (red - centres[k, 0]) ** 2
                + (green - centres[k, 1]) ** 2
                + (blue - centres[k, 2]) ** 2
            )
            label, nearest = (k if distance < nearest else label), min(distance, nearest)
        labels[i] = label
        sizes[label] += 1
        sums[label, 0] += red
        sums[label, 1] += green
        sums[label, 2] += blue
        if nearest > worst:
            farthest, worst = i, nearest
    return labels, sums, sizes, farthest
