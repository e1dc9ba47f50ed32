"""`Slide`: a picklable handle on any input."""

import copy
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image, ImageCms

from wsiproc.core.arrays import Pixels
from wsiproc.core.errors import ChangedError, SlideError, UsageError
from wsiproc.core.files import absolute, reason
from wsiproc.core.geometry import Box
from wsiproc.core.options import MAX_SERIES, level_or_mpp, whole_number
from wsiproc.slides.discovery import resolve_folder
from wsiproc.slides.identity import Files
from wsiproc.slides.image_reader import ArrayReader
from wsiproc.slides.opening import open_reader
from wsiproc.slides.reader import Cache, Reader, after_fork
from wsiproc.slides.series import check_series
from wsiproc.slides.view import View

MAX_ENLARGEMENT = 1.1
#: A coarser level serves a resolution that it misses by up to this factor.
LEVEL_SLACK = 1.05
#: A level this close to the resolution asked for is read as it is.
SAME_RESOLUTION = 1e-3
MAX_READ_PIXELS = 2**32

#: Open readers, so that handles and memory level off however many slides a process meets.
_readers = Cache(256 * 2**20)
_in_use: WeakValueDictionary[Any, Reader] = WeakValueDictionary()
after_fork(_in_use.clear)


class Slide:
    """A slide, image or array. It pickles small, and reopens its file in each process."""

    def __init__(
        self,
        source: Any,
        source_mpp: float | None,
        icc: bool,
        skip_bad_tiles: bool,
        series: int | None,
    ) -> None:
        self.skip_bad_tiles = skip_bad_tiles
        self.icc = icc
        self.series = None if series is None else whole_number("series", series, 0, MAX_SERIES)
        self.path: str | None = None
        self._files: Files | None = None
        self._array: Reader | None = None
        if isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)  #: For messages; never stored in an output.
            try:
                self.path = absolute(resolve_folder(source))
                self._files = Files(self.path)
            except OSError as error:
                raise SlideError(f"{self.name}: {reason(error)}; check the path") from error
        else:
            self.name = "the array"
            self._array = ArrayReader(source)
            check_series(self.series, 1)
        reader = self.reader()
        self.levels = reader.levels
        self.reader_name = reader.name
        #: Microns per pixel at level 0; None when the file has none or an implausible one.
        self.mpp = reader.mpp if source_mpp is None else positive("source_mpp", source_mpp)
        #: The scanned part of level 0: x, y, width, height.
        self.bounds = (reader.bounds or self.levels[0].box) & self.levels[0].box
        #: The level-0 position that QuPath calls (0, 0).
        self.qupath_origin = (self.bounds.x, self.bounds.y) if reader.qupath_crops else (0, 0)
        self.has_icc_profile = reader.icc_profile is not None

    def __repr__(self) -> str:
        level = self.levels[0]
        return f"<Slide {self.name!r}: {level.width} x {level.height}, {self.mpp} µm/px>"

    def _repr_png_(self) -> bytes:
        from wsiproc.reports.notebook import slide_png

        return slide_png(self)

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

    def to_dask(self, level: int | None = None, *, mpp: float | None = None) -> Any:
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

    def read_level(self, level: int, box: Box, unreadable: list[Box] | None) -> Pixels:
        """`Reader.read`, in sRGB if asked for, with errors that name the slide."""
        reader = self.reader()
        with self._reading():
            pixels = reader.read(level, box, unreadable)
            if self.icc and reader.icc_profile:
                return np.array(_to_srgb(reader.icc_profile).apply(Image.fromarray(pixels)))
        return pixels

    def reader(self) -> Reader:
        """This process's reader of the slide."""
        if self._files is None or self.path is None:
            assert self._array is not None
            return self._array
        key = (self._files.key, self.skip_bad_tiles, self.series)
        reader = _readers.get(key) or _in_use.get(key)
        if reader is None:
            with self._reading():
                reader = open_reader(self.path, self.skip_bad_tiles, self.series)
            _readers.put(key, reader, reader.weight)
            _in_use[key] = reader
        return reader

    @contextmanager
    def kept_open(self) -> Iterator[Reader]:
        """Keep the reader through a job, though others crowd it out: it may hold a whole image."""
        yield (reader := self.reader())
        del reader

    def check_unchanged(self, every: bool = True) -> None:
        """Without `every` it is quick enough for each read, and leaves out a zarr's chunks."""
        with suppress(OSError):
            if self._files is None or self._files.are_unchanged(every):
                return
        raise ChangedError(f"{self.name}: changed or went away since it was opened; start again")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the files' names and times."""
        with self._reading():  # Also for a small file, whose later edits are told by it.
            content = self._files and self._files.content()
        if self._files is None or self._files.is_sampled_whole:
            return self._sampled
        return hashlib.sha256(f"{self._sampled}{content}".encode()).hexdigest()

    def is_known_as(self, fingerprint: str) -> bool:
        """Whether a saved fingerprint, or its start, is this slide's."""
        # Results and tile tables of format 1 hold the hash of a sample.
        return self._sampled.startswith(fingerprint) or self.fingerprint.startswith(fingerprint)

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the pixels that are read. Safe to store: it names no path."""
        series = {} if self.series is None else {"series": self.series}
        return {"fingerprint": self.fingerprint, "source_mpp": self.mpp, "icc": self.icc, **series}

    @cached_property
    def _sampled(self) -> str:
        digest = hashlib.sha256(repr([(x.width, x.height) for x in self.levels]).encode())
        reader = self.reader()
        with self._reading():
            digest.update(reader.signature() + b"+" * (self.series or 0))
            if self._files is not None:
                self._files.sample(digest)
        return digest.hexdigest()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Name the slide in errors. Nothing that was read from changed files gets out."""
        try:
            yield
        except (SlideError, OSError) as error:
            self.check_unchanged(every=False)
            if isinstance(error, OSError):
                raise SlideError(f"{self.name}: cannot be read: {reason(error)}") from error
            raise type(error)(f"{self.name}: {error}") from error
        self.check_unchanged(every=False)


def open_slide(
    source: Any,
    *,
    source_mpp: float | None = None,
    icc: bool | None = None,
    skip_bad_tiles: bool | None = None,
    series: int | None = None,
) -> Slide:
    """Open a slide, an ordinary image, an RGB OME-Zarr or a `(y, x, 3)` uint8 array.

    Args:
        source: A path or an array. An open `Slide` keeps the options that are not given here.
        source_mpp: Microns per pixel at level 0, in place of what the file says.
        icc: Convert to sRGB through the file's colour profile, if it has one.
        skip_bad_tiles: Read a tile that cannot be decoded as white instead of failing.
        series: Which image of a TIFF or an OME-Zarr that holds several scans, counted from 0.
    """
    if not isinstance(source, Slide):
        return Slide(source, source_mpp, bool(icc), bool(skip_bad_tiles), series)
    if series not in (None, source.series):
        raise UsageError(f"{source.name}: is open already; give the series to open_slide")
    slide = copy.copy(source)
    slide.mpp = source.mpp if source_mpp is None else positive("source_mpp", source_mpp)
    slide.icc = source.icc if icc is None else icc
    slide.skip_bad_tiles = source.skip_bad_tiles if skip_bad_tiles is None else skip_bad_tiles
    return slide


def positive(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise UsageError(f"{name} must be a positive number, not {value!r}")
    return float(value)


@lru_cache(maxsize=4)
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(
            source,
            ImageCms.createProfile("sRGB"),
            "RGB",
            "RGB",
            ImageCms.Intent(ImageCms.getDefaultIntent(source)),
            flags=ImageCms.Flags.NOCACHE,  # The one-pixel cache is not safe to share by threads.
        )
    except (OSError, ImageCms.PyCMSError) as error:
        raise SlideError(f"its colour profile is unusable ({error}); run without --icc") from error
