"""One pass over a coarse level: the colour of the glass, and where there may be tissue."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Mask, Pixels, Triple
from wsiproc.core.geometry import Box
from wsiproc.core.jit import kernel
from wsiproc.engine.pool import Pool
from wsiproc.masks.glass import may_hold_tissue, measure_glass
from wsiproc.masks.squares import SQUARE, read_squares
from wsiproc.slides.slide import View
from wsiproc.stains.density import WHITE

#: An image of up to this many pixels is looked at whole, in place of an overview and a sample.
SMALL = 2**20
#: The largest downsample of the overview. Beyond it, lone cells and fat fade into the glass.
COARSEST = 17
#: The least downsample of the overview, so that sensor noise is not taken for tissue.
FINEST = 4
#: The side of the piece of the overview that one task reads.
PIECE = 1024
MAX_SQUARES = 200_000


@dataclass(frozen=True)
class Survey:
    glass: Triple | None  #: None when the slide shows none.
    tissue: Mask  #: The squares that may hold tissue.
    side: int  #: Of a square: half a chunk.

    def chunks(self, halo: int = 0) -> Mask:
        """The chunks that hold anything but glass, or lie within a square or the `halo` of it."""
        rows, columns = (-(-size // 2) for size in self.tissue.shape)
        reach = max(-(-halo // self.side), 1)
        padded = np.pad(self.tissue, (reach, reach + 1))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (2 + 2 * reach,) * 2)
        return np.asarray(windows[: 2 * rows : 2, : 2 * columns : 2].any(axis=(2, 3)))


def survey(view: View, pool: Pool) -> Survey:
    """Find the glass and the squares with tissue. The answer depends on no fit."""
    side = view.chunk // 2
    rows, columns = view.grid_shape(side)
    overview = _overview(view)
    step = max(int(PIECE * overview.downsample / (side * view.downsample)), 1)
    pieces = [
        Box(column, row, step, step) & Box(0, 0, columns, rows)
        for row in range(0, rows, step)
        for column in range(0, columns, step)
    ]
    area = view.box.area * (view.downsample / overview.downsample) ** 2
    stride = max(int(area / SQUARE**2 / MAX_SQUARES), 1)
    found = pool.map(_survey_piece, (view, overview, stride), pieces)
    darkest = np.empty((rows, columns, 3), np.uint8)
    for piece, (part, _) in zip(pieces, found, strict=True):
        darkest[piece.within(Box(0, 0, columns, rows))] = part
    glass = measure_glass(np.concatenate([squares for _, squares in found]))
    return Survey(glass, may_hold_tissue(darkest, glass or WHITE), side)


def _overview(view: View) -> View:
    slide = view.slide
    if view.box.area <= SMALL:
        return view
    # A small slide keeps a finer overview, in which gaps in the tissue still show as glass.
    limit = min(COARSEST, view.downsample * (view.box.area / SMALL) ** 0.5 * 2)
    level = slide.levels[slide.coarsest_level(max(limit, view.downsample))]
    factor = max(round(min(FINEST, limit) / level.downsample), 1)
    return slide.reduced(level.downsample * factor)


def _survey_piece(shared: tuple[View, View, int], piece: Box) -> tuple[Pixels, Pixels]:
    """The darkest colour in each square of the piece, and a share of its `read_squares`."""
    view, overview, stride = shared
    side, ratio = view.chunk // 2, view.downsample / overview.downsample

    def spans(
        first: int, count: int, size: int, start: int, shift: int, limit: int
    ) -> NDArray[np.intp]:
        edges = (
            np.minimum(np.arange(first, first + count + 1) * side, size) + start
        ) * ratio - shift
        low = np.floor(edges[:-1]).clip(0, limit - 1)
        return np.column_stack([low, np.ceil(edges[1:]).clip(low + 1, limit)]).astype(np.intp)

    ours, theirs = view.frame, overview.frame
    across = spans(piece.x, piece.width, ours.width, ours.x, theirs.x, theirs.width)
    down = spans(piece.y, piece.height, ours.height, ours.y, theirs.y, theirs.height)
    x, y = int(across[0, 0]), int(down[0, 0])
    box = Box(x, y, int(across[-1, 1]) - x, int(down[-1, 1]) - y)
    unreadable: list[Box] = []
    rgb = overview.read(box, unreadable)
    for part in unreadable:  # Black is never taken for glass, so the finer tiles will be read.
        rgb[part.within(box)] = 0
    return _darkest(rgb, across - x, down - y), read_squares(rgb, stride)


@kernel
def _darkest(rgb: Pixels, across: NDArray[np.intp], down: NDArray[np.intp]) -> Pixels:
    darkest = np.full((len(down), len(across), 3), 255, np.uint8)
    line = np.empty(rgb.shape[1] * 3, np.uint8)
    for row in range(len(down)):
        line[:] = 255
        for y in range(down[row, 0], down[row, 1]):
            pixels = rgb[y].ravel()
            for i in range(len(line)):
                line[i] = min(line[i], pixels[i])
        for column in range(len(across)):
            for x in range(across[column, 0], across[column, 1]):
                for c in range(3):
                    darkest[row, column, c] = min(darkest[row, column, c], line[3 * x + c])
    return darkest
