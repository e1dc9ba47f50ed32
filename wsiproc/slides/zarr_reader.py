"""RGB OME-Zarr images, NGFF 0.4 and 0.5."""

import hashlib
from typing import Any

import numpy as np

from wsiproc.core.arrays import Floats, Pixels
from wsiproc.core.errors import SlideError
from wsiproc.core.folder import open_folder
from wsiproc.core.geometry import Box
from wsiproc.outputs.stored_array import StoredArray
from wsiproc.slides.identity import list_chunks
from wsiproc.slides.levels import check_tile_size, level_of
from wsiproc.slides.lost_chunks import LostChunks
from wsiproc.slides.padding import without_padding
from wsiproc.slides.reader import MICRONS, TiledReader, plausible_mpp, rgb_order
from wsiproc.slides.sample_values import Samples, as_rgb8, significant_bits, some_tiles
from wsiproc.slides.zarr_groups import ome_of, open_image


class ZarrReader(TiledReader):
    name = "OME-Zarr"

    def __init__(self, path: str, series: int | None) -> None:
        super().__init__()
        self._path = path
        group, stated_bits = open_image(path, series)
        ome, ours = ome_of(group), group.attrs.get("wsiproc", {"finished": True})
        if not ours.get("finished"):
            raise SlideError("it is unfinished; run the command that writes it again")
        image, self._checksums = ome["multiscales"][0], ours.get("checksums")
        self._axes = [axis["name"].lower() for axis in image["axes"]]
        self._arrays = [
            StoredArray(open_folder(path), key, self._checksums) if self._checksums else group[key]
            for key in (dataset["path"] for dataset in image["datasets"])
        ]
        self._attributes = repr(dict(group.attrs))
        first = self._arrays[0]
        others = {
            a: n for a, n in zip(self._axes, first.shape, strict=True) if a not in "xy" and n > 1
        }
        if others != {"c": 3} or first.dtype.kind != "u" or first.dtype.itemsize > 2:
            raise SlideError(
                f"it holds {first.dtype} of shape {first.shape} ({''.join(self._axes)}), "
                "not one 8- or 16-bit RGB image"
            )
        channels = ome.get("omero", {}).get("channels", [])
        self._order = rgb_order([(str(c.get("label")), str(c.get("color"))) for c in channels])
        self.levels = tuple(
            level_of(self._xy(array.shape), self._xy(first.shape), self._xy(array.chunks))
            for array in self._arrays
        )
        for level in self.levels:
            check_tile_size(*level.tile)
        units = np.array([MICRONS.get(axis.get("unit"), 0.0) for axis in image["axes"]])
        scales = [_scale(dataset) * np.ones(len(units)) for dataset in image["datasets"]]
        self.mpp = plausible_mpp(*self._xy(units * _scale(image) * scales[0]))
        self._bits = 8
        if first.dtype.itemsize == 2:
            full = self.levels[0]
            tiles = some_tiles(full, lambda *tile: self._samples(0, full.tile_box(*tile)))
            self._bits = significant_bits(tiles, stated_bits)
        stated = [self._xy(scale)[0] / (self._xy(scales[0])[0] or 1) for scale in scales]
        self.levels = without_padding(self.levels, stated, self._pixels)
        fill = min(int(first.fill_value or 0) >> (self._bits - 8), 255)
        self._lost = None if self._checksums else LostChunks(self.levels, self._pixels, fill)
        self._is_fill_black = not fill

    def decode(self, level: int, column: int, row: int) -> Pixels | None:
        box = self.levels[level].tile_box(column, row)
        pixels = self._pixels(level, box)
        if self._lost is not None and self._lost.is_lost(level, box, pixels):
            raise ValueError("a chunk is missing where the image shows tissue; copy it again")
        return pixels if self._keeps_black or not self._is_fill_black or pixels.any() else None

    def signature(self) -> bytes:
        """The metadata, the size of every file, and the pixels down the diagonal of level 0."""
        sizes = [state.size for _, state in sorted(list_chunks(self._path).items())]
        digest, level = hashlib.sha256(repr((self._attributes, sizes)).encode()), self.levels[0]
        for step in range(16):
            box = Box(level.width * step // 16, level.height * step // 16, 256, 256) & level.box
            digest.update(self.read(0, box, []).data)
        return digest.digest()

    def _pixels(self, level: int, box: Box) -> Pixels:
        return as_rgb8(self._samples(level, box), self._bits)

    def _samples(self, level: int, box: Box) -> Samples:
        rows, columns = box.within(Box(0, 0, 0, 0))
        window = {"c": slice(None), "y": rows, "x": columns}
        try:
            pixels = self._arrays[level][tuple(window.get(axis, 0) for axis in self._axes)]
        except* OSError as failures:  # zarr reads the parts of a shard as a group of tasks.
            raise failures.exceptions[0] from None
        kept = [axis for axis in self._axes if axis in window]
        planes = pixels.transpose([kept.index(axis) for axis in "cyx"])
        return np.stack([planes[channel] for channel in self._order], axis=-1)

    def _xy(self, values: Any) -> tuple[Any, Any]:
        return values[self._axes.index("x")], values[self._axes.index("y")]


def _scale(owner: Any) -> Floats:
    transforms = owner.get("coordinateTransformations", [])
    return np.prod([each["scale"] for each in transforms if "scale" in each], axis=0)
