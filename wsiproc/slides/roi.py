"""Regions of interest from QuPath's GeoJSON."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from wsiproc.errors import FormatError
from wsiproc.files import PathLike, read_text
from wsiproc.jit import kernel
from wsiproc.stains.density import Floats, Mask

MAX_ROI_MB = 256
MAX_COORDINATE = 1e9


@dataclass(frozen=True)
class Roi:
    """The union of a file's polygons, in level-0 pixels from the corner of the scanned bounds."""

    digest: str
    edges: Floats = field(compare=False, repr=False)  #: `(n, 4)`: x0, y0, x1, y1.

    def mask(self, x: float, y: float, step: float, shape: tuple[int, int]) -> Mask:
        """Which pixels have their centre inside, for pixels of side `step` from corner `(x, y)`."""
        return _fill(self.edges, float(x), float(y), float(step), *shape)

    def touches(self, x: float, y: float, step: float, shape: tuple[int, int]) -> Mask:
        """Which squares of such a grid have any part inside."""
        touched = self.mask(x, y, step, shape)
        _mark_outline(self.edges, float(x), float(y), float(step), touched)
        return touched


def load_roi(path: PathLike) -> Roi:
    """Read a FeatureCollection, a list of features or one feature. Points and lines are ignored."""
    import shapely  # Only runs with an ROI pay for the import.

    text = read_text(path, "a GeoJSON file", MAX_ROI_MB)
    try:
        shapes = [shapely.geometry.shape(item) for item in _geometries(msgspec.json.decode(text))]
        if not np.abs(shapely.get_coordinates(shapes)).max(initial=0) < MAX_COORDINATE:
            raise ValueError("a coordinate lies far outside any slide")
        valid = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
        parts = shapely.get_parts(shapely.union_all(valid))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"{path}: not GeoJSON as QuPath exports it ({error})") from error
    except shapely.errors.ShapelyError as error:
        raise FormatError(f"{path}: holds a shape that cannot be read ({error})") from error
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(parts)]
    if not rings:
        raise FormatError(f"{path}: holds no polygon; export area annotations from QuPath")
    edges = np.concatenate([np.hstack([ring[:-1], ring[1:]]) for ring in rings])
    return Roi(hashlib.sha256(edges.data).hexdigest(), edges)


def _geometries(item: Any) -> list[Any]:
    if isinstance(item, list):
        return [geometry for part in item for geometry in _geometries(part)]
    if item is None:
        return []
    for holder in ("features", "geometry", "geometries"):
        if holder in item:
            return _geometries(item[holder])
    return [item] if item["type"] in ("Polygon", "MultiPolygon") else []


@kernel
def _fill(edges: Floats, x: float, y: float, step: float, rows: int, columns: int) -> Mask:
    """The even-odd rule: each edge flips every pixel to its right."""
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
