"""The one runner: it takes a kernel and a sink, and fills a pyramid block by block.

A block walks its quadtree depth first, so it holds a few chunks whatever its size. It ends by
putting a record in the sink's journal: its counts, and its top chunk halved. The next round builds
the coarser levels from those records, and a resumed run skips each block that has one.
"""

import io
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from wsiproc.engine.halving import halve, join
from wsiproc.engine.plan import DECODE, Block, block_name, plan_rounds
from wsiproc.engine.pool import Pool
from wsiproc.errors import OutputError
from wsiproc.files import writing
from wsiproc.slides.reader import Box
from wsiproc.storage.layout import ChunkWriter, Planes, Pyramid, Sink

#: Hears how many pixels are done, of how many.
Tick = Callable[[int, int], None]
_COUNT = "count:"


class Kernel(Protocol):
    def __call__(self, box: Box, decode: bool, counts: Counter[str]) -> Planes:
        """The planes of one chunk of level 0. Adds what it finds there to `counts`."""


@dataclass(frozen=True)
class Work:
    name: str  #: The output, for messages.
    pyramid: Pyramid
    kernel: Kernel
    sink: Sink


def run_blocks(
    work: Work, needs: NDArray[np.uint8], depth: int, pool: Pool, tick: Tick | None = None
) -> Counter[str]:
    """Fill the sink, and return the kernel's counts over the whole image."""
    rounds = plan_rounds(work.pyramid, needs, depth)
    with writing(work.name):
        finished = set(work.sink.journal.names())
        rounds = [[block for block in blocks if block.name not in finished] for blocks in rounds]
        area = work.pyramid.chunk**2
        total = sum(block.decoded_chunks for block in rounds[0]) * area
        done: list[int] = []

        def report(block: Block) -> None:
            done.append(block.decoded_chunks * area)
            if tick is not None:
                tick(sum(done), total)

        for blocks in rounds:
            pool.map(_write_block, work, blocks, report)
        counts: Counter[str] = Counter()
        if needs.any():
            _read_record(work, block_name(work.pyramid.levels - 1, 0, 0), counts)
    return counts


def _write_block(work: Work, block: Block) -> None:
    counts: Counter[str] = Counter()
    with work.sink.block() as write:
        top = _build(work, block, write, counts, block.top, block.row, block.column)
    record = io.BytesIO()
    np.savez(record, **top, **{_COUNT + name: count for name, count in counts.items()})  # type: ignore[arg-type]
    work.sink.journal.write(block.name, record.getbuffer())


def _build(
    work: Work,
    block: Block,
    write: ChunkWriter,
    counts: Counter[str],
    level: int,
    row: int,
    column: int,
) -> Planes:
    """Write a chunk and all under it, and return it halved."""
    if level == max(block.base - 1, 0):
        need = block.needs[row % len(block.needs), column % len(block.needs)]
        if not need:
            return {}
        if block.base > 0:
            return _read_record(work, block_name(level, row, column), counts)
        planes = work.kernel(work.pyramid.chunk_box(0, row, column), need == DECODE, counts)
    else:
        quarters = {
            (y, x): _build(work, block, write, counts, level - 1, 2 * row + y, 2 * column + x)
            for y, x in product((0, 1), repeat=2)
        }
        planes = join(quarters, work.pyramid.chunk_box(level, row, column), work.pyramid.chunk)
    if planes:
        write(level, row, column, planes)
    return halve(planes)


def _read_record(work: Work, name: str, counts: Counter[str]) -> Planes:
    try:
        with np.load(io.BytesIO(work.sink.journal.read(name) or b"")) as record:
            found = dict(record)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise OutputError(
            f"{work.name}: the record of block {name} is lost, through another run or a crash of "
            "the machine; remove the output and start again"
        ) from error
    for key in [key for key in found if key.startswith(_COUNT)]:
        counts[key.removeprefix(_COUNT)] += int(found.pop(key))
    return found
