"""The shape of an output: its pyramid, its layers, and what a sink must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol

from msgspec import Meta

from wsiproc.core.arrays import Array
from wsiproc.core.folder import DiskFolder, Folder
from wsiproc.core.geometry import MAX_SIDE, Box

Side = Annotated[int, Meta(ge=1, le=2 * MAX_SIDE)]
Positive = Annotated[float, Meta(ge=1e-12, le=1e12)]

#: One chunk: a `(channels, y, x)` array for each layer. A missing layer is all zeros.
Planes = dict[str, Array]
#: Records one stored channel of a chunk: array number, level, channel, row, column and checksum.
Receipt = tuple[int, int, int, int, int, int]
#: Takes a chunk's level, row and column, and its planes. Only a store gives receipts.
ChunkWriter = Callable[[int, int, int, Planes], list[Receipt] | None]

#: The key of the planes that hold all measurements or colours. Any other key names a mask.
IMAGE = ":image"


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


class FileSink(ABC):
    """A sink that makes one RGB image file in one process, and can recognise such a file."""

    def __init__(self, path: Path, pyramid: Pyramid, quality: int | None) -> None:
        """With a `quality` the image is compressed as JPEG, and else losslessly."""
        self._path, self._pyramid, self._quality = path, pyramid, quality
        self.journal = DiskFolder(str(path.parent)) / ".journal"
        self.journal.create()

    @classmethod  # noqa: B027
    def check_size(cls, name: str, pyramid: Pyramid) -> None:
        """Refuse an image that is too large for the format."""

    @classmethod
    @abstractmethod
    def read_stamp(cls, path: Path) -> str:
        """The text that `finish` was given. It may raise any error for another program's file."""

    @classmethod
    @abstractmethod
    def is_complete(cls, path: Path) -> bool: ...

    @abstractmethod
    def block(self) -> AbstractContextManager[ChunkWriter]: ...

    @abstractmethod
    def finish(self, stamp: str) -> None: ...
