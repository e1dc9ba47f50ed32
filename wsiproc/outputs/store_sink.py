"""What a worker needs to write the blocks of a store.

A run keeps a journal folder inside the store, named after all that decides its values. On a disk,
every file is written there and then renamed into place. The journal goes when the store is
finished or replaced, so a straggler from another run can no longer write. An object store cannot
rename, so there each block checks afterwards that the store is still its run's, and else spoils it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from wsiproc.core.errors import RivalError
from wsiproc.core.files import is_url
from wsiproc.core.folder import Folder
from wsiproc.outputs.chunks import ChunkFiles, ShardFiles
from wsiproc.outputs.header import JOURNAL, Header, Progress, digest, read_header
from wsiproc.outputs.layout import ChunkWriter, Receipt
from wsiproc.outputs.ngff import arrays, root_files, shard_sides
from wsiproc.outputs.stored_array import Chunks, Place, checksum


@dataclass(frozen=True)
class StoreSink:
    folder: Folder
    header: Header
    progress: Progress

    @property
    def journal(self) -> Folder:
        return self.folder / f"{JOURNAL}{self.progress.token}"

    @contextmanager
    def block(self) -> Iterator[ChunkWriter]:
        kind = ShardFiles if self.header.ngff == "0.5" else ChunkFiles
        files = kind(self.header, self.folder, self.journal, self._chunks)
        self.confirm(spoil=False)
        yield files.write
        files.flush()
        self.confirm(spoil=True)

    def holds(self, receipts: Iterable[Receipt]) -> bool:
        """Whether these chunks are still as written. A power cut may have kept only the record."""
        for chunks, expected in self._by_array(receipts).items():
            files = list(chunks.by_file(expected).values())
            for places, found in zip(files, self.folder.each(chunks.read, files), strict=True):
                if [data and checksum(data) for data in found] != [expected[p] for p in places]:
                    return False
        return True

    def files_of(self, receipts: Iterable[Receipt]) -> set[str]:
        by_array = self._by_array(receipts).items()
        return {chunks.file_of(place) for chunks, places in by_array for place in places}

    def confirm(self, spoil: bool) -> None:
        """On an object store, stop if another run has taken over.

        `spoil` says that this run has written chunks. The other run is then stopped too.
        """
        if not is_url(self.folder.path):
            return
        found = read_header(self.folder)
        if found is not None and found.progress == self.progress:
            return
        if spoil and found is not None and work_of(found) != work_of(self.header):
            mark_spoilt(self.folder, found)
        raise RivalError(
            f"{self.folder.path}: another run wrote here; start again with --overwrite"
        )

    @cached_property
    def _chunks(self) -> list[list[Chunks]]:
        """Where each array's chunks lie, indexed by the array's number and then by level."""
        sides = shard_sides(self.header, self.progress.depth)
        shards = sides if self.header.ngff == "0.5" else [None] * len(sides)
        return [
            [
                Chunks(self.folder, f"{array.prefix}{level}", array.channels, shard)
                for level, shard in enumerate(shards)
            ]
            for array in arrays(self.header)
        ]

    def _by_array(self, receipts: Iterable[Receipt]) -> dict[Chunks, dict[Place, int]]:
        found: dict[tuple[int, int], dict[Place, int]] = defaultdict(dict)
        for number, level, channel, row, column, expected in receipts:
            found[number, level][channel, row, column] = expected
        return {self._chunks[number][level]: places for (number, level), places in found.items()}


def mark_spoilt(folder: Folder, header: Header) -> None:
    """Mark a store unfinished and clear its settings, so that only `overwrite` can reuse it."""
    spoilt = replace(header, finished=False, settings={}, summary=None, progress=None)
    for key, data in root_files(spoilt).items():
        folder.write(key, data)


def work_of(header: Header) -> str:
    return digest((header.settings, header.model))
