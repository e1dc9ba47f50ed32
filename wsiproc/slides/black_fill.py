"""Unscanned areas that a converter filled with black, which are to be read as white.

Black pen, the surround of an eyepiece and a dark field can be pure black too. Fill is told from
them once for each slide, by its edges: they are sharp, and run along the rows and the columns.
"""

from collections.abc import Callable, Sequence

import numpy as np

from wsiproc.jit import kernel
from wsiproc.slides.geometry import Box, Level
from wsiproc.stains.density import Mask, Pixels

#: The brightest channel of fill; of fill beside an edge, where JPEG rings; and of what is scanned.
PURE, NEAR, LIT = 2, 48, 80
#: So many pixels in a line make an edge straight, and so many in a square make a patch large.
RUN = 32
STRAIGHT_SHARE = 0.7
#: A scanner's field is at least this many pixels wide.
WIDE, LARGE_SHARE = 224, 0.05
OVERVIEW, PIECE, WINDOW, WINDOWS = 2048, 1024, 384, 16


@kernel
def shows_black(tile: Pixels, height: int, width: int) -> bool:
    """Whether pure black shows at some points on the border or inside of this much of a tile."""
    for y in range(0, height + 3, 4):
        row = tile[min(y, height - 1)]
        step = 4 if y == 0 or y >= height - 1 else RUN if y % RUN == 0 else width
        for at in range(0, width + step, step):
            x = min(at, width - 1)
            if max(row[x, 0], row[x, 1], row[x, 2]) <= PURE:
                return True
    return False


def whitened(tile: Pixels) -> Pixels:
    """The tile without its patches of fill: those that are large or reach in from its border."""
    if tile.max() <= PURE:
        return np.full_like(tile, 255)
    from scipy import ndimage

    brightest = _brightest(tile)
    patches, count = ndimage.label(brightest <= NEAR)
    sizes = np.bincount(patches.ravel())
    pure = np.bincount(patches[brightest <= PURE], minlength=count + 1)
    rim = np.concatenate([patches[0], patches[-1], patches[:, 0], patches[:, -1]])
    reaches_in = np.bincount(rim, minlength=count + 1) >= RUN // 2
    is_fill = (8 * pure >= sizes) & (reaches_in | (pure >= RUN**2))
    return np.where(is_fill[patches][..., None], np.uint8(255), tile)


def has_black_fill(levels: Sequence[Level], read: Callable[[int, Box], Pixels]) -> bool:
    """Find the edges of pure black on the coarsest level, and look at some of them on level 0."""
    coarsest = levels[-1]
    step = -(-max(coarsest.width, coarsest.height) // OVERVIEW)
    side = step * -(-PIECE // step)
    black = np.zeros((-(-coarsest.height // step), -(-coarsest.width // step)), bool)
    for y in range(0, coarsest.height, side):
        for x in range(0, coarsest.width, side):
            part = read(len(levels) - 1, Box(x, y, side, side) & coarsest.box)[::step, ::step]
            black[y // step :, x // step :][: part.shape[0], : part.shape[1]] = (
                _brightest(part) <= PURE
            )
    # Only edges of patches count, not those of specks.
    solid = black[1:, 1:] & black[:-1, 1:] & black[1:, :-1] & black[:-1, :-1]
    places = np.argwhere((solid[1:, 1:] != solid[:-1, 1:]) | (solid[1:, 1:] != solid[1:, :-1]))
    scale = step * coarsest.downsample
    if not _is_extensive(black, scale):
        return False
    window = int(min(max(WINDOW, 8 * scale), 4 * PIECE))
    edges = straight = 0
    for y, x in (np.random.default_rng(0).permutation(places)[:WINDOWS] + 1.5) * scale:
        box = Box(int(x) - window // 2, int(y) - window // 2, window, window) & levels[0].box
        brightest = _brightest(read(0, box)) if box.area else np.zeros((0, 0), np.uint8)
        for view in (brightest, brightest[::-1], brightest.T, brightest.T[::-1]):
            edge = (view[:-1] <= NEAR) & (view[1:] > NEAR)
            edge[: RUN // 4] = False
            for back in range(1, RUN // 4):  # Dark nuclei are not so deep.
                edge[back:] &= view[: -1 - back] <= NEAR
            edges += int(edge.sum())
            straight += _in_long_runs(edge[:-1] & (view[2:] >= LIT))
    return straight > STRAIGHT_SHARE * edges


def _is_extensive(black: Mask, scale: float) -> bool:
    """Whether there is more than a scale bar or a mark: a corner, a wide patch or a large share."""
    from scipy import ndimage

    corners = black[[0, 0, -1, -1], [0, -1, 0, -1]]
    wide = ndimage.minimum_filter(black, max(int(WIDE / scale), 1), mode="constant")
    return bool(corners.any() or wide.any() or black.mean() > LARGE_SHARE)


def _brightest(rgb: Pixels) -> Pixels:
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def _in_long_runs(marks: Mask) -> int:
    """How many marks lie in runs of `RUN` or more along the rows."""
    changes = np.flatnonzero(np.diff(np.pad(marks, [(0, 0), (1, 1)]).ravel()))
    lengths = changes[1::2] - changes[::2]
    return int(lengths[lengths >= RUN].sum())
