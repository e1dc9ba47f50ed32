"""Every format that OpenSlide knows."""

from functools import cache

import numpy as np
import openslide

from wsiproc.core.arrays import Pixels
from wsiproc.core.geometry import Box
from wsiproc.slides.levels import Level, check_tile_size
from wsiproc.slides.parts import Alone, dicom_series
from wsiproc.slides.reader import MAX_MPP, MAX_TAG_MPP, TiledReader, plausible_mpp
from wsiproc.slides.sample_values import as_rgb8


@cache
def _shared_cache() -> openslide.OpenSlideCache:
    """One cache for all handles, which would otherwise take 32 MiB each."""
    return openslide.OpenSlideCache(64 * 2**20)


class OpenSlideReader(TiledReader):
    """Reads on a fixed grid, because above level 0 OpenSlide's pixels depend on the window."""

    weight = 8 * 2**20

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._alone = Alone(path) if dicom_series(path) else None
        self._handle = handle = self._open()
        self._properties = properties = dict(handle.properties)
        self.vendor = properties[openslide.PROPERTY_NAME_VENDOR]
        self.name = f"OpenSlide ({self.vendor})"
        self.levels = tuple(
            Level(*size, handle.level_downsamples[index], self._grid(index))
            for index, size in enumerate(handle.level_dimensions)
        )
        self.mpp = plausible_mpp(
            properties.get(openslide.PROPERTY_NAME_MPP_X),
            properties.get(openslide.PROPERTY_NAME_MPP_Y),
            MAX_TAG_MPP if self.vendor == "generic-tiff" else MAX_MPP,
        )
        if openslide.PROPERTY_NAME_BOUNDS_X in properties:
            box = Box(*(int(properties[f"openslide.bounds-{side}"]) for side in Box._fields))
            self.bounds = box if box.area else None
            self.qupath_crops = self.vendor in ("mirax", "leica")
        # Take the raw bytes: `color_profile` parses them, and would raise for a damaged profile.
        self.icc_profile = handle.read_region((-1, -1), 0, (0, 0)).info.get("icc_profile")

    def decode(self, level: int, column: int, row: int) -> Pixels | None:
        return as_rgb8(self.rgba(level, self.levels[level].tile_box(column, row)))

    def rgba(self, level: int, box: Box) -> Pixels:
        step = self.levels[level].downsample
        region = (round(box.x * step), round(box.y * step)), level, (box.width, box.height)
        try:
            return np.asarray(self._handle.read_region(*region))
        except openslide.OpenSlideError:
            # A handle stays broken after an error, which may be another tile's. Retry on a new one.
            image = (fresh := self._open()).read_region(*region)
            self._handle = fresh
            return np.asarray(image)

    def signature(self) -> bytes:
        return self._properties.get(openslide.PROPERTY_NAME_QUICKHASH1, "").encode()

    def _open(self) -> openslide.OpenSlide:
        handle = openslide.OpenSlide(self._path if self._alone is None else self._alone.path)
        handle.set_cache(_shared_cache())
        return handle

    def _grid(self, level: int) -> tuple[int, int]:
        """The tile size to read in: the file's own if square and of a useful size, or else 512."""
        width, height = (
            int(self._properties.get(f"openslide.level[{level}].tile-{side}", 0))
            for side in ("width", "height")
        )
        if self.vendor != "hamamatsu":  # Its "tiles" are runs of JPEG rows, as wide as the slide.
            check_tile_size(width, height)
        return (width, height) if width == height and 16 <= width <= 2048 else (512, 512)
