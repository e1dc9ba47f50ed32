"""Rectangles of pixels, and the limits on the size of a slide."""

from typing import NamedTuple

MAX_SIDE = 2_000_000
MAX_PIXELS = 500_000_000_000
MAX_TILE_SIDE = 8192


class Box(NamedTuple):
    """A rectangle of pixels: its top left corner, then its size."""

    x: int
    y: int
    width: int
    height: int

    def __and__(self, other: Box) -> Box:
        """The overlap; its width or height is 0 when there is none."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    @property
    def area(self) -> int:
        return self.width * self.height

    def grown(self, margin: int) -> Box:
        """This box with a margin on every side."""
        x, y, width, height = self
        return Box(x - margin, y - margin, width + 2 * margin, height + 2 * margin)

    def within(self, outer: Box) -> tuple[slice, slice]:
        """The rows and columns of this box in an array that holds `outer`."""
        x, y = self.x - outer.x, self.y - outer.y
        return slice(y, y + self.height), slice(x, x + self.width)
