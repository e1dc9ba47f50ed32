"""A grid's masks as GeoJSON features, streamed: even one polygon may be too large to hold."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import msgspec
import numpy as np

from wsiproc.core.layers import Label
from wsiproc.regions.outlines import Polygon, outlines
from wsiproc.regions.tracing_grid import TracingGrid


class FeatureWriter:
    """Writes the items of a `features` list, in the level-0 pixels of the slide."""

    def __init__(self, file: BinaryIO, grid: TracingGrid, uncropped: bool) -> None:
        self._write, self._grid, self._separator = file.write, grid, b"\n"
        pyramid = grid.result.header.pyramid
        corner = np.subtract(pyramid.origin, (0, 0) if uncropped else pyramid.bounds_origin)
        axes = []
        for start, count, side in zip(corner, grid.box[2:], pyramid.box(0)[2:], strict=True):
            # The last pixel ends where the image does.
            edges = np.append(np.arange(count) * grid.scale, side)
            halves = np.interp(np.arange(2 * count + 1) / 2, np.arange(count + 1), edges)
            axes.append((start + halves * pyramid.downsample).round(2))
        #: The place on the slide of each half pixel: along x, and from `_offset` on, along y.
        self._places, self._offset = np.concatenate(axes), np.array([0, len(axes[0])])

    def add(self, label: Label, min_pixels: float, split: bool) -> int:
        """Write the annotations of a class, and return how many polygons they hold."""
        grid, count = self._grid, 0
        polygons = outlines(
            lambda box: grid.read(label.layer, box) == label.value, grid.box, min_pixels
        )
        for first in polygons:
            self._begin(label, b"Polygon" if split else b"MultiPolygon")
            if split:
                self._polygon(first)
                count += 1
            else:  # This takes all the other polygons. A class with none gets no feature.
                for polygon in self._listed(chain([first], polygons)):
                    self._polygon(polygon)
                    count += 1
            self._write(b"}}")
        return count

    def _begin(self, label: Label, geometry: bytes) -> None:
        classification = {"name": label.name.capitalize(), "color": label.shown}
        properties = {"objectType": "annotation", "classification": classification}
        self._write(
            b'%b{"type":"Feature","properties":%b,"geometry":{"type":"%b","coordinates":'
            % (self._separator, msgspec.json.encode(properties), geometry)
        )
        self._separator = b",\n"

    def _polygon(self, polygon: Polygon) -> None:
        for ring in self._listed(polygon):
            for points in self._listed(ring):
                self._write(msgspec.json.encode(self._places[points + self._offset].tolist())[1:-1])

    def _listed[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Write the brackets and commas of a list, around what the caller writes for each item."""
        self._write(b"[")
        for index, item in enumerate(items):
            self._write(b"," if index else b"")
            yield item
        self._write(b"]")
