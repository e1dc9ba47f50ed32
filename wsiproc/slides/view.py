"""A slide at one working resolution. Level-0 coordinates are converted here and nowhere else."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Mask, Pixels
from wsiproc.core.geometry import Box
from wsiproc.masks.classes import CELL, OUTSIDE, UNREADABLE
from wsiproc.slides.resample import average, taps
from wsiproc.slides.roi import Roi

if TYPE_CHECKING:
    from wsiproc.slides.slide import Slide

CHUNK = 512
#: The side of the largest source window that resampling holds in memory.
SOURCE_WINDOW = 2048


@dataclass(frozen=True)
class View:
    """A part of a slide on its own pixel grid. Boxes count from the view's corner."""

    slide: "Slide"
    level: int  #: The level that is read.
    downsample: float  #: Level-0 pixels per pixel of the view.
    canvas: Box  #: The whole slide on this grid.
    frame: Box  #: The part of the canvas that the view shows.
    scale: tuple[float, float] | None = None  #: Level pixels per view pixel, if it is resampled.
    roi: Roi | None = None

    @property
    def box(self) -> Box:
        return Box(0, 0, self.frame.width, self.frame.height)

    @property
    def mpp(self) -> float | None:
        return self.slide.mpp and self.slide.mpp * self.downsample

    @property
    def origin(self) -> tuple[int, int]:
        """The view's corner in level-0 pixels."""
        return self.to_level0(0, 0)

    @property
    def chunk(self) -> int:
        """A side near 512 that holds whole tiles of the file, and whole class cells in a half."""
        width, height = self.slide.levels[self.level].tile
        if self.scale or width != height or width % CELL or width > 2 * CHUNK:
            return CHUNK
        side = width * max(round(CHUNK / width), 1)
        return side if side % (2 * CELL) == 0 else 2 * side

    def to_level0(self, x: float, y: float) -> tuple[int, int]:
        step = self.downsample
        return round((self.frame.x + x) * step), round((self.frame.y + y) * step)

    def from_level0(self, x: float, y: float) -> tuple[int, int]:
        """The view's nearest pixel to a level-0 position."""
        step = self.downsample
        return round(x / step) - self.frame.x, round(y / step) - self.frame.y

    def scanned(self, roi: Roi | None = None) -> "View":
        """The view of the slide's scanned bounds, limited to `roi`."""
        x, y, width, height = (round(value / self.downsample) for value in self.slide.bounds)
        frame = Box(x, y, width, height) & self.canvas
        if self.slide.bounds == self.slide.levels[0].box or not frame.area:
            frame = self.canvas
        return replace(self, frame=frame, roi=roi)

    def read(self, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        """A new `(y, x, 3)` array, white past the slide's edge.

        Bad tiles are white too, and are listed in `unreadable`, if that is given or the slide was
        opened to skip them.
        """
        wanted = Box(box.x + self.frame.x, box.y + self.frame.y, box.width, box.height)
        inside = wanted & self.canvas
        bad: list[Box] | None = None if unreadable is None and not self.slide.skip_bad_tiles else []
        if inside == wanted and inside.area:
            pixels = self._read_inside(inside, bad)
        else:
            pixels = np.full((box.height, box.width, 3), 255, np.uint8)
            if inside.area:
                pixels[inside.within(wanted)] = self._read_inside(inside, bad)
        if unreadable is not None and bad:
            unreadable += [Box(x - self.frame.x, y - self.frame.y, w, h) for x, y, w, h in bad]
        return pixels

    def read_marked(self, box: Box) -> tuple[Pixels, Pixels | None]:
        """The pixels, and their marks if any has one: `OUTSIDE`, `UNREADABLE`, or else 0."""
        unreadable: list[Box] = []
        pixels = self.read(box, unreadable if self.slide.skip_bad_tiles else None)
        outside = self.outside(box)
        if not unreadable and (outside is None or not outside.any()):
            return pixels, None
        marks = np.zeros((box.height, box.width), np.uint8)
        for part in unreadable:
            marks[(part & box).within(box)] = UNREADABLE
        if outside is not None:
            np.putmask(marks, outside, OUTSIDE)
        return pixels, marks

    def grid_shape(self, side: int) -> tuple[int, int]:
        """The rows and columns of squares of this side that cover the view."""
        return -(-self.frame.height // side), -(-self.frame.width // side)

    def squares_in_roi(self, side: int) -> Mask:
        """Which of those squares lie in the ROI, at least in part."""
        if self.roi is None:
            return np.ones(self.grid_shape(side), bool)
        return self.roi.touches(*self._roi_grid(self.box, side), self.grid_shape(side))

    def outside(self, box: Box) -> Mask | None:
        """Which pixels lie outside the ROI; None without one."""
        if self.roi is None:
            return None
        return ~self.roi.mask(*self._roi_grid(box, 1), (box.height, box.width))

    def to_dask(self) -> Any:
        import dask.array as da
        from dask.base import tokenize

        side = 4 * self.chunk
        chunks = da.core.normalize_chunks((side, side, 3), (self.box.height, self.box.width, 3))
        slide = self.slide
        identity = (slide.path, slide.settings, slide.skip_bad_tiles, self.downsample, self.frame)
        name = f"slide-{tokenize(identity)}"
        meta = np.empty((0, 0, 0), np.uint8)
        return da.map_blocks(self._read_dask_block, chunks=chunks, meta=meta, name=name)

    def _read_dask_block(self, block_info: Any = None) -> Pixels:
        (top, bottom), (left, right), _ = block_info[None]["array-location"]
        return self.read(Box(left, top, right - left, bottom - top))

    def _roi_grid(self, box: Box, side: int) -> tuple[float, float, float]:
        """A box's corner and a square's side as QuPath counts them."""
        step, (left, top) = self.downsample, self.slide.qupath_origin
        x, y = (self.frame.x + box.x) * step, (self.frame.y + box.y) * step
        return x - left, y - top, side * step

    def _read_inside(self, box: Box, bad: list[Box] | None) -> Pixels:
        if self.scale is None:
            return self.slide.read_level(self.level, box, bad)
        side = max(int(SOURCE_WINDOW / max(self.scale)), 1)
        if max(box.width, box.height) <= side:
            return self._resample(box, self.scale, bad)
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        for y in range(box.y, box.y + box.height, side):
            for x in range(box.x, box.x + box.width, side):
                part = Box(x, y, side, side) & box
                pixels[part.within(box)] = self._resample(part, self.scale, bad)
        return pixels

    def _resample(self, box: Box, scale: tuple[float, float], bad: list[Box] | None) -> Pixels:
        level = self.slide.levels[self.level]
        across = taps(box.x, box.width, scale[0], level.width)
        down = taps(box.y, box.height, scale[1], level.height)
        found: list[Box] = []
        window = Box(across.start, down.start, across.size, down.size)
        source = self.slide.read_level(self.level, window, None if bad is None else found)
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        average(source, across, down, pixels)
        if bad is not None:
            for x, y, width, height in found:
                left, top = int(x / scale[0]), int(y / scale[1])
                right, bottom = np.ceil(np.divide((x + width, y + height), scale)).astype(int)
                bad.append(Box(left, top, right - left, bottom - top) & box)
        return pixels


def apply_marks(marks: Pixels | None, classes: Pixels, *others: NDArray[Any]) -> None:
    """Give marked pixels their class, and zeros in the other maps, whose last axes are `(y, x)`."""
    if marks is not None:
        marked = marks != 0
        np.copyto(classes, marks, where=marked)
        for planes in others:
            planes *= ~marked
