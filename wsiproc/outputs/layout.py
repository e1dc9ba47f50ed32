"""The shape of an output: its pyramid, its layers, and what a sink must do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from msgspec import Meta
from numpy.typing import NDArray

from wsiproc.core.folder import Folder
from wsiproc.core.geometry import MAX_SIDE, Box
from wsiproc.slides.view import View

Side = Annotated[int, Meta(ge=1, le=2 * MAX_SIDE)]
Positive = Annotated[float, Meta(ge=1e-12, le=1e12)]

#: One chunk: a `(channels, y, x)` array for each layer. A missing layer is all zeros.
Planes = dict[str, NDArray[Any]]
#: Of one channel of a stored chunk: its array's number, level, channel, row, column and checksum.
Receipt = tuple[int, int, int, int, int, int]
#: Takes a chunk's level, row and column, and its planes. Only a store gives receipts.
ChunkWriter = Callable[[int, int, int, Planes], list[Receipt] | None]

#: The layer that holds measurements or colours; every other layer is a mask.
IMAGE = "image"


@dataclass(frozen=True)
class Pyramid:
    """Levels that halve, rounding up, until one chunk holds the whole image."""

    width: Side
    height: Side
    chunk: Annotated[int, Meta(ge=32)]
    mpp: Positive | None
    downsample: Positive  #: The slide's level-0 pixels per pixel of the first level.
    origin: tuple[int, int]  #: The corner, in the slide's level-0 pixels.
    bounds_origin: tuple[int, int]  #: The position from which QuPath counts.

    @classmethod
    def of(cls, view: View) -> "Pyramid":
        _, _, width, height = view.box
        corner = view.slide.qupath_origin
        return cls(width, height, view.chunk, view.mpp, view.downsample, view.origin, corner)

    @property
    def levels(self) -> int:
        return ((max(self.width, self.height) - 1) // self.chunk).bit_length() + 1

    def box(self, level: int) -> Box:
        return Box(0, 0, -(-self.width >> level), -(-self.height >> level))

    def chunk_box(self, level: int, row: int, column: int) -> Box:
        return Box(column * self.chunk, row * self.chunk, self.chunk, self.chunk) & self.box(level)

    def block_tops(self, depth: int) -> list[int]:
        """The top level of each round of blocks, when a block spans `2 ** depth` chunks a side."""
        return [*range(depth, self.levels - 1, depth + 1), self.levels - 1]


class Sink(Protocol):
    """Where the runner puts chunks."""

    @property
    def journal(self) -> Folder:
        """Holds a record of each finished block until the output is whole."""

    def block(self) -> AbstractContextManager[ChunkWriter]:
        """A writer for one block's chunks, which are all stored once the context ends."""


class FileSink(Sink, Protocol):
    """A sink that makes one file, in one process."""

    def finish(self, stamp: str) -> None: ...
