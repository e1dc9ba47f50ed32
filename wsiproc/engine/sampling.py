"""A seeded sample that is uniform over a slide's tissue, at the working resolution.

Squares that may hold tissue are drawn with equal chances, then class cells within them. Every
tissue pixel is so equally likely, and the fit drops the glass that comes along.
"""

from dataclasses import dataclass

import numpy as np

from wsiproc.detection.classes import CELL
from wsiproc.detection.glass import glass_squares, may_hold_tissue, measure_background
from wsiproc.engine.pool import Pool
from wsiproc.engine.survey import SMALL, Survey, survey
from wsiproc.errors import NoTissueError
from wsiproc.model.sample import Sample
from wsiproc.slides.reader import Box
from wsiproc.slides.view import View
from wsiproc.stains.density import WHITE, Mask, Pixels, Triple

#: With 100 squares the stains moved by 1.4 degrees between seeds; with this many, by 0.3.
SQUARES = 1024
CELLS = SMALL // CELL**2
#: Squares are drawn again, this often at most, while the cells that hold tissue are too few.
ROUNDS = 8
SQUARES_PER_TASK = 64

Cells = tuple[Pixels, Mask]


@dataclass(frozen=True)
class _Draw:
    view: View
    seed: int
    cells_per_square: int
    glass: Triple | None  #: Cells that hold nothing but this are dropped.


def draw_sample(
    view: View,
    pool: Pool,
    seed: int,
    background: Triple | None,
    *,
    surveyed: Survey | None = None,
    with_glass: bool = False,
    cells: int = CELLS,
) -> Sample:
    """Sample the view. `background` replaces the measured one; `with_glass` samples everything."""
    if view.box.area <= cells * CELL**2:
        rgb, marks = view.read_marked(view.box)
        background = background or measure_background(glass_squares(rgb)) or WHITE
        return Sample(rgb, background, view.mpp, None if marks is None else marks == 0)
    surveyed = surveyed or survey(view, pool)
    glass = surveyed.glass or WHITE
    candidates = view.squares_in_roi(view.chunk // 2) & (surveyed.tissue | with_glass)
    rng = np.random.default_rng(seed)
    squares = rng.permutation(np.argwhere(candidates))[: ROUNDS * SQUARES].tolist()
    # Twice what is needed, since glass and the ragged edge take their share.
    per_square = -(-2 * cells // max(min(len(squares), SQUARES), 1))
    draw = _Draw(view, seed, per_square, None if with_glass else glass)
    found: list[Cells] = []
    for start in range(0, len(squares), SQUARES):
        chosen = sorted(squares[start : start + SQUARES])  # In the file's order, for the disk.
        tasks = [chosen[i : i + SQUARES_PER_TASK] for i in range(0, len(chosen), SQUARES_PER_TASK)]
        found += pool.map(_draw_cells, draw, tasks)
        if sum(len(rgb) for rgb, _ in found) >= cells // 4:
            break
    if not sum(len(rgb) for rgb, _ in found):
        where = " in the ROI" if view.roi else ""
        raise NoTissueError(f"no tissue found{where}: there is only glass")
    rgb, valid = (np.concatenate(parts) for parts in zip(*found, strict=True))
    kept = rng.permutation(len(rgb))[:cells]
    return Sample(
        rgb=np.ascontiguousarray(rgb[kept].swapaxes(0, 1)).reshape(CELL, -1, 3),
        background=background or glass,
        mpp=view.mpp,
        valid=np.ascontiguousarray(valid[kept].swapaxes(0, 1)).reshape(CELL, -1),
    )


def _draw_cells(draw: _Draw, squares: list[list[int]]) -> Cells:
    rgb, valid = zip(*(_square_cells(draw, *square) for square in squares), strict=True)
    return np.concatenate(rgb), np.concatenate(valid)


def _square_cells(draw: _Draw, row: int, column: int) -> Cells:
    view, rng = draw.view, np.random.default_rng((draw.seed, row, column))
    side = view.chunk // 2
    # Where each pixel averages many, a part of the square costs as much as a whole tile.
    cells = min(max(round(side / CELL / max(view.scale or (1,))), 1), side // CELL)
    x, y = (rng.integers(side // CELL - cells + 1, size=2) * CELL).tolist()
    box = Box(column * side + x, row * side + y, cells * CELL, cells * CELL) & view.box
    chosen = np.divmod(rng.permutation(cells**2)[: draw.cells_per_square], cells)
    down, across = (CELL * index[:, None] + np.arange(CELL) for index in chosen)
    inside = (down[:, 0] < box.height) & (across[:, 0] < box.width)
    if not inside.any():
        return np.empty((0, CELL, CELL, 3), np.uint8), np.empty((0, CELL, CELL), bool)
    down, across = down[inside, :, None], across[inside, None, :]
    pixels, marks = view.read_marked(box)
    # A cell on the slide's edge repeats that edge, as it does in the kernel.
    at = np.minimum(down, box.height - 1) * box.width + np.minimum(across, box.width - 1)
    rgb, valid = pixels.reshape(-1, 3).take(at, axis=0), (down < box.height) & (across < box.width)
    if marks is not None:
        valid &= marks.take(at) == 0
    kept = valid.any(axis=(1, 2))
    if draw.glass is not None:
        kept &= may_hold_tissue(rgb.min(axis=1).min(axis=1), draw.glass)
    return rgb[kept], valid[kept]
