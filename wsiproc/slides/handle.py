"""An input's files and their reader: opening them again in each process, and noticing edits."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image, ImageCms

from wsiproc.core.arrays import ImageArray, Pixels
from wsiproc.core.errors import ChangedError, SlideError
from wsiproc.core.files import PathLike, absolute, reason
from wsiproc.core.geometry import Box
from wsiproc.core.options import OpenOptions
from wsiproc.slides.identity import Files
from wsiproc.slides.image_reader import ArrayReader
from wsiproc.slides.opening import open_reader
from wsiproc.slides.reader import Cache, Reader, after_fork
from wsiproc.slides.search import resolve_folder
from wsiproc.slides.series import check_series

#: Open readers, so that handles and memory level off however many slides a process meets.
_readers = Cache[Reader](256 * 2**20)
_in_use: WeakValueDictionary[object, Reader] = WeakValueDictionary()
after_fork(_in_use.clear)


class SlideHandle:
    def __init__(self, source: PathLike | ImageArray, options: OpenOptions) -> None:
        self.skip_bad_tiles = bool(options.skip_bad_tiles)
        self.icc = bool(options.icc)
        self.series = options.series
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
        #: The size and downsample of each level of its pyramid.
        self.levels = reader.levels
        self.reader_name = reader.name
        #: Microns per pixel at level 0; None when the file has none or an implausible one.
        self.mpp = options.source_mpp or reader.mpp
        #: The scanned part of level 0: x, y, width, height.
        self.bounds = (reader.bounds or self.levels[0].box) & self.levels[0].box
        #: The level-0 position that QuPath calls (0, 0).
        self.qupath_origin = (self.bounds.x, self.bounds.y) if reader.qupath_crops else (0, 0)
        self.has_icc_profile = reader.icc_profile is not None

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

    def kept_open(self) -> AbstractContextManager[Reader]:
        """Keep the reader through a job, though others crowd it out: it may hold a whole image."""
        return nullcontext(self.reader())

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
    def settings(self) -> dict[str, object]:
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
