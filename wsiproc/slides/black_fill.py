"""Unscanned areas that a converter filled with black, which are to be read as white.

Black pen, the surround of an eyepiece and a dark field can be pure black too. A patch of fill is
told from them on level 0: it is wide, and its edges are sharp and run along the rows and columns.
The answer for a pixel is worked out on a fixed grid of cells, so it depends on no read's window.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from cachetools import LRUCache, cached

from wsiproc.core.arrays import Array, Mask, Pixels, Positions
from wsiproc.core.geometry import Box
from wsiproc.core.jit import brief
from wsiproc.slides.levels import Level

#: Grey levels of the brightest channel: the most in fill, the most in JPEG's ringing beside fill,
#: and the least in what was scanned.
PURE, NEAR, LIT = 4, 48, 80
#: In pixels: the least width of a patch away from the slide's border, the length of a straight
#: edge, and how far JPEG rings.
WIDE, RUN, RINGING = 121, 32, 8
#: In a patch of fill, more than this share of the edge is straight and borders a scanned area.
STRAIGHT_SHARE = 0.6
CELL, HALO = 512, 128
#: In a tile of a coarser level, only this many dark patches, the largest, are looked up on level 0.
PATCHES = 16

Cell = tuple[int, int]


class BlackFill:
    def __init__(self, levels: Sequence[Level], read: Callable[[int, Box], Pixels]) -> None:
        """`read` gives the pixels as they are stored."""
        self._levels, self._read = levels, read
        self._cells = Level(levels[0].width, levels[0].height, 1.0, (CELL, CELL))
        self._blank: dict[Cell, bool] = {}
        self._facing: dict[tuple[Cell, Cell], bool] = {}
        self._around = cached(LRUCache(16), lock=threading.Lock())(self._find_around)

    def whitened(self, tile: Pixels, level: int, box: Box) -> Pixels:
        """Whiten the fill in a tile that covers `box` and for which `shows_black` is true."""
        tile = tile[: box.height, : box.width]
        fill = self._on_level_0(box) if level == 0 else self._on_coarser(tile, level, box)
        if fill.all():
            return np.full_like(tile, 255)
        return np.where(fill[..., None], np.uint8(255), tile)

    def _on_level_0(self, box: Box) -> Mask:
        fill = np.zeros((box.height, box.width), bool)
        for cell in self._cells.tiles_in(box):
            part = self._cells.tile_box(*cell) & box
            if self._is_blank(cell):
                fill[part.within(box)] = self._lies_in_fill(cell)
            else:
                fill[part.within(box)] = self._around(cell)[part.within(_window(cell))]
        return fill

    def _on_coarser(self, tile: Pixels, level: int, box: Box) -> Mask:
        """Mask each dark patch of a coarse tile whose deepest point lies over fill on level 0."""
        from scipy import ndimage

        if tile.max() <= PURE:
            middle = box.x + box.width // 2, box.y + box.height // 2
            return np.array([[self._is_fill_under(level, *middle)]])
        brightest = _brightest(tile)
        patches, count = ndimage.label(brightest <= NEAR)
        depth = ndimage.distance_transform_cdt(np.pad(patches > 0, 1))[1:-1, 1:-1]
        pure = np.bincount(patches[brightest <= PURE], minlength=count + 1)
        is_fill = np.zeros(count + 1, bool)
        for patch in np.argsort(-pure, kind="stable")[: min(np.count_nonzero(pure), PATCHES)]:
            y, x = np.unravel_index(np.argmax(depth * (patches == patch)), depth.shape)
            is_fill[patch] = self._is_fill_under(level, box.x + int(x), box.y + int(y))
        return is_fill[patches]

    def _is_fill_under(self, level: int, x: int, y: int) -> bool:
        step = self._levels[level].downsample
        under = Box(int((x + 0.5) * step), int((y + 0.5) * step), 1, 1) & self._cells.box
        return bool(under.area and self._on_level_0(under)[0, 0])

    def _is_blank(self, cell: Cell) -> bool:
        """Whether every pixel of a cell of level 0 is dark."""
        if cell not in self._blank:
            self._blank[cell] = int(self._read(0, self._cells.tile_box(*cell)).max()) <= NEAR
        return self._blank[cell]

    def _lies_in_fill(self, cell: Cell) -> bool:
        """Walk from a blank cell to the edge of its patch, first toward the slide's middle."""
        columns, rows = self._cells.grid
        while True:
            inward = int(np.sign(columns // 2 - cell[0])), int(np.sign(rows // 2 - cell[1]))
            for right, down in filter(any, (inward, *product((-1, 0, 1), repeat=2))):
                here, ahead = cell, (cell[0] + right, cell[1] + down)
                while 0 <= ahead[0] < columns and 0 <= ahead[1] < rows:
                    if not self._is_blank(ahead):
                        return self._faces_fill(ahead, here)
                    here, ahead = ahead, (ahead[0] + right, ahead[1] + down)
            if not any(inward):
                return False
            cell = cell[0] + inward[0], cell[1] + inward[1]

    def _faces_fill(self, cell: Cell, blank: Cell) -> bool:
        if (cell, blank) not in self._facing:
            shared = (self._cells.tile_box(*blank) & _window(cell)).within(_window(cell))
            self._facing[cell, blank] = bool(self._around(cell)[shared].any())
        return self._facing[cell, blank]

    def _find_around(self, cell: Cell) -> Mask:
        """Mask the fill in a cell and in `HALO` pixels around it."""
        from scipy import ndimage

        window = _window(cell)
        box = window & self._cells.box
        brightest = np.zeros((window.height, window.width), np.uint8)  # Black past the border.
        brightest[box.within(window)] = _brightest(self._read(0, box))
        dark = ndimage.maximum_filter(ndimage.minimum_filter(brightest <= NEAR, WIDE), WIDE)
        dark, brightest = dark[box.within(window)], brightest[box.within(window)]
        patches, count = ndimage.label(dark)

        def in_each(marks: Mask, labels: Array = patches) -> Positions:
            return np.bincount(labels[marks], minlength=count + 1)

        edges, straight = np.zeros((2, count + 1), int)
        lit = ndimage.maximum_filter(brightest, RINGING + 1) >= LIT
        for turn in range(4):
            labels, is_lit = np.rot90(patches, turn), np.rot90(lit, turn)
            edge = (labels[:-1] > 0) & (labels[1:] == 0)
            long = ndimage.maximum_filter1d(ndimage.minimum_filter1d(edge, RUN + 1), RUN + 1)
            edges += in_each(edge, labels[:-1])
            straight += in_each(long & is_lit[:-1], labels[:-1])
        is_pure = 8 * in_each(dark & (brightest <= PURE)) >= in_each(dark)
        fill = np.zeros((window.height, window.width), bool)
        found = (is_pure & (straight > STRAIGHT_SHARE * edges))[patches]
        fill[box.within(window)] = ndimage.binary_dilation(
            found, iterations=RINGING, mask=brightest <= NEAR
        )
        return fill


def shows_black(tile: Pixels, level: int, box: Box) -> bool:
    """A quick look at whether a tile, which may be padded past `box`, could hold any fill."""
    return _has_black_run(tile, box.height, box.width, *((2, 1) if level else (48, 4)))


@brief
def _has_black_run(tile: Pixels, height: int, width: int, rows_apart: int, length: int) -> bool:
    """Whether a sampled row or an outer column has `length` dark pixels in turn, at a step of 4."""
    rows = (height + rows_apart - 2) // rows_apart + 1
    for line in range(rows + 2):
        is_row, run, darkest = line < rows, 0, 255
        for at in range(0, width if is_row else height, 4):
            y = min(line * rows_apart, height - 1) if is_row else at
            x = at if is_row else (line - rows) * (width - 1)
            value = max(tile[y, x, 0], tile[y, x, 1], tile[y, x, 2])
            run, darkest = (run + 1, min(darkest, value)) if value <= NEAR else (0, 255)
            if run >= length and darkest <= PURE:
                return True
    return False


def _window(cell: Cell) -> Box:
    return Box(cell[0] * CELL - HALO, cell[1] * CELL - HALO, CELL + 2 * HALO, CELL + 2 * HALO)


def _brightest(rgb: Pixels) -> Pixels:
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
