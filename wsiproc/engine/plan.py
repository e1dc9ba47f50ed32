"""Dividing a pyramid into blocks: squares of chunks, with the coarser chunks above them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsiproc.outputs.layout import Pyramid

#: What a chunk of level 0 needs: nothing, only its marks for the ROI, or its pixels.
SKIP, MARK, DECODE = 0, 1, 2

#: Blocks of 16 x 16 chunks make a scheduler's cost negligible; smaller ones spread a small slide.
DEPTHS = (4, 3, 2, 1)
BLOCKS_PER_THREAD = 16
ENOUGH_BLOCKS = 128


@dataclass(frozen=True)
class Block:
    """The chunk at `(top, row, column)` and those under it, down to level `base`."""

    top: int
    row: int
    column: int
    base: int
    #: If `base` is 0, what each chunk needs; otherwise, which of the blocks below had any work.
    needs: NDArray[np.uint8]

    @property
    def name(self) -> str:
        return block_name(self.top, self.row, self.column)

    @property
    def decoded_chunks(self) -> int:
        return int((self.needs == DECODE).sum()) if self.base == 0 else 0


def block_name(level: int, row: int, column: int) -> str:
    return f"{level}.{row}.{column}"


def choose_depth(needs: NDArray[np.uint8], chunk: int, threads: int, block_size: int | None) -> int:
    """The `depth` for which a block spans `2 ** depth` chunks a side."""
    if block_size is not None:
        return ((block_size - 1) // chunk).bit_length()
    wanted = min(BLOCKS_PER_THREAD * threads, ENOUGH_BLOCKS)
    work = np.count_nonzero(needs)
    return next((depth for depth in DEPTHS if work >= wanted * 4**depth), DEPTHS[-1])


def plan_rounds(pyramid: Pyramid, needs: NDArray[np.uint8], depth: int) -> list[list[Block]]:
    """The blocks that have work. Each round builds on the records of the one before."""
    rounds = []
    base = below = 0
    for top in pyramid.block_tops(depth):
        side = 2 ** (top - below)
        padded = np.pad(needs, [(0, -size % side) for size in needs.shape])
        parts = padded.reshape(len(padded) // side, side, -1, side).swapaxes(1, 2)
        needs = np.asarray(parts.any(axis=(2, 3)), np.uint8)
        places = np.argwhere(needs).tolist()
        rounds.append([Block(top, row, col, base, parts[row, col].copy()) for row, col in places])
        base, below = top + 1, top
    return rounds
