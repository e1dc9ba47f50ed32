"""The one runner: it takes an operation and a sink, and fills a pyramid block by block.

A block walks its quadtree depth first, so it holds a few chunks whatever its size. It ends by
putting a record in the sink's journal: its counts, the receipts of its chunks, and its top chunk
halved. The next round builds the coarser levels from those records. A resumed run keeps each block
of the first round whose record and chunks are sound.
"""

import io
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.errors import RivalError
from wsiproc.core.files import writing
from wsiproc.engine.halving import halve, join
from wsiproc.engine.operation import Operation
from wsiproc.engine.plan import DECODE, Block, block_name, plan_rounds
from wsiproc.engine.pool import Pool
from wsiproc.engine.progress import Tick, meter
from wsiproc.outputs.layout import ChunkWriter, Planes, Pyramid, Receipt, Sink

_COUNT, _PLANES, _RECEIPTS = "count:", "planes:", "receipts:"


@dataclass
class Tally:
    """The pixel counts of some blocks, and the receipts of the chunks that they wrote."""

    counts: Counter[str] = field(default_factory=Counter)
    parts: list[NDArray[np.uint64] | list[Receipt]] = field(default_factory=list)

    @property
    def receipts(self) -> NDArray[np.uint64]:
        """One row for each `Receipt`."""
        return np.vstack([np.array(part, np.uint64).reshape(-1, 6) for part in [[], *self.parts]])


@dataclass(frozen=True)
class Work:
    name: str  #: The output, for messages.
    pyramid: Pyramid
    operation: Operation
    sink: Sink
    #: Says whether a block from an earlier run can be kept. None if the sink cannot resume.
    keeps: Callable[[Tally], bool] | None = None


def run_blocks(
    work: Work, needs: NDArray[np.uint8], depth: int, pool: Pool, tick: Tick | None = None
) -> Tally:
    """Fill the sink, and return the tally of the whole image."""
    rounds = plan_rounds(work.pyramid, needs, depth)
    area = work.pyramid.chunk**2
    report = meter(tick, rounds[0], lambda block: block.decoded_chunks * area)
    tally = Tally()
    with writing(work.name):
        for blocks in rounds:
            pool.map(_write_block, work, blocks, report)
        if needs.any():
            _read_record(work, block_name(work.pyramid.levels - 1, 0, 0), tally)
    return tally


def _write_block(work: Work, block: Block) -> None:
    if block.base == 0 and _stays(work, block):
        return
    tally = Tally()
    with work.sink.block() as write:
        top = _build(work, block, write, tally, block.top, block.row, block.column)
    counts = {_COUNT + name: count for name, count in tally.counts.items()}
    planes = {_PLANES + name: array for name, array in top.items()}
    record = io.BytesIO()
    np.savez(record, **planes, **counts, **{_RECEIPTS: tally.receipts})  # type: ignore[arg-type]
    work.sink.journal.write(block.name, record.getvalue())


def _stays(work: Work, block: Block) -> bool:
    if work.keeps is None or work.sink.journal.read(block.name, slice(0, 1)) is None:
        return False
    try:
        _read_record(work, block.name, earlier := Tally())
    except RivalError:
        return False
    return work.keeps(earlier)


def _build(
    work: Work, block: Block, write: ChunkWriter, tally: Tally, level: int, row: int, column: int
) -> Planes:
    """Write a chunk and all under it, and return it halved."""
    if level == max(block.base - 1, 0):
        need = block.needs[row % len(block.needs), column % len(block.needs)]
        if not need:
            return {}
        if block.base > 0:
            return _read_record(work, block_name(level, row, column), tally)
        box = work.pyramid.chunk_box(0, row, column)
        planes = work.operation.chunk(box, need == DECODE, tally.counts)
    else:
        quarters = {
            (y, x): _build(work, block, write, tally, level - 1, 2 * row + y, 2 * column + x)
            for y, x in product((0, 1), repeat=2)
        }
        planes = join(quarters, work.pyramid.chunk_box(level, row, column), work.pyramid.chunk)
    if planes:
        tally.parts.append(write(level, row, column, planes) or [])
    return halve(planes)


def _read_record(work: Work, name: str, tally: Tally) -> Planes:
    """Add a block's record to the tally, and return its top chunk halved."""
    content = work.sink.journal.read(name)
    try:
        with np.load(io.BytesIO(content or b"")) as record:  # A zip file, which has checksums.
            found = dict(record)
        tally.parts.append(found.pop(_RECEIPTS))
    except Exception as error:  # A torn zip file raises errors of every type.
        raise RivalError(
            f"{work.name}: the record of block {name} is lost, perhaps through another run; "
            "run it again"
        ) from error
    for key in [key for key in found if key.startswith(_COUNT)]:
        tally.counts[key.removeprefix(_COUNT)] += int(found.pop(key))
    return {key.removeprefix(_PLANES): array for key, array in found.items()}
