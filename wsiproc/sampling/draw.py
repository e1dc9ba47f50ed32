"""A seeded sample that is uniform over a slide's tissue, at the working resolution.

Squares that may hold tissue are drawn with equal chances, then class cells within them. Every
tissue pixel is so equally likely, and the fit drops the glass that comes along.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Mask, Pixels, Triple
from wsiproc.core.errors import NoTissueError
from wsiproc.core.geometry import Box
from wsiproc.core.jit import kernel
from wsiproc.core.layers import CELL
from wsiproc.engine.pool import Pool
from wsiproc.fitting.sample import Sample
from wsiproc.masks.glass import background_of, may_hold_tissue
from wsiproc.sampling.survey import SMALL, Survey, survey
from wsiproc.slides.slide import View
from wsiproc.stains.density import WHITE

#: The squares drawn. The stains vary by 0.3 degrees between seeds, and by 1.4 with 100 squares.
SQUARES = 1024
#: The cells drawn. With a quarter as many, the stains vary by over a degree between seeds.
CELLS = 16384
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
    of_view = partial(Sample, mpp=view.mpp, name=view.slide.name, is_array=view.slide.path is None)
    if view.box.area <= min(SMALL, cells * CELL**2):
        rgb, marks = view.read_marked(view.box)
        background = background or background_of(rgb)
        return of_view(rgb, background, valid=None if marks is None else marks == 0)
    surveyed = surveyed or survey(view, pool)
    glass = surveyed.glass or WHITE
    candidates = view.squares_in_roi(view.chunk // 2) & (surveyed.tissue | with_glass)
    rng = np.random.default_rng(seed)
    squares = rng.permutation(np.argwhere(candidates))[: ROUNDS * SQUARES].tolist()
    # Draw half as many cells again as needed, since some are glass or lie past the edge.
    per_square = -(-3 * cells // max(2 * min(len(squares), SQUARES), 1))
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
    strip = np.ascontiguousarray(rgb[kept].swapaxes(0, 1)).reshape(CELL, -1, 3)
    return of_view(
        rgb=strip,
        background=background or surveyed.glass or background_of(strip),
        valid=np.ascontiguousarray(valid[kept].swapaxes(0, 1)).reshape(CELL, -1),
    )


def _draw_cells(draw: _Draw, squares: list[list[int]]) -> Cells:
    view, rng = draw.view, np.random.default_rng((draw.seed, *squares[0]))
    side = view.chunk // 2
    # Where each pixel averages many, a part of the square costs as much as a whole tile.
    across = min(max(round(side / CELL / max(view.scale or (1,))), 1), side // CELL)
    shifts = rng.integers(side // CELL - across + 1, size=(len(squares), 2)) * CELL
    chosen = rng.random((len(squares), across**2)).argsort()[:, : draw.cells_per_square]
    corners = np.stack(np.divmod(chosen, across), axis=-1) * CELL
    rgb = np.empty((*chosen.shape, CELL, CELL, 3), np.uint8)
    valid = np.zeros(rgb.shape[:-1], bool)
    darkest = np.full((*chosen.shape, 3), 255, np.uint8)
    for i, (y, x) in enumerate((np.array(squares) * side + shifts).tolist()):
        box = Box(x, y, across * CELL, across * CELL) & view.box
        if box.area:
            pixels, marks = view.read_marked(box)
            marks = np.zeros(pixels.shape[:2], np.uint8) if marks is None else marks
            _copy_cells(pixels, marks, corners[i], rgb[i], valid[i], darkest[i])
    kept = valid.any(axis=(2, 3))
    if draw.glass is not None:
        kept &= may_hold_tissue(darkest, draw.glass)
    return rgb[kept], valid[kept]


@kernel
def _copy_cells(
    pixels: Pixels,
    marks: Pixels,
    corners: NDArray[np.intp],
    rgb: Pixels,
    valid: Mask,
    darkest: Pixels,
) -> None:
    """A cell on the slide's edge repeats that edge, as it does when it is classified."""
    height, width = marks.shape
    for cell in range(len(corners)):
        for row in range(CELL):
            for column in range(CELL):
                y, x = corners[cell, 0] + row, corners[cell, 1] + column
                valid[cell, row, column] = y < height and x < width and marks[y, x] == 0
                for c in range(3):
                    value = pixels[min(y, height - 1), min(x, width - 1), c]
                    rgb[cell, row, column, c] = value
                    darkest[cell, c] = min(darkest[cell, c], value)
