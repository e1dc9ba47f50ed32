"""A finished store of layers, read back."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from wsiproc.core.arrays import AnyArray, Array
from wsiproc.core.errors import UsageError
from wsiproc.core.folder import open_folder
from wsiproc.core.geometry import Box
from wsiproc.core.layers import LAYERS, Layer
from wsiproc.fitting.maps import Maps
from wsiproc.fitting.model import Fit
from wsiproc.outputs.header import Header
from wsiproc.outputs.integrity import open_array
from wsiproc.outputs.stored_array import StoredArray
from wsiproc.outputs.summary import Summary


@dataclass(frozen=True, repr=False)
class FinishedStore:
    path: str  #: The store's absolute path or URL.
    summary: Summary  #: Its size, areas, shares, stains and warnings.
    header: Header
    _fit: Fit | None

    @property
    def fit(self) -> Fit:
        """The fit that it was made with. `map_tiles` makes none for a function of `rgb` alone."""
        if self._fit is None:
            raise UsageError(f"{self.path}: holds no fit, as it needed none; call wsiproc.fit")
        return self._fit

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of its layers."""
        return self.header.outputs

    @property
    def mpp(self) -> float | None:
        """The µm per pixel of its level 0, if known."""
        return self.header.pyramid.mpp

    @property
    def origin(self) -> tuple[int, int]:
        """The `(x, y)` of the first pixel, in the slide's level-0 pixels."""
        return self.header.pyramid.origin

    @property
    def downsample(self) -> float:
        """The slide's level-0 pixels per pixel of the result's level 0."""
        return self.header.pyramid.downsample

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The `(height, width)` of each level."""
        boxes = map(self.header.pyramid.box, range(self.header.pyramid.levels))
        return [(box.height, box.width) for box in boxes]

    @property
    def fingerprint(self) -> str:
        """The `Slide.fingerprint` of the slide that it was made from."""
        return self.header.settings.get("fingerprint", "")

    def layer(self, name: str, level: int = 0) -> AnyArray:
        """One layer as a dask array, `(y, x)` or `(y, x, c)`, in its own dtype."""
        import dask.array as da

        plane, side = self._plane(name, level), 4 * self.header.pyramid.chunk
        meta, chunks = np.empty((0,) * plane.ndim, plane.dtype), (side, side, -1)[: plane.ndim]
        return da.from_array(plane, chunks, name=False, fancy=False, meta=meta, inline_array=True)

    def maps(self, level: int = 0) -> Maps:
        """The maps as dask arrays, in the units of `Fit.apply`. Those not stored are None."""
        return Maps(**{n: self.layer(n, level) if n in self.outputs else None for n in LAYERS})

    def read(self, name: str, box: Box | tuple[int, int, int, int], level: int = 0) -> Array:
        """One layer at once and without dask, in an `(x, y, width, height)` of a level's pixels."""
        if len(box) != 4 or not all(isinstance(part, Integral) and part >= 0 for part in box):
            raise UsageError(f"a box is x, y, width and height in pixels, 0 or more, not {box!r}")
        return self._plane(name, level)[Box(*box).within(Box(0, 0, 0, 0))]

    def _plane(self, name: str, level: int) -> _Plane:
        header, last = self.header, self.header.pyramid.levels - 1
        if not (isinstance(level, Integral) and 0 <= level <= last):
            raise UsageError(f"{self.path}: has no level {level}; its last is {last}")
        first, number = 0, header.masks.index(name) + 1 if name in header.masks else 0
        for layer in header.all_layers:
            if layer.name == name:
                stored = open_array(open_folder(self.path), header, number, level)
                if layer.is_mask:
                    return _Plane(stored, layer, 0, 1)
                return _Plane(stored, layer, first, header.channels[first].step)
            first += 0 if layer.is_mask else layer.channels or 1
        remedy = "; run again with it in --outputs" * (header.content == "maps" and name in LAYERS)
        raise UsageError(f"{self.path}: holds no {name}, only {', '.join(self.outputs)}{remedy}")


class _Plane:
    """One layer, read from the channels of a stored array that begin at `first`."""

    def __init__(self, stored: StoredArray, layer: Layer, first: int, step: float) -> None:
        self._stored, self._step, count = stored, step, layer.channels
        self._channels = first if count is None else slice(first, first + count)
        self.dtype = np.dtype(layer.dtype)
        self.shape = stored.shape[1:] + (() if count is None else (count,))
        self.ndim = len(self.shape)

    def __getitem__(self, window: tuple[slice, ...]) -> Array:
        values = self._stored[(self._channels, *window[:2])]
        if self._step != 1:
            values = np.multiply(values, np.float32(self._step), dtype=np.float32)
        elif values.dtype.kind == "f" and self.dtype.kind != "f":  # It shares an array with floats.
            values = np.rint(values)
        values = values.astype(self.dtype, copy=False)
        if self.ndim == 2:
            return values
        return np.moveaxis(values, 0, -1)[..., window[2] if window[2:] else slice(None)]
