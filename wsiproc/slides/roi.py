"""Regions of interest from QuPath's GeoJSON."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from wsiproc.core.arrays import Floats, Mask
from wsiproc.core.errors import FormatError
from wsiproc.core.files import PathLike, read_text
from wsiproc.core.jit import kernel

MAX_ROI_MB = 256
MAX_COORDINATE = 1e9


@dataclass(frozen=True)
class Roi:
    """The union of a file's polygons, in level-0 pixels as QuPath counts them."""

    digest: str
    edges: Floats = field(compare=False, repr=False)  #: `(n, 4)`: x0, y0, x1, y1.

    def mask(self, x: float, y: float, step: float, shape: tuple[int, int]) -> Mask:
        """Mask the pixels whose centre is inside, on a grid of side `step` from corner `(x, y)`."""
        return _fill(self.edges, float(x), float(y), float(step), *shape)

    def touches(self, x: float, y: float, step: float, shape: tuple[int, int]) -> Mask:
        """Mask the squares with any part inside, on a grid of side `step` from corner `(x, y)`."""
        touched = self.mask(x, y, step, shape)
        _mark_outline(self.edges, float(x), float(y), float(step), touched)
        return touched


def load_roi(path: PathLike) -> Roi:
    """Read a FeatureCollection, a list of features or one feature. Points and lines are ignored.

    QuPath's class `Ignore*` is cut out of the other regions, or else out of the whole slide.
    """
    import shapely  # Only runs with an ROI pay for the import.

    def union(polygons: list[list[object]]) -> shapely.Geometry:
        shapes = [shapely.Polygon(shell, holes) for shell, *holes in polygons]
        if shapes and not np.abs(shapely.get_coordinates(shapes)).max() < MAX_COORDINATE:
            raise FormatError(f"{path}: a coordinate lies far outside any slide")
        valid = (shapely.make_valid(s, method="structure", keep_collapsed=False) for s in shapes)
        return shapely.union_all(list(valid))

    text = read_text(path, "a GeoJSON file", MAX_ROI_MB)
    try:
        found = list(_polygons(msgspec.json.decode(text)))
        wanted = [rings for rings, is_ignored in found if not is_ignored]
        ignored = [rings for rings, is_ignored in found if is_ignored]
        whole = shapely.box(*[-MAX_COORDINATE] * 2, *[MAX_COORDINATE] * 2)
        region = whole if ignored and not wanted else union(wanted)
        parts = shapely.get_parts(region - union(ignored) if ignored else region)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise FormatError(
            f"{path}: not GeoJSON as QuPath exports it ({error}); export the annotations again"
        ) from error
    parts = parts[~shapely.is_empty(parts)]
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(parts)]
    if not rings:
        raise FormatError(
            f"{path}: holds no polygon to work in; export area annotations from QuPath"
        )
    edges = np.concatenate([np.hstack([ring[:-1], ring[1:]]) for ring in rings])
    return Roi(hashlib.sha256(edges.data).hexdigest(), edges)


def _polygons(item: Any, is_ignored: bool = False) -> Iterator[tuple[list[object], bool]]:
    """The rings of each polygon that has any, and whether its class is `Ignore*`."""
    if isinstance(item, list):
        for part in item:
            yield from _polygons(part, is_ignored)
    elif not item:
        return
    elif holder := next((key for key in ("features", "geometry", "geometries") if key in item), ""):
        yield from _polygons(item[holder], is_ignored or _is_ignored(item.get("properties")))
    elif "type" not in item:
        raise ValueError("an object has no type")
    elif item["type"] in ("Polygon", "MultiPolygon"):
        coordinates = item.get("coordinates") or []
        for rings in [coordinates] if item["type"] == "Polygon" else coordinates:
            if rings and rings[0]:
                yield [ring for ring in rings if ring], is_ignored


def _is_ignored(properties: object) -> bool:
    """Whether a feature's class is `Ignore*`. QuPath writes a class as text, `name` or `names`."""
    found = properties.get("classification") if isinstance(properties, dict) else None
    found = found.get("names") or found.get("name") if isinstance(found, dict) else found
    names = found if isinstance(found, list) else str(found).split(":")
    return "Ignore*" in (str(name).strip() for name in names)


@kernel
def _fill(edges: Floats, x: float, y: float, step: float, rows: int, columns: int) -> Mask:
    """Rasterise polygons by the even-odd rule: each edge flips every pixel to its right."""
    inside = np.zeros((rows, columns), np.bool_)
    for edge in range(len(edges)):
        x0, y0, x1, y1 = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
        first = max(int(np.ceil((min(y0, y1) - y) / step - 0.5)), 0)
        last = min(int(np.ceil((max(y0, y1) - y) / step - 0.5)), rows)
        for row in range(first, last):
            crossing = x0 + (y + (row + 0.5) * step - y0) * (x1 - x0) / (y1 - y0)
            column = max(int(np.ceil((crossing - x) / step - 0.5)), 0)
            if column < columns:
                inside[row, column] ^= True
    for row in range(rows):
        state = False
        for column in range(columns):
            state ^= inside[row, column]
            inside[row, column] = state
    return inside


@kernel
def _mark_outline(edges: Floats, x: float, y: float, step: float, touched: Mask) -> None:
    rows, columns = touched.shape
    for edge in range(len(edges)):
        x0, y0 = (edges[edge, 0] - x) / step, (edges[edge, 1] - y) / step
        x1, y1 = (edges[edge, 2] - x) / step, (edges[edge, 3] - y) / step
        top, bottom = min(y0, y1), max(y0, y1)
        for row in range(max(int(np.floor(top)), 0), min(int(np.floor(bottom)) + 1, rows)):
            enter, leave = x0, x1
            if top < bottom:
                enter = x0 + (max(top, row) - y0) * (x1 - x0) / (y1 - y0)
                leave = x0 + (min(bottom, row + 1) - y0) * (x1 - x0) / (y1 - y0)
            left, right = int(np.floor(min(enter, leave))), int(np.floor(max(enter, leave)))
            for column in range(max(left, 0), min(right + 1, columns)):
                touched[row, column] = True
