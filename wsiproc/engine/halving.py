"""From four chunks to the one above them: means for images, the first pixel for masks."""

import numpy as np

from wsiproc.core.arrays import Array
from wsiproc.core.geometry import Box
from wsiproc.core.jit import kernel
from wsiproc.outputs.layout import IMAGE, Planes


def halve(planes: Planes) -> Planes:
    """Each layer at half its size, rounded up: an odd last row or column stands for two."""
    return {name: _halve(array, mean=name == IMAGE) for name, array in planes.items()}


def join(quarters: dict[tuple[int, int], Planes], box: Box, chunk: int) -> Planes:
    """The chunk that fills `box`, from the halved chunks at each `(row, column)` in it."""
    joined: Planes = {}
    for (row, column), planes in quarters.items():
        for name, array in planes.items():
            channels, height, width = array.shape
            if name not in joined:  # In the quarter's memory order, so RGB stays interleaved.
                whole = sum(name in other for other in quarters.values()) == 4
                allocate = np.empty_like if whole else np.zeros_like
                joined[name] = allocate(array, shape=(channels, box.height, box.width))
            y, x = row * chunk // 2, column * chunk // 2
            joined[name][:, y : y + height, x : x + width] = array
    return joined


def _halve(array: Array, mean: bool) -> Array:
    if array.shape[1] % 2 or array.shape[2] % 2:
        array = np.pad(array, [(0, 0), (0, array.shape[1] % 2), (0, array.shape[2] % 2)], "edge")
    channels, height, width = array.shape
    if mean and array.dtype == np.uint8 and channels == 3:
        rgb = np.empty((height // 2, width // 2, 3), np.uint8)
        _mean_of_rgb(np.ascontiguousarray(array.transpose(1, 2, 0)), rgb)
        return rgb.transpose(2, 0, 1)
    half = np.empty((channels, height // 2, width // 2), array.dtype)
    average = _mean_of_floats if array.dtype.kind == "f" else _mean_of_planes
    (average if mean else _first_of_planes)(np.ascontiguousarray(array), half)
    return half


@kernel
def _mean_of_planes(planes: Array, half: Array) -> None:
    for channel in range(half.shape[0]):
        for y in range(half.shape[1]):
            upper, lower, out = planes[channel, 2 * y], planes[channel, 2 * y + 1], half[channel, y]
            for x in range(len(out)):
                total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
                # Ties go to the even value: rounding them up would drift with each level.
                out[x] = (total + 1 + ((total >> 2) & 1)) >> 2


@kernel
def _mean_of_floats(planes: Array, half: Array) -> None:
    for channel in range(half.shape[0]):
        for y in range(half.shape[1]):
            upper, lower, out = planes[channel, 2 * y], planes[channel, 2 * y + 1], half[channel, y]
            for x in range(len(out)):
                above = np.float64(upper[2 * x]) + upper[2 * x + 1]
                out[x] = (above + lower[2 * x] + lower[2 * x + 1]) / 4


@kernel
def _first_of_planes(planes: Array, half: Array) -> None:
    for channel in range(half.shape[0]):
        for y in range(half.shape[1]):
            row, out = planes[channel, 2 * y], half[channel, y]
            for x in range(len(out)):
                out[x] = row[2 * x]


@kernel
def _mean_of_rgb(rgb: Array, half: Array) -> None:
    # Averaging every neighbouring pair vectorises; only then is each second pixel picked.
    means = np.empty(3 * rgb.shape[1], np.uint8)
    for y in range(half.shape[0]):
        upper, lower, out = rgb[2 * y].ravel(), rgb[2 * y + 1].ravel(), half[y].ravel()
        for i in range(len(means) - 3):
            total = np.uint16(upper[i] + upper[i + 3] + lower[i] + lower[i + 3])
            means[i] = (total + 1 + ((total >> 2) & 1)) >> 2
        for x in range(half.shape[1]):
            out[3 * x] = means[6 * x]
            out[3 * x + 1] = means[6 * x + 1]
            out[3 * x + 2] = means[6 * x + 2]
