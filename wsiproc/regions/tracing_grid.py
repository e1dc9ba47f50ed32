"""The resolution of an export: a stored level as it is, or a vote over a finer one."""

from dataclasses import dataclass
from math import log2

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Pixels
from wsiproc.core.errors import UsageError
from wsiproc.core.geometry import Box
from wsiproc.core.layers import FOUND
from wsiproc.outputs.result import Result
from wsiproc.slides.slide import MAX_ENLARGEMENT

#: The default level is the finest within both limits. An edge between two classes gives at most
#: one point to the outline of each.
MAX_EDGES, MAX_PIXELS = 500_000, 2**25
#: A vote counts at least this many stored pixels along a side, where level 0 has them.
VOTERS = 3


@dataclass(frozen=True)
class TracingGrid:
    result: Result
    level: int  #: The level that is read.
    factor: float = 1  #: That level's pixels per pixel of the grid.

    @property
    def scale(self) -> float:
        """Pixels of the result's level 0 per pixel of the grid."""
        return self.factor * 2**self.level

    @property
    def box(self) -> Box:
        pyramid = self.result.header.pyramid
        if self.factor == 1:
            return pyramid.box(self.level)
        width, height = (max(round(side / self.scale), 1) for side in pyramid.box(0)[2:])
        return Box(0, 0, width, height)

    def read(self, layer: str, box: Box) -> Pixels:
        """A mask's values. In a vote the commonest wins; values outside `FOUND` count as 0."""
        if self.factor == 1:
            return self.result.read(layer, box, self.level).view(np.uint8)
        stored = self.result.header.pyramid.box(self.level)
        x, y = self._cuts(box.x, box.width), self._cuts(box.y, box.height)
        window = Box(int(x[0]), int(y[0]), int(x[-1] - x[0]), int(y[-1] - y[0])) & stored
        values = self.result.read(layer, window, self.level).view(np.uint8)
        found = np.array([label.value for label in FOUND.values()], np.uint8)
        voters = ~np.isin(values, found), *(values == value for value in found)
        rows = (np.add.reduceat(mask, y[:-1] - y[0], 0, np.uint32) for mask in voters)
        votes = [np.add.reduceat(row, x[:-1] - x[0], 1) for row in rows]
        return np.insert(found, 0, 0)[np.argmax(votes, axis=0)]

    def _cuts(self, start: int, count: int) -> NDArray[np.intp]:
        return (np.arange(start, start + count + 1) * self.factor + 0.5).astype(np.intp)


def grid_at(result: Result, mpp: float, result_mpp: float) -> TracingGrid:
    scale = mpp / result_mpp
    if scale < 1 / MAX_ENLARGEMENT:
        raise UsageError(
            f"{result.path}: was made at {result_mpp:.4g} µm/px, so {mpp:g} would enlarge it by "
            f"over 10%; ask for {result_mpp:.4g} or more"
        )
    if scale > max(result.shapes[0]):
        raise UsageError(f"{result.path}: is smaller than one pixel of {mpp:g} µm")
    level = min(int(log2(max(scale / VOTERS, 1))), len(result.shapes) - 1)
    return TracingGrid(result, level, max(scale / 2**level, 1))


def default_grid(result: Result, layers: set[str]) -> TracingGrid:
    """The finest stored level whose outlines stay light enough to work with in a viewer."""
    chosen = TracingGrid(result, len(result.shapes) - 1)
    while chosen.level:
        finer = TracingGrid(result, chosen.level - 1)
        if finer.box.area > MAX_PIXELS or sum(_edges(finer, name) for name in layers) > MAX_EDGES:
            break
        chosen = finer
    return chosen


def _edges(grid: TracingGrid, layer: str) -> int:
    mask = grid.read(layer, grid.box)
    return int(np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(np.diff(mask)))
