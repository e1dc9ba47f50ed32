"""The fit: a small frozen value that turns any pixels of a slide into maps."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from PIL import Image

from wsiproc.core.arrays import AnyArray, Floats, Pixels, Triple
from wsiproc.core.files import PathLike, write_json
from wsiproc.core.layers import CELL, LAYERS, Layer
from wsiproc.core.options import Method, StainType
from wsiproc.core.pixels import check_pixels, is_dask, opaque
from wsiproc.core.sheets import PANEL_SIDE, sheet_png
from wsiproc.fitting.documents import from_document, read_document, to_document
from wsiproc.fitting.maps import Maps
from wsiproc.fitting.pixel_maps import Coefficients, limits, map_pixels
from wsiproc.fitting.profile import Profile
from wsiproc.masks.anomaly import AnomalyModel
from wsiproc.masks.blood import NO_BLOOD, BloodRule
from wsiproc.masks.ink import InkRule
from wsiproc.stains.density import density_table, to_rgb
from wsiproc.stains.lab import LabStatistics
from wsiproc.stains.vectors import unmixing

#: Two resolutions are unlike past this ratio.
OTHER_RESOLUTION = 1.25


@dataclass(frozen=True)
class Fit:
    """The stains, glass and thresholds of one slide or a pool. Made by `wsiproc.fit`."""

    method: Method
    blood: Literal["calibrated", "published", "off"]
    seed: Annotated[int, Meta(ge=0)]
    #: The resolution of the pixels that were fitted.
    mpp: Annotated[float, Meta(gt=0, le=1e6)] | None
    profile: Profile
    anomaly: AnomalyModel
    blood_rule: BloodRule | None  #: None unless `blood` is calibrated.
    ink_rule: InkRule
    lab: LabStatistics  #: What Reinhard's normalisation needs.
    icc: bool = False  #: Whether the pixels were converted to sRGB through the slide's profile.

    def __post_init__(self) -> None:
        if (self.blood == "calibrated") != (self.blood_rule is not None):
            raise ValueError("a fit has a `blood_rule` if and only if its `blood` is calibrated")

    def _repr_png_(self) -> bytes:
        """Each stain from the glass to its 99th percentile, with its vector; then the glass."""
        panels, size = [], (PANEL_SIDE, 32)
        for name, vector, top in zip(
            self.stain_names, self.stain_matrix.T, self.profile.maxima, strict=True
        ):
            ramp = to_rgb(np.linspace(0, top, PANEL_SIDE)[None, :, None] * vector, self.background)
            caption = f"{stain_title(name)}   " + "  ".join(f"{part:.3f}" for part in vector)
            panels.append((caption, Image.fromarray(ramp).resize(size)))
        glass = tuple(round(part) for part in self.background)
        caption = "Glass   {}  {}  {}".format(*glass) + f"      ({self.method})"
        return sheet_png([*panels, (caption, Image.new("RGB", size, glass))])

    @property
    def stain_matrix(self) -> Floats:
        """The unit stain vectors as the columns of a `(3, 2)` matrix."""
        return self.profile.stains.matrix

    @property
    def stain_names(self) -> tuple[str, str]:
        """The names of the two stains, in the order of the concentrations."""
        return self.profile.stains.names

    @property
    def stain_type(self) -> StainType:
        """`"he"`, `"hdab"` or `"other"`: as the tissue showed it, or as `stains` stated it."""
        return self.profile.stains.type

    @property
    def background(self) -> Triple:
        """The red, green and blue of the glass."""
        return self.profile.background

    @property
    def threshold(self) -> float:
        """The score above which a pixel is an anomaly."""
        return self.anomaly.threshold

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the data could not determine, and what was assumed instead."""
        return self.profile.warnings

    def apply(self, rgb: AnyArray, *, origin: Sequence[int] = (0, 0)) -> Maps:
        """Map `(..., y, x, 3)` uint8 pixels: NumPy in, NumPy out; dask in, dask out.

        RGBA is laid on white. Classes take their context from a fixed grid of 16 px cells. For a
        crop, give the `(x, y)` of its corner in the image that it was cut from as `origin`; its
        classes then equal that image's in every cell that it covers whole.
        """
        pixels = check_pixels(rgb)
        if is_dask(pixels):
            return self._apply_lazily(pixels, origin)
        return self._apply(opaque(pixels), origin)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the fit as JSON, for `wsiproc.load_fit`."""
        write_json(path, to_document("fit", self), overwrite)

    def coefficients(self, concentration_step: float = 1, score_step: float = 1) -> Coefficients:
        """The kernel's arguments, for outputs counted in the given steps."""
        return Coefficients(
            table=density_table(self.background),
            unmix=(unmixing(self.stain_matrix) / concentration_step).astype(np.float32, "C"),
            projection=self.anomaly.projection.astype(np.float32, "C"),
            score_scale=np.float32(1 / score_step),
            threshold=np.float32(self.threshold),
            limits=limits(self.blood_rule or NO_BLOOD, self.ink_rule),
            anomaly_is_blood=self.blood == "published",
        )

    @cached_property
    def _coefficients(self) -> Coefficients:
        return self.coefficients()

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _apply(self, rgb: Pixels, origin: Sequence[int]) -> Maps:
        shape = rgb.shape[:-1]
        # One allocation for the floats: with two, glibc hands the pages back after every tile.
        floats = np.empty((*shape[:-2], 3, *shape[-2:]), np.float32)
        classes, anomaly = np.empty(shape, np.uint8), np.empty(shape, np.uint8)
        x, y = map(int, origin)
        for i in product(*map(range, shape[:-2])):
            planes = floats[i]
            map_pixels(
                rgb[i], x, y, self._coefficients, planes[:2], planes[2], classes[i], anomaly[i]
            )
        channels = floats.swapaxes(-3, -2).swapaxes(-2, -1)
        return Maps(channels[..., :2], channels[..., 2], classes, anomaly.view(bool))

    def _apply_lazily(self, rgb: AnyArray, origin: Sequence[int]) -> Maps:
        x, y = origin
        *_, rows, columns, _ = rgb.chunks
        rgb = rgb.rechunk({-3: _on_grid(rows, y), -2: _on_grid(columns, x), -1: -1})

        def apply_block(block: Pixels, block_info: Any = None) -> Maps:
            *_, (top, _), (left, _), _ = block_info[0]["array-location"]
            return self._apply(opaque(block), (x + left, y + top))

        meta = np.empty((0,) * (rgb.ndim - 1), object)
        maps = rgb.map_blocks(apply_block, drop_axis=rgb.ndim - 1, meta=meta)

        def pick(layer: Layer) -> AnyArray:
            chunks = (*maps.chunks, *[(layer.channels,)] * bool(layer.channels))
            meta, added = np.empty((0,) * len(chunks), layer.dtype), range(maps.ndim, len(chunks))
            return maps.map_blocks(getattr, layer.name, new_axis=[*added], chunks=chunks, meta=meta)

        return Maps(**{name: pick(layer) for name, layer in LAYERS.items()})


def load_fit(path: PathLike) -> Fit:
    """Read a fit that `Fit.save` or `wsiproc fit` wrote."""
    return from_document("fit", read_document(path, "fit"), Fit, path)


def stain_title(name: str) -> str:
    """A stain's name as QuPath and pathologists write it."""
    return "DAB" if name == "dab" else name.replace("_", " ").capitalize()


def _on_grid(chunks: Sequence[int], origin: int) -> tuple[int, ...]:
    """Move the cuts between chunks onto the class grid, so that no cell is split."""
    cuts = (np.cumsum(chunks[:-1], dtype=int) + origin) // CELL * CELL - origin
    edges = [0, *np.unique(cuts[cuts > 0]), sum(chunks)]
    return tuple(np.diff(edges).tolist())
