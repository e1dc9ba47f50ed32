"""The levels of a slide's pyramid."""

from collections.abc import Iterator
from dataclasses import dataclass

from wsiproc.core.errors import SlideError
from wsiproc.core.geometry import MAX_PIXELS, MAX_SIDE, MAX_TILE_SIDE, Box


@dataclass(frozen=True)
class Level:
    """One resolution of a slide."""

    width: int
    height: int
    downsample: float  #: Level-0 pixels per pixel of this level.
    tile: tuple[int, int]  #: The width and height of the pieces that it is decoded in.

    def __post_init__(self) -> None:
        sides = (self.width, self.height)
        if min(*sides, *self.tile) < 1:
            raise SlideError("the image has no pixels")
        if max(sides) > MAX_SIDE or self.width * self.height > MAX_PIXELS:
            raise SlideError(
                f"its header claims {self.width:,} x {self.height:,} pixels, past the limit of "
                f"{MAX_SIDE:,} a side and {MAX_PIXELS // 10**9} gigapixels; the file may be damaged"
            )

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def grid(self) -> tuple[int, int]:
        """The number of columns and rows of tiles."""
        return -(-self.width // self.tile[0]), -(-self.height // self.tile[1])

    def tile_box(self, column: int, row: int) -> Box:
        return Box(column * self.tile[0], row * self.tile[1], *self.tile) & self.box

    def tiles_in(self, box: Box) -> Iterator[tuple[int, int]]:
        """The column and row of each tile that the box reaches into."""
        width, height = self.tile
        for row in range(box.y // height, (box.y + box.height - 1) // height + 1):
            for column in range(box.x // width, (box.x + box.width - 1) // width + 1):
                yield column, row


def level_of(size: tuple[int, int], full: tuple[int, int], tile: tuple[int, int]) -> Level:
    """A level whose downsample is the mean of its two size ratios, as in OpenSlide."""
    width, height = size
    return Level(width, height, (full[0] / max(width, 1) + full[1] / max(height, 1)) / 2, tile)


def check_tile_size(width: int, height: int) -> None:
    if max(width, height) > MAX_TILE_SIDE:
        raise SlideError(
            f"its tiles are {width:,} x {height:,} pixels, past the limit of {MAX_TILE_SIDE:,} a "
            "side; save it with smaller tiles"
        )
