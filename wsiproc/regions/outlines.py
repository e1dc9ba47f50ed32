"""The outlines of a mask of any size, as valid polygons with their holes.

Outlines run through the midpoints of pixel edges (marching squares), so no two rings touch and
every pixel's centre lies on its own side. The mask is traced a block at a time. A region within
one block is given at once; the arcs of the others wait on disk, and are joined at the end.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray
from scipy import ndimage, sparse

from wsiproc.core.arrays import Mask
from wsiproc.core.geometry import Box

BLOCK = 1024

#: `(n, 2)`: x and y in half pixels from the mask's corner.
Points = NDArray[np.int32]
#: A closed ring, as consecutive runs of points. The last point repeats the first.
Ring = Iterable[Points]
#: A shell, then its holes. As with `groupby`, use each polygon up before asking for the next.
Polygon = Iterable[Ring]


class _Arc(NamedTuple):
    """The piece of a ring that lies in one block."""

    part: int  #: The label, within the block, of the connected pixels that the arc borders.
    area: int  #: The arc's term of the shoelace sum, in eighths of a pixel. Holes sum to under 0.
    points: Points


def outlines(
    read: Callable[[Box], Mask], whole: Box, min_area: float = 0, block: int = BLOCK
) -> Iterator[Polygon]:
    """The 4-connected regions of a mask, less the rings that enclose under `min_area` pixels."""
    with closing(sqlite3.connect("")) as database:  # An empty name gives a temporary file.
        crossing = _Crossing(database, whole.width, block)
        # Blocks share their edge pixels, and a frame of empty ones closes every ring.
        for y in range(-1, whole.height, block):
            for x in range(-1, whole.width, block):
                box = Box(x, y, min(block, whole.width - x) + 1, min(block, whole.height - y) + 1)
                mask = np.zeros((box.height, box.width), bool)
                if (inside := box & whole).area:
                    mask[inside.within(box)] = read(inside)
                if not mask.any():
                    continue
                parts, _ = ndimage.label(mask)
                numbers = crossing.add_block(parts, box)
                for part, arcs in groupby(_trace(parts, box, whole), itemgetter(0)):
                    if part in numbers:
                        crossing.add_arcs(numbers[part], arcs)
                    elif rings := [[arc.points] for arc in arcs if abs(arc.area) >= 8 * min_area]:
                        yield rings
        yield from crossing.polygons(8 * min_area)


def _trace(parts: NDArray[np.int32], box: Box, whole: Box) -> Iterator[_Arc]:
    """A block's arcs, in the order of their parts, each part's shell first."""
    tracer = contour_generator(z=parts > 0, line_type="ChunkCombinedOffset", corner_mask=False)
    (found,), (offsets,) = tracer.lines(0.5)  # type: ignore[misc]
    if found is None or offsets is None:
        return
    local = np.rint(2 * found).astype(np.int64)
    starts, ends = offsets[:-1].astype(np.intp), offsets[1:].astype(np.intp) - 1
    # An arc starts between two pixels, of which one is empty.
    x, y = local[starts].T
    owners = parts[y // 2, x // 2] + parts[(y + 1) // 2, (x + 1) // 2]

    points = local + np.array([2 * box.x + 1, 2 * box.y + 1])
    x, y = points.T
    terms = x * np.roll(y, -1) - np.roll(x, -1) * y
    terms[ends] = 0
    areas = np.add.reduceat(terms, starts)

    steps = np.diff(points, axis=0, append=0)
    kept = (steps != np.roll(steps, 1, axis=0)).any(axis=1)
    # The last row and column may stand for less than a whole pixel, so lines bend there.
    kept |= (x == 2 * whole.width - 2) | (y == 2 * whole.height - 2)
    kept[starts] = kept[ends] = True
    corners, cuts = points[kept].astype(np.int32), [0, *np.cumsum(kept)[ends].tolist()]
    for i in np.lexsort((-areas, owners)).tolist():
        yield _Arc(int(owners[i]), int(areas[i]), corners[cuts[i] : cuts[i + 1]])


class _Crossing:
    """Collects the parts that reach the edge of their block, and joins their arcs into rings."""

    def __init__(self, database: sqlite3.Connection, width: int, block: int) -> None:
        self._database, self._block = database, block
        database.executescript(
            """
            CREATE TABLE arc (start INTEGER PRIMARY KEY, stop, part, area, points);
            CREATE TABLE joined (start INTEGER PRIMARY KEY);
            CREATE TABLE ring (region, area, start);
            """
        )
        self._count = 1
        self._links = [np.empty((2, 0), np.int32)]  #: Pairs of parts that share a pixel.
        #: The parts on the bottom edge of the last block in each column. `_left` has a right edge.
        self._above = np.zeros((width // block + 1, block + 1), np.int32)
        self._left = np.zeros(block + 1, np.int32)

    def add_block(self, parts: NDArray[np.int32], box: Box) -> dict[int, int]:
        """Number the parts on a block's edges globally, and link them to those next to them."""
        edges = parts[0], parts[:, 0], parts[-1], parts[:, -1]
        reaching = np.setdiff1d(np.concatenate(edges), [0])
        numbers = np.zeros(parts.max() + 1, np.int32)
        numbers[reaching] = self._count + np.arange(len(reaching))
        self._count += len(reaching)
        top, left, bottom, right = (numbers[edge] for edge in edges)
        above = self._above[(box.x + 1) // self._block, : box.width]
        for own, other in (top, above), (left, self._left[: box.height]):
            self._links.append(np.unique([own[own > 0], other[own > 0]], axis=1))
        above[:], self._left[: box.height] = bottom, right
        return dict(zip(reaching.tolist(), numbers[reaching].tolist(), strict=True))

    def add_arcs(self, part: int, arcs: Iterable[_Arc]) -> None:
        # A point's two 32-bit halves, read as one number, are its key.
        rows = (
            (*points[[0, -1]].view(np.int64).ravel().tolist(), part, area, points.tobytes())
            for _, area, points in arcs
        )
        self._database.executemany("INSERT INTO arc VALUES (?, ?, ?, ?, ?)", rows)

    def polygons(self, min_area: float) -> Iterator[Polygon]:
        first, second = np.concatenate(self._links, axis=1)
        graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (self._count,) * 2)
        _, regions = sparse.csgraph.connected_components(graph, directed=False)
        execute = self._database.execute
        for start, part in execute("SELECT start, part FROM arc"):
            if not execute("SELECT 1 FROM joined WHERE start = ?", (start,)).fetchone():
                total = 0
                for key, area, _ in self._chain(start):
                    execute("INSERT INTO joined VALUES (?)", (key,))
                    total += area
                if abs(total) >= min_area:
                    execute("INSERT INTO ring VALUES (?, ?, ?)", (int(regions[part]), total, start))
        rings = execute("SELECT region, start FROM ring ORDER BY region, area DESC, start")
        for _, region in groupby(rings, itemgetter(0)):
            yield (self._ring(start) for _, start in region)

    def _ring(self, start: int) -> Ring:
        for key, _, data in self._chain(start):
            yield np.frombuffer(data, np.int32).reshape(-1, 2)[int(key != start) :]

    def _chain(self, start: int) -> Iterator[tuple[int, int, bytes]]:
        """The key, area and points of each arc of a ring, from the one at `start`."""
        key, query = start, "SELECT stop, area, points FROM arc WHERE start = ?"
        while True:
            stop, area, data = self._database.execute(query, (key,)).fetchone()
            yield key, area, data
            if (key := stop) == start:
                return
