"""Where tiles lie."""

from typing import Any

import numpy as np

from wsiproc.core.arrays import Array, Mask, Positions
from wsiproc.core.errors import SlideError
from wsiproc.core.geometry import Box
from wsiproc.core.options import GridOptions
from wsiproc.slides.slide import View
from wsiproc.tiling.table import Rows

#: A scan holds about 150 bytes for each position of its grid.
MAX_POSITIONS = 20_000_000


class Grid(GridOptions):
    """Whole squares from the corner of the scanned bounds, in pixels of the view."""

    @property
    def step(self) -> int:
        return self.stride or self.size

    def check(self, view: View) -> None:
        _, _, width, height = view.box
        if self.size > min(width, height):
            raise SlideError(
                f"{view.slide.name}: is {width:,} x {height:,} pixels at this resolution, so no "
                f"tile of {self.size:,} fits; choose a smaller size or a finer resolution"
            )
        count = len(self._starts(width)) * len(self._starts(height))
        if count > MAX_POSITIONS:
            raise SlideError(
                f"{view.slide.name}: a stride of {self.step} gives {count:,} tiles, past the "
                f"limit of {MAX_POSITIONS:,} a slide; choose a larger stride"
            )

    def positions(self, view: View) -> tuple[Positions, Positions]:
        """The level-0 x of each column of tiles, and the y of each row."""
        across = [view.to_level0(x, 0)[0] for x in self._starts(view.box.width)]
        down = [view.to_level0(0, y)[1] for y in self._starts(view.box.height)]
        return np.array(across), np.array(down)

    def in_roi(self, view: View, rows: Rows) -> Mask:
        """Which tiles have their middle pixel in the view's ROI."""
        inside = np.ones(len(rows), bool)
        if view.roi is None or not len(rows):
            return inside
        x, y = (corner + self.size // 2 for corner in to_view(view, rows["x"], rows["y"]))
        left, width = int(x.min()), int(np.ptp(x)) + 1
        for line, tiles in groups(y).items():
            outside = view.outside(Box(left, line, width, 1))
            assert outside is not None
            inside[tiles] = ~outside[0, x[tiles] - left]
        return inside

    def _starts(self, length: int) -> range:
        return range(0, length - self.size + 1, self.step)


def to_view(view: View, x: Positions, y: Positions) -> tuple[Positions, Positions]:
    """The view's nearest pixels to level-0 positions along each axis."""
    across = [view.from_level0(value, 0)[0] for value in x.tolist()]
    down = [view.from_level0(0, value)[1] for value in y.tolist()]
    return np.array(across), np.array(down)


def groups(values: Array) -> dict[Any, Positions]:
    """Each distinct value, with the places where it stands in ascending order."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    parts = np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    return {values[part[0]].item(): part for part in parts if len(part)}
