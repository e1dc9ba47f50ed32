"""`Slide`: a picklable handle on any input."""

import copy
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image, ImageCms

from wsiproc.errors import SlideError, UsageError
from wsiproc.files import absolute, is_url
from wsiproc.options import level_or_mpp
from wsiproc.slides.discovery import resolve_folder
from wsiproc.slides.formats import open_reader
from wsiproc.slides.image_reader import ArrayReader
from wsiproc.slides.reader import Box, Cache, Reader, after_fork
from wsiproc.slides.view import View
from wsiproc.stains.density import Pixels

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
        self, source: Any, source_mpp: float | None, icc: bool, skip_bad_tiles: bool
    ) -> None:
        self.skip_bad_tiles = skip_bad_tiles
        self.icc = icc
        self.path: str | None = None
        self._array: Reader | None = None
        if isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)  #: For messages; never stored in an output.
            self.path = absolute(resolve_folder(source))
            self._state = self._file_state()
        else:
            self.name = "the array"
            self._array = ArrayReader(source)
        reader = self.reader()
        self.levels = reader.levels
        self.reader_name = reader.name
        #: Microns per pixel at level 0; None when the file has none or an implausible one.
        self.mpp = reader.mpp if source_mpp is None else positive("source_mpp", source_mpp)
        #: The scanned part of level 0: x, y, width, height.
        self.bounds = (reader.bounds or self.levels[0].box) & self.levels[0].box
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
        try:
            pixels = reader.read(level, box, unreadable)
            if self.icc and reader.icc_profile:
                return np.array(_to_srgb(reader.icc_profile).apply(Image.fromarray(pixels)))
        except SlideError as error:
            raise type(error)(f"{self.name}: {error}") from error
        except OSError as error:
            raise SlideError(f"{self.name}: cannot be read: {error.strerror or error}") from error
        return pixels

    def reader(self) -> Reader:
        """This process's reader of the slide."""
        if self.path is None:
            assert self._array is not None
            return self._array
        key = (self.path, self._state, self.skip_bad_tiles)
        reader = _readers.get(key) or _in_use.get(key)
        if reader is None:
            self.check_unchanged()
            try:
                reader = open_reader(self.path, allow_cut_short=self.skip_bad_tiles)
            except SlideError as error:
                raise SlideError(f"{self.name}: {error}") from error
            _readers.put(key, reader, reader.weight)
            _in_use[key] = reader
        return reader

    @contextmanager
    def kept_open(self) -> Iterator[Reader]:
        """Keep the reader through a job, though others crowd it out: it may hold a whole image."""
        yield (reader := self.reader())
        del reader

    def check_unchanged(self) -> None:
        if self.path is not None and self._file_state() != self._state:
            raise SlideError(f"{self.name}: changed since it was opened; start again")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content: a file of up to 32 MiB whole, else 512 evenly spread pieces."""
        digest = hashlib.sha256(repr([(x.width, x.height) for x in self.levels]).encode())
        digest.update(self.reader().signature())
        if self.path is not None and Path(self.path).is_file():
            size, piece = Path(self.path).stat().st_size, 2**16
            digest.update(str(size).encode())
            with Path(self.path).open("rb") as file:
                for start in np.linspace(0, max(size - piece, 0), min(-(-size // piece), 512)):
                    file.seek(int(start))
                    digest.update(file.read(piece))
        return digest.hexdigest()

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the pixels that are read. Safe to store: it names no path."""
        return {
            "fingerprint": self.fingerprint,
            "source_mpp": self.mpp,
            "icc": self.icc,
        }

    def _file_state(self) -> tuple[int, int]:
        if self.path is None or is_url(self.path):
            return 0, 0
        try:
            status = Path(self.path).stat()
        except OSError as error:
            raise SlideError(f"{self.name}: {error.strerror}; check the path") from error
        return status.st_size, status.st_mtime_ns


def open_slide(
    source: Any,
    *,
    source_mpp: float | None = None,
    icc: bool | None = None,
    skip_bad_tiles: bool | None = None,
) -> Slide:
    """Open a slide, an ordinary image, an RGB OME-Zarr or a `(y, x, 3)` uint8 array.

    Args:
        source: A path or an array. An open `Slide` keeps the options that are not given here.
        source_mpp: Microns per pixel at level 0, in place of what the file says.
        icc: Convert to sRGB through the file's colour profile, if it has one.
        skip_bad_tiles: Read a tile that cannot be decoded as white instead of failing.
    """
    if not isinstance(source, Slide):
        return Slide(source, source_mpp, bool(icc), bool(skip_bad_tiles))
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
