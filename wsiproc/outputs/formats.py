"""The formats that an output's ending can name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from wsiproc.core.declaring import Keywords, refuse_idle
from wsiproc.core.files import PathLike
from wsiproc.core.options import Compression, ImageOptions
from wsiproc.outputs.image import JpegSink, PngSink
from wsiproc.outputs.layout import FileSink
from wsiproc.outputs.tiff import OmeTiffSink, TiffSink


@dataclass(frozen=True)
class Format:
    endings: tuple[str, ...]  #: The first ending is the format's name.
    #: Its compressions, each with the bytes that a pixel of real tissue takes.
    compressions: Mapping[Compression, float]
    sink: type[FileSink] | None = None  #: None unless the output is one image file.
    options: tuple[str, ...] = ()  #: The options that it takes besides `compression` and `quality`.

    @property
    def name(self) -> str:
        return self.endings[0]

    def compression(self, options: ImageOptions) -> Compression | None:
        offered = list(self.compressions)
        return options.compression if len(offered) > 1 else next(iter(offered), None)

    def image_options(self, keywords: Keywords) -> ImageOptions:
        """Refuse options that this format cannot follow. A fixed compression gets the default."""
        options = ImageOptions.of(keywords)
        used = self.compression(options)
        taken = {*self.options, *["quality"] * (used == "jpeg")}
        taken |= {"compression"} if used == options.compression else set()
        idle = [name for name in (*vars(options), "ngff") if name not in taken]
        kind = f"{'lossless ' * (used == 'lossless')}.{self.name}"
        refuse_idle(keywords, idle, f"a {kind} has no use for it")
        is_fixed = len(self.compressions) < 2
        return replace(options, compression=ImageOptions.compression) if is_fixed else options


FORMATS = {
    format.name: format
    for format in (
        Format(("tiff", "tif"), {"jpeg": 0.45, "lossless": 2.6}, TiffSink),
        Format(("ome.tiff", "ome.tif"), {"jpeg": 0.45, "lossless": 2.6}, OmeTiffSink),
        Format(("zarr",), {"lossless": 4.0}, options=("ngff",)),
        Format(("png",), {"lossless": 2.2}, PngSink),
        Format(("jpg", "jpeg"), {"jpeg": 0.45}, JpegSink),
        Format(("json",), {}),
    )
}
ZARR, JSON = FORMATS["zarr"], FORMATS["json"]


def format_of(output: PathLike) -> Format | None:
    """The format that an output's ending names; None for a folder."""
    path = str(output).rstrip("/\\").lower()
    named = {end: f for f in FORMATS.values() for end in f.endings if path.endswith(f".{end}")}
    return named[max(named, key=len)] if named else None
