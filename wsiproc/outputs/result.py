"""A finished store of maps, reopened."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.errors import FormatError, UsageError
from wsiproc.core.files import PathLike, reason
from wsiproc.core.folder import open_folder
from wsiproc.core.geometry import Box
from wsiproc.core.options import Output
from wsiproc.fitting.documents import from_document
from wsiproc.fitting.maps import Maps
from wsiproc.fitting.model import Fit
from wsiproc.outputs.header import Header, read_header
from wsiproc.outputs.integrity import open_array
from wsiproc.outputs.ngff import arrays
from wsiproc.outputs.stored_array import StoredArray
from wsiproc.outputs.summary import Summary


@dataclass(frozen=True, repr=False)
class Result:
    """What `wsiproc.run` wrote. Level `n` is `2 ** n` times coarser than level 0."""

    path: str
    fit: Fit
    summary: Summary
    header: Header

    def __repr__(self) -> str:
        return f"<Result {self.path!r}: {', '.join(self.outputs)}>"

    def _repr_png_(self) -> bytes:
        from wsiproc.reports.notebook import result_png

        return result_png(self)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.header.outputs

    @property
    def mpp(self) -> float | None:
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

    def maps(self, level: int = 0) -> Maps:
        """The maps as dask arrays, in the units of `Fit.apply`. Those not stored are None."""
        import dask.array as da

        side = 4 * self.header.pyramid.chunk

        def lazy(plane: _Plane | None) -> Any:
            if plane is None:
                return None
            meta = np.empty((0,) * plane.ndim, plane.dtype)
            chunks = (side, side, 2)[: plane.ndim]
            return da.from_array(
                plane, chunks, name=False, fancy=False, meta=meta, inline_array=True
            )

        return Maps(**{name: lazy(plane) for name, plane in self._planes(level).items()})

    def read(self, name: Output, box: Box, level: int = 0) -> NDArray[Any]:
        """One stored map in a box of a level's own pixels, at once and without dask."""
        plane = self._planes(level, only=name)[name]
        if plane is None:
            raise UsageError(f"{self.path}: holds no {name}; run again with it in --outputs")
        return plane[box.within(Box(0, 0, 0, 0))]

    def _planes(self, level: int, only: str | None = None) -> dict[str, "_Plane | None"]:
        if not (isinstance(level, Integral) and 0 <= level < len(self.shapes)):
            raise UsageError(
                f"{self.path}: has no level {level}; its last is {len(self.shapes) - 1}"
            )
        numbers = {array.layer: number for number, array in enumerate(arrays(self.header))}
        planes: dict[str, _Plane | None] = dict.fromkeys(Maps.__dataclass_fields__)
        for name in self.outputs if only is None else {only} & set(self.outputs):
            stored = open_array(open_folder(self.path), self.header, numbers.get(name, 0), level)
            planes[name] = _Plane(stored, name, self.header)
        return planes


class _Plane:
    """One map over its stored integers, indexed as `(y, x)` or `(y, x, stain)`."""

    def __init__(self, stored: StoredArray, name: str, header: Header) -> None:
        self._stored = stored
        self._channels = {"concentrations": slice(0, 2), "score": -1}.get(name, 0)
        self._step = header.channels[-1 if name == "score" else 0].step
        self.dtype = np.dtype({"classes": np.uint8, "anomaly": bool}.get(name, np.float32))
        self.shape = stored.shape[1:] + (2,) * (name == "concentrations")
        self.ndim = len(self.shape)

    def __getitem__(self, window: tuple[Any, ...]) -> NDArray[Any]:
        values = self._stored[(self._channels, *window[:2])]
        if self.dtype != np.float32:
            return values.astype(self.dtype, copy=False)
        values = np.multiply(values, np.float32(self._step), dtype=np.float32)
        return values if self.ndim == 2 else np.moveaxis(values, 0, -1)[(..., *window[2:])]


def open_result(path: "PathLike | Result") -> Result:
    """Open the store that `wsiproc.run` finished at a path or URL.

    Only its attributes are read now. A chunk that is lost or damaged raises when it is read.
    """
    if isinstance(path, Result):
        return path
    folder = open_folder(path)
    try:
        header = read_header(folder)
    except OSError as error:
        raise FormatError(f"{path}: cannot be read: {reason(error)}") from error
    if header is None or header.content != "maps":
        raise FormatError(f"{path}: not a result; give the .zarr folder that `wsiproc run` wrote")
    if not header.finished or header.summary is None:
        raise FormatError(f"{path}: is unfinished; run the same command again to resume it")
    channels = 2 * ("concentrations" in header.outputs) + ("score" in header.outputs)
    if not header.outputs or len(header.channels) != max(channels, 1):
        raise FormatError(f"{path}: damaged store: its channels do not match its outputs")
    fit = from_document("fit", header.model, Fit, path)
    # A store of release 0.1 holds no stain type.
    return Result(folder.path, fit, header.summary | Summary(stain_type=fit.stain_type), header)
