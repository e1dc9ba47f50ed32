"""The sums from which a tile's shares and sharpness come. They are integers, so they add exactly.

Sharpness is the root of a ratio: the squared change of optical density between neighbouring
pixels, over that between pixels `FAR` apart. More stain multiplies both alike, while blur takes
far more from the first.
"""

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Floats, Pixels
from wsiproc.core.jit import helper, kernel
from wsiproc.core.layers import AREAS, BLOOD, CELL, LABELS, TISSUE

Sums = NDArray[np.int64]

#: The labels whose pixels are counted: whether each lies in `anomaly`, and its value.
COUNTED = tuple(
    (label.layer == "anomaly", label.value) for label in (*AREAS.values(), LABELS["unreadable"])
)
#: The places of the sums that follow those of `AREAS`, and the number of all sums.
N_UNREADABLE, NEAR_CHANGE, FAR_CHANGE, SUMS = range(len(AREAS), len(AREAS) + 4)
#: In pixels. At 4 the noise of a faint, blurred JPEG passes for detail; at 8 slight blur fades.
FAR = 6
#: Density by `red + 2 * green + blue`. The offset keeps the noise of near-black from counting.
DENSITY = np.rint(-1024 * np.log(np.arange(4 * 255 + 1) + 4 * 16.0)).astype(np.int32)


@kernel
def count_classes(
    classes: Pixels, anomaly: Pixels, down: NDArray[np.intp], across: NDArray[np.intp], sums: Sums
) -> None:
    """Add the pixel counts of each rectangle between the cuts to `(down, across, SUMS)` `sums`."""
    for row in range(len(down) - 1):
        for y in range(down[row], down[row + 1]):
            for column in range(len(across) - 1):
                left, right = across[column], across[column + 1]
                found, flags = classes[y, left:right], anomaly[y, left:right]
                for index, (is_flag, value) in enumerate(COUNTED):
                    values = flags if is_flag else found
                    count = np.uint16(0)  # Narrow sums vectorise.
                    for x in range(len(values)):
                        count = np.uint16(count + np.uint16(values[x] == np.uint8(value)))
                    sums[row, column, index] += count


@kernel
def sum_changes(
    rgb: Pixels, classes: Pixels, down: NDArray[np.intp], across: NDArray[np.intp], sums: Sums
) -> None:
    """Add the squared changes of density, rightwards and downwards from tissue and blood.

    The image starts on the class grid, and no pair of pixels leaves its cell: so no halo is read.
    """
    height, width = classes.shape
    density = np.empty((height, width), np.int32)
    flat, levels = density.reshape(-1), rgb.reshape(-1)
    for i in range(np.uintp(height * width)):
        at = np.uintp(3) * i
        red, green, blue = levels[at], levels[at + np.uintp(1)], levels[at + np.uintp(2)]
        flat[i] = DENSITY[np.uintp(red) + np.uintp(2) * green + blue]
    near = np.empty(max(width - FAR, 0), np.int32)
    far = np.empty_like(near)
    for row in range(len(down) - 1):
        for y in range(down[row], min(down[row + 1], height - FAR)):
            if y % CELL >= CELL - FAR:
                continue
            here, found = density[y], classes[y]
            _changes(here, here[1:], density[y + 1], found, near)
            _changes(here, here[FAR:], density[y + FAR], found, far)
            for column in range(len(across) - 1):
                left, right = across[column], across[column + 1]
                sums[row, column, NEAR_CHANGE] += near[left:right].sum()
                sums[row, column, FAR_CHANGE] += far[left:right].sum()


@helper
def _changes(
    here: NDArray[np.int32],
    right: NDArray[np.int32],
    below: NDArray[np.int32],
    classes: Pixels,
    out: NDArray[np.int32],
) -> None:
    for x in range(len(out)):
        counted = ((classes[x] == TISSUE) | (classes[x] == BLOOD)) & (x % CELL < CELL - FAR)
        sideways, downwards = np.int32(right[x] - here[x]), np.int32(below[x] - here[x])
        out[x] = np.int32(sideways * sideways + downwards * downwards) if counted else 0


def sharpness(sums: Sums) -> Floats:
    """From 0 for an even slope of density, or no tissue, to 1 for pure noise."""
    ratio = np.sqrt(sums[..., NEAR_CHANGE] / np.maximum(sums[..., FAR_CHANGE], 1))
    return ((FAR * ratio - 1) / (FAR - 1)).clip(0, 1)
