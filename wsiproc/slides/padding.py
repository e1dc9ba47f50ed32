"""Pyramids whose levels are each padded to whole tiles, so that their sizes give no downsample."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from wsiproc.core.arrays import Pixels
from wsiproc.core.geometry import Box
from wsiproc.slides.levels import Level

STEPS = (2, 3, 4, 8, 16)
#: A level of at most this many pixels a side has too few tiles for its size to show its downsample.
SMALL = 2048


def is_whole_tiles(level: Level) -> bool:
    return not (level.width % level.tile[0] or level.height % level.tile[1])


def without_padding(
    levels: Sequence[Level], stated: Sequence[float], read: Callable[[int, Box], Pixels]
) -> tuple[Level, ...]:
    """The levels with their true downsamples, and cut to what level 0 covers.

    `stated` has the downsamples that the file's resolutions give. Many writers state none but 1.
    """
    full, placed = levels[0], [levels[0]]
    for index, level in enumerate(levels[1:], 1):
        finer = placed[-1]
        whole = float(round(stated[index]))
        choices = [whole if abs(whole - stated[index]) < 0.01 * whole else stated[index]]
        if not (choices[0] > finer.downsample and _fits(choices[0], level, full)):
            steps = (finer.downsample * step for step in STEPS)
            choices = [downsample for downsample in steps if _fits(downsample, level, full)]
            is_open = max(level.width, level.height) <= SMALL and finer == levels[index - 1]
            if not choices or (is_open and level.downsample > finer.downsample):
                choices = [level.downsample, *choices]
        best = choices[0]
        if len(set(choices)) > 1:
            box = finer.box & Box(0, 0, 2 * SMALL, 2 * SMALL)
            source, pixels = read(index - 1, box), read(index, level.box & box)
            best = min(choices, key=lambda d: _mismatch(source, pixels, d / finer.downsample))
        width, height = (int(np.ceil(side / best)) for side in (full.width, full.height))
        excess = level.width - width, level.height - height
        if best == level.downsample or max(map(abs, excess)) < 2:
            placed.append(level)
        elif min(excess) < -1:
            break  # The level covers less than level 0 does, so finer levels serve in its place.
        else:
            width, height = min(width, level.width), min(height, level.height)
            placed.append(replace(level, width=width, height=height, downsample=best))
    return tuple(placed)


def may_be_padded(level: Level, full: Level) -> bool:
    """Whether `level` has the size of some reduction of `full`, padded to whole tiles."""
    return any(_fits(step**power, level, full) for step in (2, 3) for power in range(1, 12))


def _fits(downsample: float, level: Level, full: Level) -> bool:
    """Whether reducing `full` by `downsample`, and padding it, could give the level's size."""
    slack = full.tile if is_whole_tiles(full) else (1, 1)
    sides = zip(full.box[2:], slack, level.box[2:], level.tile, strict=True)
    return is_whole_tiles(level) and all(
        (longest - padding + 1) // downsample <= side < np.ceil(longest / downsample) + tile
        for longest, padding, side, tile in sides
    )


def _mismatch(finer: Pixels, level: Pixels, step: float) -> float:
    height, width = (max(min(int(a / step), b), 1) for a, b in zip(finer.shape[:2], level.shape))  # noqa: B905
    box = 0, 0, min(width * step, finer.shape[1]), min(height * step, finer.shape[0])
    reduced = Image.fromarray(finer).resize((width, height), Image.Resampling.BOX, box)
    return float(np.abs(np.asarray(reduced, int) - level[:height, :width]).mean())
