"""PNG and JPEG, for images small enough to hold in memory."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import ExifTags, Image

from wsiproc.core.errors import OutputError
from wsiproc.outputs.layout import IMAGE, ChunkWriter, FileSink, Planes, Pyramid

#: Under the size at which Pillow, and so most Python programs, refuses to open an image.
MAX_IMAGE_PIXELS = 170_000_000


class ImageSink(FileSink):
    """An image that Pillow saves, with its stamp in its EXIF."""

    format: ClassVar[str]  #: Pillow's name for it.
    last_bytes: ClassVar[bytes]
    max_side: ClassVar[int] = MAX_IMAGE_PIXELS

    def __init__(self, path: Path, pyramid: Pyramid, quality: int | None) -> None:
        super().__init__(path, pyramid, quality)
        self._image = Image.new("RGB", (pyramid.width, pyramid.height))

    @classmethod
    def check_size(cls, name: str, pyramid: Pyramid) -> None:
        width, height = pyramid.width, pyramid.height
        if width * height > MAX_IMAGE_PIXELS or max(width, height) > cls.max_side:
            raise OutputError(
                f"{name}: {width:,} x {height:,} pixels are too many for {cls.format}; "
                "write .tiff or .zarr, or choose a coarser --level"
            )

    @classmethod
    def read_stamp(cls, path: Path) -> str:
        with Image.open(path, formats=[cls.format]) as image:
            exif = Image.Exif()  # `getexif` would decode a whole PNG in search of it.
            exif.load(image.info["exif"])
            return str(exif[ExifTags.Base.Software])

    @classmethod
    def is_complete(cls, path: Path) -> bool:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(cls.last_bytes), 0))
            return file.read() == cls.last_bytes

    def block(self) -> AbstractContextManager[ChunkWriter]:
        return nullcontext(self._write)

    def _write(self, level: int, row: int, column: int, planes: Planes) -> None:
        if level == 0:
            part = Image.fromarray(np.ascontiguousarray(planes[IMAGE].transpose(1, 2, 0)))
            self._image.paste(part, self._pyramid.chunk_box(0, row, column)[:2])

    def finish(self, stamp: str) -> None:
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = stamp
        self._save(exif, self._pyramid.mpp and 25400 / self._pyramid.mpp)

    @abstractmethod
    def _save(self, exif: Image.Exif, dpi: float | None) -> None: ...


class PngSink(ImageSink):
    format, last_bytes = "PNG", b"IEND\xaeB`\x82"

    def _save(self, exif: Image.Exif, dpi: float | None) -> None:
        self._image.save(self._path, "PNG", exif=exif, dpi=dpi and (dpi, dpi), compress_level=1)


class JpegSink(ImageSink):
    format, last_bytes, max_side = "JPEG", b"\xff\xd9", 65_500

    def _save(self, exif: Image.Exif, dpi: float | None) -> None:
        if dpi:  # JPEG's own field ends at 65,535 dpi, which is 0.39 µm.
            exif[ExifTags.Base.XResolution] = exif[ExifTags.Base.YResolution] = dpi
            exif[ExifTags.Base.ResolutionUnit] = 2
        self._image.save(self._path, "JPEG", exif=exif, quality=self._quality, subsampling="4:4:4")
