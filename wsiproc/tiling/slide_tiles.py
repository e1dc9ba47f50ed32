"""One slide, ready to give any of its tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Array, Pixels
from wsiproc.core.geometry import Box
from wsiproc.fitting.model import Fit
from wsiproc.normalization.augment import augment
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.normalization.stain_transfer import StainTransfer
from wsiproc.slides.slide import View, apply_marks


@dataclass(frozen=True)
class ItemSpec:
    """What an item holds. The same for every slide."""

    size: int
    outputs: tuple[str, ...]
    strength: float  #: The strength of the augmentation; 0 for none.
    seed: int

    @property
    def has_maps(self) -> bool:
        return self.outputs != ("rgb",)


@dataclass(frozen=True)
class SlideTiles:
    name: str
    view: View
    fit: Fit | None  #: None if the slide is blank, or if nothing needed one.
    normalizer: Normalizer | None
    warnings: tuple[str, ...]

    def read(self, x: int, y: int, item_spec: ItemSpec, epoch: int) -> dict[str, Array]:
        """The arrays of the tile at a level-0 position. Maps come from the slide's own colours."""
        box = Box(*self.view.from_level0(x, y), item_spec.size, item_spec.size)
        if not item_spec.has_maps:
            return {"rgb": self._colour(self.view.read(box), x, y, item_spec, epoch)}
        rgb, marks = self.view.read_marked(box)
        item = tile_arrays(rgb, marks, box, self.fit, item_spec.outputs)
        if "rgb" in item:
            item["rgb"] = self._colour(rgb, x, y, item_spec, epoch)
        return item

    def _colour(self, rgb: Pixels, x: int, y: int, item_spec: ItemSpec, epoch: int) -> Pixels:
        normalizer = self.normalizer
        if item_spec.strength:
            assert self.fit is not None
            # Seed with the slide's content, so that its place in a list changes no draw.
            seed = (item_spec.seed, epoch, int(self.view.slide.fingerprint[:16], 16), x, y)
            if normalizer is not None and isinstance(normalizer.transfer, StainTransfer):
                return augment(rgb, normalizer, seed=seed, strength=item_spec.strength)
            rgb = augment(rgb, self.fit, seed=seed, strength=item_spec.strength)
        return rgb if normalizer is None else normalizer(rgb)


def tile_arrays(
    rgb: Pixels, marks: Pixels | None, box: Box, fit: Fit | None, names: Sequence[str]
) -> dict[str, Array]:
    """The named arrays of the pixels in a box: `rgb` itself, and the maps of `fit`."""
    if fit is None or tuple(names) == ("rgb",):
        return {"rgb": rgb}
    maps = fit.apply(rgb, origin=box[:2])
    stains = np.moveaxis(maps.concentrations, -1, 0)
    apply_marks(marks, maps.classes, maps.anomaly, maps.score, stains)
    return {n: rgb if n == "rgb" else np.ascontiguousarray(getattr(maps, n)) for n in names}
