"""RGB OME-Zarr images, NGFF 0.4 and 0.5."""

import hashlib
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem

from wsiproc.errors import SlideError
from wsiproc.files import is_url
from wsiproc.slides.reader import (
    MICRONS,
    Box,
    TiledReader,
    as_rgb8,
    check_tile_size,
    level_of,
    plausible_mpp,
    rgb_order,
)
from wsiproc.stains.density import Pixels


class ZarrReader(TiledReader):
    name = "OME-Zarr"

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        group: Any = zarr.open_group(path if is_url(path) else Path(path), mode="r")
        if (ours := group.attrs.get("wsiproc")) and not ours.get("finished"):
            raise SlideError("it is unfinished; run the command that writes it again")
        if "bioformats2raw.layout" in _ome(group) and "multiscales" not in _ome(group):
            group = group["0"]
        ome = _ome(group)
        image = ome["multiscales"][0]
        self._axes = [axis["name"].lower() for axis in image["axes"]]
        self._arrays = [group[dataset["path"]] for dataset in image["datasets"]]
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
        scale = np.array([MICRONS.get(axis.get("unit"), 0.0) for axis in image["axes"]])
        for owner in (image, image["datasets"][0]):
            for transform in owner.get("coordinateTransformations", []):
                scale = scale * transform.get("scale", 1)
        self.mpp = plausible_mpp(*self._xy(scale))

    def decode(self, level: int, column: int, row: int) -> Pixels | None:
        width, height = self.levels[level].tile
        rows, columns = Box(column * width, row * height, width, height).within(Box(0, 0, 0, 0))
        window = {"c": slice(None), "y": rows, "x": columns}
        pixels = self._arrays[level][tuple(window.get(axis, 0) for axis in self._axes)]
        kept = [axis for axis in self._axes if axis in window]
        planes = pixels.transpose([kept.index(axis) for axis in "cyx"])
        rgb = np.stack([planes[channel] for channel in self._order], axis=-1)
        unwritten = not self._arrays[level].fill_value and not rgb.any()
        return None if unwritten else as_rgb8(rgb)

    def signature(self) -> bytes:
        """The metadata, the size of every file, and the pixels down the diagonal of level 0."""
        files, root = (
            fsspec.url_to_fs(self._path) if is_url(self._path) else (LocalFileSystem(), self._path)
        )
        listing = sorted(files.find(root, detail=True).items())
        sizes = [file["size"] for name, file in listing if "/." not in name[len(root) :]]
        digest, level = hashlib.sha256(repr((self._attributes, sizes)).encode()), self.levels[0]
        for step in range(16):
            box = Box(level.width * step // 16, level.height * step // 16, 256, 256) & level.box
            digest.update(self.read(0, box, []).data)
        return digest.digest()

    def _xy(self, values: Any) -> tuple[Any, Any]:
        return values[self._axes.index("x")], values[self._axes.index("y")]


def _ome(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)
