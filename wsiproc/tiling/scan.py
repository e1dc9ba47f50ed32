"""Measuring every tile of a grid in one pass over the slide, or over a result's masks.

Each chunk is read once. It is cut wherever a tile starts or ends, and the sums of those rectangles
go to every tile that holds them, so an overlapping stride decodes nothing twice.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wsiproc.core.arrays import Floats, Mask, Positions
from wsiproc.core.geometry import Box
from wsiproc.engine.pool import Pool
from wsiproc.engine.progress import Tick, meter
from wsiproc.fitting.model import Fit
from wsiproc.fitting.pixel_maps import map_pixels
from wsiproc.outputs.result import Result
from wsiproc.sampling.survey import Survey
from wsiproc.slides.slide import LEVEL_SLACK, View, apply_marks
from wsiproc.tiling import measures
from wsiproc.tiling.grid import Grid, to_view
from wsiproc.tiling.measures import SUMS, Sums
from wsiproc.tiling.table import DECIMALS, SHARES, Rows, new_rows

#: One task takes a square of this many chunks a side.
BLOCK = 8


class _Axis(NamedTuple):
    """The tiles along one axis, in the pixels that are scanned."""

    starts: Positions
    length: int

    def reaching(self, start: int, count: int) -> slice:
        """The tiles that hold any of these pixels."""
        return slice(*np.searchsorted(self.starts, (start - self.length + 1, start + count)))

    def cut(self, tiles: slice, start: int, count: int) -> tuple[Positions, Positions]:
        """Where the tiles cut these pixels, and the two cuts of each tile as `(2, tiles)`."""
        ends = (self.starts[tiles] - start + np.array([[0], [self.length]])).clip(0, count)
        cuts, places = np.unique(ends, return_inverse=True)
        return cuts, places.reshape(ends.shape)


@dataclass(frozen=True)
class _Scan:
    #: Takes a box and its cuts down and across, and adds to the sums of each rectangle between.
    add: Callable[[Box, Positions, Positions, Sums], None]
    across: _Axis
    down: _Axis

    def tiles_in(self, box: Box) -> tuple[slice, slice]:
        return self.down.reaching(box.y, box.height), self.across.reaching(box.x, box.width)


def scan_slide(
    view: View, grid: Grid, fit: Fit, surveyed: Survey, pool: Pool, tick: Tick | None
) -> Rows:
    """Measure the tiles on the slide's pixels. Glass is skipped as `run` skips it."""
    coefficients = fit.coefficients()

    def add(box: Box, down: Positions, across: Positions, sums: Sums) -> None:
        rgb, marks = view.read_marked(box)
        classes, anomaly = np.empty((2, box.height, box.width), np.uint8)
        no_stains, no_score = np.empty((0, 0, 0), np.int16), np.empty((0, 0), np.int16)
        map_pixels(rgb, box.x, box.y, coefficients, no_stains, no_score, classes, anomaly)
        apply_marks(marks, classes, anomaly)
        measures.count_classes(classes, anomaly, down, across, sums)
        measures.sum_changes(rgb, classes, down, across, sums)

    x, y = grid.positions(view)
    across, down = (_Axis(starts, grid.size) for starts in to_view(view, x, y))
    scan = _Scan(add, across, down)
    needed = surveyed.chunks() & view.squares_in_roi(view.chunk)
    sums = _sum_tiles(scan, list(_blocks(needed, view.chunk, view.box)), pool, tick)
    return _rows(x, y, sums, grid.size, measures.sharpness(sums))


def holds_masks(result: Result, view: View) -> bool:
    """Whether the result has both masks, of the same region and no coarser than the view."""
    return (
        {"classes", "anomaly"} <= set(result.outputs)
        and result.header.settings.get("roi") == view.settings["roi"]
        and result.downsample <= view.downsample * LEVEL_SLACK
    )


def scan_result(view: View, grid: Grid, result: Result, pool: Pool, tick: Tick | None) -> Rows:
    """Measure the tiles' shares on stored masks, without decoding the slide."""
    ratio = view.downsample / result.downsample
    level = int(np.clip(np.log2(ratio * LEVEL_SLACK), 0, len(result.shapes) - 1))

    def add(box: Box, down: Positions, across: Positions, sums: Sums) -> None:
        classes = result.read("classes", box, level)
        if classes.any():
            anomaly = result.read("anomaly", box, level).view(np.uint8)
            measures.count_classes(classes, anomaly, down, across, sums)

    x, y = grid.positions(view)
    stored = view.slide.reduced(result.downsample).scanned()
    length = max(round(grid.size * ratio / 2**level), 1)
    across, down = (_Axis(starts >> level, length) for starts in to_view(stored, x, y))
    whole, side = result.header.pyramid.box(level), BLOCK * result.header.pyramid.chunk
    blocks = [
        [Box(left, top, side, side) & whole]
        for top in range(0, whole.height, side)
        for left in range(0, whole.width, side)
    ]
    sums = _sum_tiles(_Scan(add, across, down), blocks, pool, tick)
    return _rows(x, y, sums, length, np.full(sums.shape[:2], np.nan))


def _blocks(needed: Mask, chunk: int, whole: Box) -> Iterator[list[Box]]:
    for top in range(0, needed.shape[0], BLOCK):
        for left in range(0, needed.shape[1], BLOCK):
            places = np.argwhere(needed[top : top + BLOCK, left : left + BLOCK])
            corners = (np.add(places, (top, left)) * chunk).tolist()
            yield [Box(x, y, chunk, chunk) & whole for y, x in corners]


def _sum_tiles(scan: _Scan, blocks: list[list[Box]], pool: Pool, tick: Tick | None) -> Sums:
    """The `(rows, columns, SUMS)` of the whole grid. The pool's tasks must share this process."""

    def is_used(box: Box) -> bool:  # A long stride steps over some chunks.
        return all(tiles.start < tiles.stop for tiles in scan.tiles_in(box))

    blocks = [used for boxes in blocks if (used := list(filter(is_used, boxes)))]
    sums = np.zeros((len(scan.down.starts), len(scan.across.starts), SUMS), np.int64)
    lock = threading.Lock()

    def add_block(scan: _Scan, boxes: list[Box]) -> None:
        for box in boxes:
            part = _sum_box(scan, box)
            with lock:
                sums[scan.tiles_in(box)] += part

    done = meter(tick, blocks, lambda boxes: sum(box.area for box in boxes))
    pool.map(add_block, scan, blocks, done)
    return sums


def _sum_box(scan: _Scan, box: Box) -> Sums:
    """What the box adds to each tile that reaches into it."""
    rows, columns = scan.tiles_in(box)
    down, (top, bottom) = scan.down.cut(rows, box.y, box.height)
    across, (left, right) = scan.across.cut(columns, box.x, box.width)
    rectangles = np.zeros((len(down), len(across), SUMS), np.int64)
    scan.add(box, down, across, rectangles[1:, 1:])
    above = rectangles.cumsum(axis=0)
    before = (above[bottom] - above[top]).cumsum(axis=1)
    return before[:, right] - before[:, left]


def _rows(x: Positions, y: Positions, sums: Sums, length: int, sharpness: Floats) -> Rows:
    """The tiles row by row, without those of which a part could not be read."""
    rows = new_rows(np.tile(x, len(y)), np.repeat(y, len(x)))
    for index, name in enumerate(SHARES):
        rows[name] = np.round(sums[..., index].ravel() / length**2, DECIMALS)
    rows["sharpness"] = np.round(sharpness.ravel(), DECIMALS)
    return rows[sums[..., measures.N_UNREADABLE].ravel() == 0]
