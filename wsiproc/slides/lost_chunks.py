"""Telling the chunks that an OME-Zarr has lost from those that its writer left out as empty.

Both read as the fill value. A chunk counts as lost if something else shows tissue in its place:
the nearest coarser level that was written there, its other channels, or else the finer levels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from wsiproc.core.arrays import Mask, Pixels
from wsiproc.core.geometry import Box
from wsiproc.slides.black_fill import NEAR
from wsiproc.slides.levels import Level
from wsiproc.slides.reader import Cache

#: Glass is brighter than this grey level in every channel.
GLASS = 190
#: An empty chunk is lost only if over this share of the pixels in its place show something.
SHARE = 0.005

_witnesses = Cache[Pixels](64 * 2**20)


@dataclass(frozen=True)
class LostChunks:
    levels: Sequence[Level]
    read: Callable[[int, Box], Pixels]
    fill: int  #: The array's fill value, scaled to 8 bits.
    _key: object = field(default_factory=object)
    _lost_tops: dict[Box, bool] = field(default_factory=dict)

    def is_lost(self, level: int, box: Box, pixels: Pixels) -> bool:
        """Whether a channel of the tile that fills `box` is lost."""
        empty = self._empty_channels(pixels)
        if not empty.any() or min(box.width, box.height) < 8:
            return False
        shown = self._coarser(level, box, empty)
        if empty.all():
            return self._is_top_lost(level, box) if shown is None else _is_stained(shown)
        if shown is not None:
            return _is_much(np.abs(shown[..., empty].astype(int) - self.fill) > NEAR)
        others = pixels[..., ~empty]
        return _is_stained(others) if self.fill else _is_much(others > GLASS)

    def _coarser(self, level: int, box: Box, channels: Mask) -> Pixels | None:
        """The pixels over `box` on the nearest coarser level that has these `channels` there."""
        for index, coarser in enumerate(self.levels[level + 1 :], level + 1):
            place = self._same_place(box, level, index)
            if not place.area:
                break
            tile = coarser.tile_box(*next(coarser.tiles_in(place)))
            if (pixels := _witnesses.get((self._key, index, tile))) is None:
                pixels = self.read(index, tile)
                _witnesses.put((self._key, index, tile), pixels, pixels.nbytes)
            if not self._empty_channels(pixels)[channels].any():
                return pixels[(place & tile).within(tile)]
        return None

    def _is_top_lost(self, level: int, box: Box) -> bool:
        """Whether the empty tile of the coarsest level over this place should have been written.

        If so, the store is damaged here, and nothing is left to show that the place was glass.
        """
        last = len(self.levels) - 1
        ratio = self.levels[level].downsample / self.levels[last].downsample
        corner = Box(int(box.x * ratio), int(box.y * ratio), 1, 1)
        top = self.levels[last].tile_box(*next(self.levels[last].tiles_in(corner)))
        if top not in self._lost_tops:
            is_empty = top.area and self._empty_channels(self.read(last, top)).all()
            self._lost_tops[top] = bool(is_empty) and self._is_stained_below(last, top)
        return self._lost_tops[top]

    def _is_stained_below(self, level: int, box: Box) -> bool:
        if level == 0 or not (place := self._same_place(box, level, level - 1)).area:
            return False
        finer = self.levels[level - 1]
        for part in (finer.tile_box(*at) & place for at in finer.tiles_in(place)):
            pixels = self.read(level - 1, part)
            is_empty = self._empty_channels(pixels).all()
            if self._is_stained_below(level - 1, part) if is_empty else _is_stained(pixels):
                return True
        return False

    def _same_place(self, box: Box, level: int, other: int) -> Box:
        """Map a box to level `other`, less a rim into which resampling blends its neighbours."""
        ratio = self.levels[level].downsample / self.levels[other].downsample
        x, y, width, height = (round(value * ratio) for value in box)
        rim = max(round(3 * ratio), 3)
        return Box(x + rim, y + rim, width - 2 * rim, height - 2 * rim) & self.levels[other].box

    def _empty_channels(self, pixels: Pixels) -> Mask:
        is_possible = (pixels[0, 0] == self.fill).tolist()
        return np.array(
            [maybe and (pixels[..., c] == self.fill).all() for c, maybe in enumerate(is_possible)]
        )


def _is_stained(pixels: Pixels) -> bool:
    return _is_much((pixels.min(axis=-1) < GLASS) & (pixels.max(axis=-1) > NEAR))


def _is_much(marks: Mask) -> bool:
    return bool(np.count_nonzero(marks) > SHARE * marks.size)
