"""What a slide's report samples at full resolution: places to look at, and scores."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Floats, Mask
from wsiproc.core.geometry import Box
from wsiproc.core.layers import AREAS, DRAWN, FOUND, Label
from wsiproc.outputs.header import SCORE_STEPS_PER_THRESHOLD
from wsiproc.outputs.scene import Scene
from wsiproc.reports.pictures import READERS

CROP, CELL = 256, 128
#: How many crops of each layer are shown, and the share of a cell that shows it best: a flagged
#: region is judged at its border.
CROPS, OTHER_CROPS = {"blood": (4, 0.7), "anomaly": (4, 0.6), "tissue": (2, 1.0)}, (2, 0.6)
SCORE_CELLS = 160
#: The edges of the histogram's bins, as logarithms to base 2 of the score in thresholds.
OCTAVES = np.arange(-7, 8.01, 0.25)


@dataclass(frozen=True)
class Place:
    layer: Label
    box: Box  #: In the result's level 0.


def places(scene: Scene) -> list[Place]:
    """Crops, well apart, of each layer that shows in the scene of a whole result."""
    whole, rng = scene.result.header.pyramid.box(0), np.random.default_rng(0)
    found: list[Place] = []
    for name in sorted(AREAS, key=lambda name: name == "tissue"):
        count, best = CROPS.get(name, OTHER_CROPS)
        if (layer := DRAWN[name]) not in scene.labels():
            continue
        mask = scene.mask(layer)
        if name == "anomaly" and scene.holds("classes"):  # Blood and ink have their own crops.
            mask &= scene.mask(DRAWN["tissue"])
        shares, side = _cell_shares(mask, scene.level)
        rows, columns = np.nonzero(shares)
        # A little chance, so that the crops are examples and not only extremes.
        merit = (1 - np.abs(shares[rows, columns] - best) / best) * rng.uniform(0.8, 1, len(rows))
        corners = np.column_stack([columns, rows]) * side - (CROP - CELL) // 2
        corners = np.minimum(corners, np.subtract(whole[2:], CROP)).clip(0)
        corners = corners[np.argsort(-merit, kind="stable")]
        # Places that are already shown come last: a small image may have no others.
        seen = np.zeros(len(corners), bool)
        for place in found:
            seen |= np.abs(corners - place.box[:2]).max(axis=1) < CELL
        corners = corners[np.argsort(seen, kind="stable")]
        for _ in range(count):
            if len(corners):
                x, y = corners[0].tolist()
                found.append(Place(layer, Box(x, y, CROP, CROP) & whole))
                distances = np.abs(corners - corners[0]).max(axis=1)
                corners = corners[distances >= max(CROP, max(whole) / 12)]
    return found


def score_histogram(scene: Scene) -> dict[str, NDArray[np.intp]]:
    """The scores of the specimen in a seeded sample of cells, counted by class if that is stored.

    Level 0 is read, because coarser scores are means. The end bins also count outliers.
    """
    result = scene.result
    shares, side = _cell_shares(scene.specimen(), scene.level)
    names = tuple(FOUND) if scene.holds("classes") else ("specimen",)

    def count(cell: list[int]) -> list[NDArray[np.intp]]:
        box = Box(cell[1] * side, cell[0] * side, CELL, CELL) & result.header.pyramid.box(0)
        part = Scene(result, 0, box)
        ratio = part.map("score") / result.fit.threshold
        # Spread each stored step over its width, or the narrow bins would make a comb.
        ratio += (np.random.default_rng(cell).random(ratio.shape) - 0.5) / SCORE_STEPS_PER_THRESHOLD
        octaves = np.log2(ratio.clip(2 ** OCTAVES[0], 2 ** OCTAVES[-1]))
        masks = (part.mask(DRAWN[name]) if name in DRAWN else part.specimen() for name in names)
        return [np.histogram(octaves[mask], OCTAVES)[0] for mask in masks]

    cells = np.random.default_rng(0).permutation(np.argwhere(shares))[:SCORE_CELLS].tolist()
    with ThreadPoolExecutor(READERS) as threads:
        counts = sum(threads.map(count, cells), np.zeros((len(names), len(OCTAVES) - 1), np.intp))
    return dict(zip(names, counts, strict=True))


def _cell_shares(mask: Mask, level: int) -> tuple[Floats, int]:
    """A mask's share of each cell of a grid, and the side of a cell at level 0."""
    step = max(CELL >> level, 1)
    padded = np.pad(mask, [(0, -side % step) for side in mask.shape])
    cells = padded.reshape(len(padded) // step, step, -1, step)
    return cells.sum(axis=(1, 3), dtype=np.uint32) / step**2, step << level
