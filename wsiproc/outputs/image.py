"""PNG and JPEG, for images small enough to hold in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from wsiproc.core.errors import OutputError
from wsiproc.core.files import PathLike
from wsiproc.core.folder import DiskFolder
from wsiproc.outputs.layout import IMAGE, ChunkWriter, Planes, Pyramid

#: Under the size at which Pillow, and so most Python programs, refuses to open an image.
MAX_IMAGE_PIXELS = 170_000_000
MAX_JPEG_SIDE = 65_500


def check_fits(path: PathLike, pyramid: Pyramid, jpeg: bool) -> None:
    width, height = pyramid.width, pyramid.height
    if width * height > MAX_IMAGE_PIXELS or (jpeg and max(width, height) > MAX_JPEG_SIDE):
        raise OutputError(
            f"{path}: {width:,} x {height:,} pixels are too many for {'JPEG' if jpeg else 'PNG'}; "
            "write .tiff or .zarr, or choose a coarser --level"
        )


class ImageSink:
    def __init__(self, path: Path, pyramid: Pyramid, *, quality: int | None) -> None:
        """With a `quality` the image is a JPEG, else a PNG."""
        self.journal = DiskFolder(str(path.parent)) / ".journal"
        self.journal.create()
        self._path, self._pyramid, self._quality = path, pyramid, quality
        self._image = Image.new("RGB", (pyramid.width, pyramid.height))

    @contextmanager
    def block(self) -> Iterator[ChunkWriter]:
        yield self._write

    def _write(self, level: int, row: int, column: int, planes: Planes) -> None:
        if level == 0:
            part = Image.fromarray(np.ascontiguousarray(planes[IMAGE].transpose(1, 2, 0)))
            self._image.paste(part, self._pyramid.chunk_box(0, row, column)[:2])

    def finish(self, stamp: str) -> None:
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = stamp
        dpi = self._pyramid.mpp and 25400 / self._pyramid.mpp
        if self._quality is None:
            resolution = (dpi, dpi) if dpi else None
            self._image.save(self._path, "PNG", exif=exif, dpi=resolution, compress_level=1)
            return
        if dpi:  # JPEG's own field ends at 65,535 dpi, which is 0.39 µm.
            exif[ExifTags.Base.XResolution] = exif[ExifTags.Base.YResolution] = dpi
            exif[ExifTags.Base.ResolutionUnit] = 2
        self._image.save(self._path, "JPEG", exif=exif, quality=self._quality, subsampling="4:4:4")
