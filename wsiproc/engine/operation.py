"""What the runner does to each chunk: read it with its halo, apply a function, trim the halo."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wsiproc.core.arrays import Mask, Pixels
from wsiproc.core.geometry import Box
from wsiproc.core.layers import CELL, OUTSIDE, UNREADABLE
from wsiproc.outputs.layout import IMAGE, Planes
from wsiproc.slides.slide import View


class Tile(NamedTuple):
    """A chunk with its halo, which stops at the edge of the view."""

    box: Box
    frame: Box  #: What the two arrays cover: the box, widened to whole cells of the class grid.
    rgb: Pixels
    marks: Pixels | None  #: As `View.read_marked` gives them.


@dataclass(frozen=True, kw_only=True)
class Operation(ABC):
    """A pure function of a tile. Tiles follow the chunks, so no value depends on the blocks."""

    view: View
    halo: int = 0  #: The pixels of context that it needs on each side.
    layers: Collection[str] = (IMAGE,)  #: Those of its planes that are stored.

    @abstractmethod
    def __call__(self, tile: Tile) -> Planes:
        """The planes of the tile's box."""

    def count(self, planes: Planes, counts: Counter[str]) -> None:  # noqa: B027
        """Add what a chunk holds to the counts of the whole image."""

    def mark(self, outside: Mask) -> Planes:
        """The planes of a chunk that is not read, and lies in part or whole outside the ROI."""
        return {}

    def chunk(self, box: Box, decode: bool, counts: Counter[str]) -> Planes:
        """The stored planes of one chunk of level 0."""
        planes = self._decoded(box, counts) if decode else self._undecoded(box, counts)
        return {name: array for name, array in planes.items() if name in self.layers}

    def read(self, box: Box) -> Tile:
        frame = box.grown(-(-self.halo // CELL) * CELL) & self.view.box
        return Tile(box.grown(self.halo) & frame, frame, *self.view.read_marked(frame))

    def _decoded(self, box: Box, counts: Counter[str]) -> Planes:
        planes = self(tile := self.read(box))
        if self.halo:
            inner = np.s_[:, *box.within(tile.box)]
            planes = {name: np.ascontiguousarray(array[inner]) for name, array in planes.items()}
        if tile.marks is not None:
            for name, value in (("outside", OUTSIDE), ("unreadable", UNREADABLE)):
                counts[name] += int(np.count_nonzero(tile.marks[box.within(tile.frame)] == value))
        self.count(planes, counts)
        return planes

    def _undecoded(self, box: Box, counts: Counter[str]) -> Planes:
        outside = self.view.outside(box)
        if outside is None or not outside.any():
            return {}
        counts["outside"] += int(np.count_nonzero(outside))
        return self.mark(outside)
