"""`Slide`, and `View`: a slide at one resolution. Level-0 coordinates are converted only here."""

import copy
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from PIL import Image

from wsiproc.core.arrays import AnyArray, Array, ImageArray, Mask, Pixels
from wsiproc.core.checks import level_or_mpp, positive
from wsiproc.core.declaring import documented
from wsiproc.core.errors import SlideError, UsageError
from wsiproc.core.files import PathLike
from wsiproc.core.geometry import Box
from wsiproc.core.layers import CELL, OUTSIDE, UNREADABLE
from wsiproc.core.options import OpenOptions
from wsiproc.core.sheets import sheet_png
from wsiproc.outputs.layout import Pyramid
from wsiproc.slides.handle import SlideHandle
from wsiproc.slides.resample import average, taps
from wsiproc.slides.roi import Roi

MAX_ENLARGEMENT = 1.1
#: A coarser level serves a resolution that it misses by up to this factor.
LEVEL_SLACK = 1.05
#: A level this close to the resolution asked for is read as it is.
SAME_RESOLUTION = 1e-3
MAX_READ_PIXELS = 2**32
CHUNK = 512
#: The side of the largest source window that resampling holds in memory.
SOURCE_WINDOW = 2048


@dataclass(frozen=True)
class View:
    """A part of a slide on its own pixel grid. Boxes count from the view's corner."""

    slide: Slide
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

    @property
    def pyramid(self) -> Pyramid:
        """The shape of an output that covers the view."""
        size, corner = self.box[2:], self.slide.qupath_origin
        return Pyramid(*size, self.chunk, self.mpp, self.downsample, self.origin, corner)

    @property
    def settings(self) -> dict[str, object]:
        """All that decides its pixels, for telling one run from another."""
        roi = self.roi and self.roi.digest
        return {**self.slide.settings, "downsample": self.downsample, "roi": roi}

    def to_level0(self, x: float, y: float) -> tuple[int, int]:
        step = self.downsample
        return round((self.frame.x + x) * step), round((self.frame.y + y) * step)

    def from_level0(self, x: float, y: float) -> tuple[int, int]:
        """The view's nearest pixel to a level-0 position."""
        step = self.downsample
        return round(x / step) - self.frame.x, round(y / step) - self.frame.y

    def scanned(self, roi: Roi | None = None) -> View:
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

    def to_dask(self) -> AnyArray:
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


class Slide(SlideHandle):
    """A slide, image or array. It pickles small, and reopens its file in each process."""

    def __repr__(self) -> str:
        level = self.levels[0]
        return f"<Slide {self.name!r}: {level.width} x {level.height}, {self.mpp} µm/px>"

    def _repr_png_(self) -> bytes:
        known = "resolution unknown" if self.mpp is None else f"{self.mpp:.4g} microns per pixel"
        caption = f"{self.levels[0].width:,} x {self.levels[0].height:,} px, {known}"
        return sheet_png([(caption, Image.fromarray(self.thumbnail(640)))])

    def read(
        self,
        x: float,
        y: float,
        width: int,
        height: int,
        level: int | None = None,
        *,
        mpp: float | None = None,
    ) -> Pixels:
        """`(height, width, 3)` uint8 pixels from the level-0 position `(x, y)`.

        What was never scanned, or lies past the edge, is white.
        """
        whole = all(isinstance(size, Integral) and size >= 0 for size in (width, height))
        if not whole or int(width) * int(height) > MAX_READ_PIXELS:
            raise UsageError(
                f"cannot read {width!r} x {height!r} pixels; sizes are whole numbers, "
                "and to_dask serves regions of over 4 gigapixels"
            )
        if not all(isinstance(at, Real) and abs(float(at)) < 2**53 for at in (x, y)):
            raise UsageError(f"cannot read at x={x!r}, y={y!r}; give numbers of level-0 pixels")
        view = self.view(level, mpp)
        return view.read(Box(*view.from_level0(x, y), int(width), int(height)))

    def to_dask(self, level: int | None = None, *, mpp: float | None = None) -> AnyArray:
        """A lazy `(y, x, 3)` array whose chunks hold whole tiles of the file."""
        return self.view(level, mpp).to_dask()

    def thumbnail(self, size: int = 1024) -> Pixels:
        """The scanned bounds, reduced to at most `size` pixels a side."""
        view = self.reduced(max(max(self.bounds[2:]) / positive("size", size), 1)).scanned()
        return view.read(view.box, [])

    def view(self, level: int | None = None, mpp: float | None = None) -> View:
        """The whole slide at a level (0 by default), or area-averaged to `mpp`."""
        if mpp is None:
            level = 0 if level is None else level
            if not (isinstance(level, Integral) and 0 <= level < len(self.levels)):
                raise SlideError(
                    f"{self.name}: has no level {level}; its last is {len(self.levels) - 1}"
                )
            info = self.levels[level]
            return View(self, int(level), info.downsample, info.box, info.box)
        level_or_mpp(level, mpp)
        mpp = positive("mpp", mpp)
        if self.mpp is None:
            raise SlideError(f"{self.name}: its resolution is unknown; give it with --source-mpp")
        if self.mpp / mpp > MAX_ENLARGEMENT + 1e-9:
            raise SlideError(
                f"{self.name}: scanned at {self.mpp:.4g} µm/px, so {mpp:g} would enlarge it by "
                f"over 10%; ask for {self.mpp:.4g} or more"
            )
        if mpp / self.mpp > max(self.levels[0].width, self.levels[0].height):
            raise SlideError(f"{self.name}: is smaller than one pixel of {mpp:g} µm")
        return self.reduced(mpp / self.mpp)

    def reduced(self, downsample: float) -> View:
        """The whole slide with `downsample` level-0 pixels to a pixel."""
        index = self.coarsest_level(downsample * LEVEL_SLACK)
        level, full = self.levels[index], self.levels[0]
        if abs(downsample / level.downsample - 1) < SAME_RESOLUTION:
            return self.view(index)
        width, height = (max(round(side / downsample), 1) for side in (full.width, full.height))
        # One ratio for each axis: the level's mean downsample would drift across the slide.
        scale = downsample * level.width / full.width, downsample * level.height / full.height
        canvas = Box(0, 0, width, height)
        return View(self, index, downsample, canvas, canvas, scale)

    def coarsest_level(self, max_downsample: float) -> int:
        fine = (i for i, level in enumerate(self.levels) if level.downsample <= max_downsample)
        return max(fine, default=0)


type SlideLike = PathLike | Slide | ImageArray


@documented(OpenOptions)
def open_slide(
    source: SlideLike,
    *,
    source_mpp: float | None = None,
    icc: bool | None = None,
    skip_bad_tiles: bool | None = None,
    series: int | None = None,
) -> Slide:
    """Open a slide, an ordinary image, an RGB OME-Zarr or a `(y, x, 3)` uint8 array.

    Args:
        source: A path or an array. An open `Slide` keeps the options that are not given here.
    """
    options = OpenOptions.of(locals())
    if not isinstance(source, Slide):
        return Slide(source, options)
    if series not in (None, source.series):
        raise UsageError(f"{source.name}: is open already; give the series to open_slide")
    slide = copy.copy(source)
    slide.mpp = options.source_mpp or source.mpp
    slide.icc = source.icc if icc is None else icc
    slide.skip_bad_tiles = source.skip_bad_tiles if skip_bad_tiles is None else skip_bad_tiles
    return slide


def apply_marks(marks: Pixels | None, classes: Pixels, *others: Array) -> None:
    """Give marked pixels their class, and zeros in the other maps, whose last axes are `(y, x)`."""
    if marks is not None:
        marked = marks != 0
        np.copyto(classes, marks, where=marked)
        for planes in others:
            planes *= ~marked
