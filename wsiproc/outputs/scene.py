"""Pictures of a result, from whichever maps it stores."""

from dataclasses import dataclass, field
from math import ceil, log2

import numpy as np
from PIL import Image

from wsiproc.core.arrays import Array, Floats, Mask
from wsiproc.core.geometry import Box
from wsiproc.core.layers import DRAWN, FOUND, GLASS, OUTSIDE, Label
from wsiproc.masks.classes import GLASS_DENSITY
from wsiproc.outputs.finished import FinishedStore
from wsiproc.outputs.residual import residual
from wsiproc.stains.density import WHITE, to_rgb

Size = tuple[int, int]

#: The score's colours, by its logarithm to base 2 in thresholds. They turn warm at the threshold.
SCORE_COLOURS = {
    -7: (255, 255, 255),
    -3: (218, 226, 235),
    0: (150, 172, 198),
    1: (240, 150, 50),
    3: (190, 40, 40),
    6: (70, 5, 35),
}


@dataclass(frozen=True)
class Scene:
    """A box of one level of a result. Each map is read once, when it is first needed."""

    result: FinishedStore
    level: int
    box: Box
    _maps: dict[str, Array] = field(default_factory=dict, init=False)

    @classmethod
    def whole(cls, result: FinishedStore, side: int) -> Scene:
        """The coarsest level that has at least `side` pixels along its longer side."""
        level = min(int(log2(max(max(result.shapes[0]) / side, 1))), len(result.shapes) - 1)
        return cls(result, level, result.header.pyramid.box(level))

    def map(self, name: str) -> Array:
        if name not in self._maps:
            self._maps[name] = self.result.read(name, self.box, self.level)
        return self._maps[name]

    def holds(self, name: str) -> bool:
        return name in self.result.outputs

    def mask(self, label: Label) -> Mask:
        return self.map(label.layer) == label.value

    def specimen(self) -> Mask:
        """What is not glass, as well as the stored maps can tell."""
        if self.holds("classes"):
            return (self.map("classes") != GLASS) & (self.map("classes") < OUTSIDE)
        if self.holds("concentrations"):
            return self.map("concentrations").sum(axis=-1) > 2 * GLASS_DENSITY
        return self.map("score" if self.holds("score") else "anomaly") > 0

    def picture(self, size: Size) -> Image.Image:
        """The stains recombined; without them, the score or else the specimen's shape."""
        if not self.holds("concentrations"):
            if self.holds("score"):
                return self.score(size)
            tint = 0.4 * self.result.fit.stain_matrix.mean(axis=1)
            return _picture(_shrink(self.specimen(), size)[..., None] * tint)
        fit, planes = self.result.fit, np.moveaxis(self.map("concentrations"), -1, 0)
        amounts = np.stack([_shrink(plane, size) for plane in planes], axis=-1)
        density = amounts @ fit.stain_matrix.T.astype(np.float32)
        if self.holds("classes"):
            share = _shrink(self.specimen() & ~self.mask(FOUND["tissue"]), size)
            at = share > 0
            score = _shrink(self.map("score"), size)[at] if self.holds("score") else None
            density[at] += share[at][:, None] * residual(fit, density[at], score)
        # Nothing is drawn brighter than the glass, or the chunks that were skipped would show.
        return Image.fromarray(to_rgb(density.clip(0), fit.background))

    def stain(self, index: int, size: Size) -> Image.Image:
        """One stain alone, in its own colour."""
        amount = self._off_glass(self.map("concentrations")[..., index], size).clip(0)
        return _picture(amount[..., None] * self.result.fit.stain_matrix[:, index])

    def score(self, size: Size) -> Image.Image:
        ratio = self._off_glass(self.map("score"), size) / self.result.fit.threshold
        octaves, colours = np.log2(ratio.clip(1e-9)), np.array([*SCORE_COLOURS.values()]).T
        channels = [np.interp(octaves, [*SCORE_COLOURS], channel) for channel in colours]
        return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))

    def overlay(self, label: Label, size: Size) -> Image.Image:
        """The label's colour, as opaque as its share of each pixel, in four steps to stay small."""
        image = Image.fromarray(np.rint(3 * _shrink(self.mask(label), size)).astype(np.uint8))
        image.putpalette(label.shown * 4)
        image.info["transparency"] = bytes([0, 85, 170, 255])
        return image

    def labels(self) -> list[Label]:
        """The labels that are stored, and have a pixel somewhere in the result."""
        pixels = self.result.summary["pixels"]
        return [one for one in DRAWN.values() if self.holds(one.layer) and pixels.get(one.name)]

    def _off_glass(self, plane: Floats, size: Size) -> Floats:
        """Shrink a plane, with zeros on bare glass: very bright glass unmixes into some stain."""
        means = _shrink(plane, size)
        return means * (_shrink(self.specimen(), size) > 0) if self.holds("classes") else means


def fitted(result: FinishedStore, side: int, area: float = float("inf")) -> Size:
    """The size of a picture of the whole result, within a longer side and an area."""
    height, width = result.shapes[0]
    scale = min(side / max(width, height), (area / width / height) ** 0.5, 1)
    return ceil(width * scale - 0.01) or 1, ceil(height * scale - 0.01) or 1


def _picture(density: Floats) -> Image.Image:
    return Image.fromarray(to_rgb(density, WHITE))


def _shrink(plane: Array, size: Size) -> Floats:
    """The mean of a `(y, x)` plane over each pixel of a picture."""
    is_mask = plane.dtype == bool
    image = Image.fromarray(plane * np.uint8(255) if is_mask else plane)
    means = np.asarray(image.resize(size, Image.Resampling.BOX), np.float32)
    return means / 255 if is_mask else means
