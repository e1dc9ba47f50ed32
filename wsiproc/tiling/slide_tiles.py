"""One slide, ready to give any of its tiles."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from wsiproc.core.arrays import Pixels
from wsiproc.core.geometry import Box
from wsiproc.fitting.model import Fit
from wsiproc.normalization.augment import augment
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.normalization.stain_transfer import StainTransfer
from wsiproc.slides.view import View, apply_marks

TileOutput = Literal["rgb", "concentrations", "score", "classes", "anomaly"]


@dataclass(frozen=True)
class Serving:
    """What an item holds. The same for every slide."""

    size: int
    outputs: tuple[TileOutput, ...]
    strength: float  #: Of the augmentation; 0 for none.
    seed: int

    @property
    def has_maps(self) -> bool:
        return self.outputs != ("rgb",)


@dataclass(frozen=True)
class Source:
    name: str
    view: View
    fit: Fit | None  #: None if the slide is blank, or if nothing needed one.
    normalizer: Normalizer | None
    warnings: tuple[str, ...]

    def read(self, x: int, y: int, serving: Serving, epoch: int) -> dict[str, Any]:
        """The arrays of the tile at a level-0 position. Maps come from the slide's own colours."""
        box = Box(*self.view.from_level0(x, y), serving.size, serving.size)
        if not serving.has_maps:
            return {"rgb": self._colour(self.view.read(box), x, y, serving, epoch)}
        assert self.fit is not None
        rgb, marks = self.view.read_marked(box)
        maps = self.fit.apply(rgb, origin=box[:2])
        stains = np.moveaxis(maps.concentrations, -1, 0)
        apply_marks(marks, maps.classes, maps.anomaly, maps.score, stains)
        return {
            name: self._colour(rgb, x, y, serving, epoch)
            if name == "rgb"
            else np.ascontiguousarray(getattr(maps, name))
            for name in serving.outputs
        }

    def _colour(self, rgb: Pixels, x: int, y: int, serving: Serving, epoch: int) -> Pixels:
        normalizer = self.normalizer
        if serving.strength:
            assert self.fit is not None
            # The slide counts by its content, so its place in a list changes no draw.
            seed = (serving.seed, epoch, int(self.view.slide.fingerprint[:16], 16), x, y)
            if normalizer is not None and isinstance(normalizer.transfer, StainTransfer):
                return augment(rgb, normalizer, seed=seed, strength=serving.strength)
            rgb = augment(rgb, self.fit, seed=seed, strength=serving.strength)
        return rgb if normalizer is None else normalizer(rgb)
