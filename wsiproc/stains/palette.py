"""The colours of a slide's nuclei and stroma, which do not depend on how much it has of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wsiproc.core.arrays import Floats, Triple
from wsiproc.stains.density import WHITE, quantiles, to_levels, triple

#: Densities are clipped to this, because above it a grey level or two of noise would decide them.
DENSEST = 2.5
#: The quantile of red over green density that is taken for the slide's eosin.
EOSIN = 0.25
#: The quantile of hematoxylin (red density beyond eosin's) that is taken for a full nucleus.
FULL = 0.995
#: A pixel's weight as a nucleus rises from 0 to 1 between these shares of a full nucleus.
NUCLEUS = 0.35, 0.6
#: A pixel's weight as stroma falls from 1 to 0 between these shares of a full nucleus.
STROMA = 0.05, 0.3
#: Pixels under this share of the usual density are partly glass, and count for less.
SOLID = 0.5
#: The clearest `CLEAREST` of the pixels are gaps if their mean reaches level `GAP` in each channel.
CLEAREST, GAP = 0.005, 220
#: Nuclei and stroma, as shares of each stain's maximum. Fitted by least squares on 60 H&E images.
USUAL_AMOUNTS = np.array([[0.66, 0.02], [0.14, 0.23]])


@dataclass(frozen=True)
class Palette:
    """The red, green and blue levels of nuclei and of stroma, as they would be on white glass."""

    nuclei: Triple
    stroma: Triple
    #: The grey level of the gaps in the tissue. It is under 255 only where no glass was measured.
    gaps: float = 255.0
    is_measured: bool = True

    def __post_init__(self) -> None:
        if not all(0 <= level <= 255 for level in (*self.nuclei, *self.stroma, self.gaps - 1)):
            raise ValueError("the colours of a palette must lie between 0 and 255")

    @classmethod
    def of(cls, levels: Floats, gaps: float = 255.0) -> Palette:
        """Make a palette from `(2, 3)` grey levels: nuclei, then stroma."""
        nuclei, stroma = map(triple, levels.clip(0, 255))
        return cls(nuclei, stroma, float(gaps))

    @property
    def levels(self) -> Floats:
        return np.array([self.nuclei, self.stroma])


def measure_palette(density: Floats, colour: Floats, has_glass: bool) -> Palette:
    """The palette of clean tissue and its gaps, from `(3, n)` densities and their local colours.

    Every limit is relative, so that a paler scan of a section picks the same pixels.
    """
    red, green, blue = colour.clip(0, DENSEST)
    total = red + green + blue + 1e-6
    solid = np.square(np.minimum(total / (SOLID * (total @ total) / total.sum()), 1))
    whole = np.flatnonzero(solid == 1)
    (ratio,) = quantiles((red / np.maximum(green, 0.01)).take(whole), EOSIN)
    hematoxylin = red - ratio * green
    hematoxylin /= max(*quantiles(hematoxylin.take(whole), FULL), 0.01)
    weights = np.stack([_ramp(hematoxylin, *NUCLEUS), 1 - _ramp(hematoxylin, *STROMA)])
    weights = (weights + 1e-6) * solid  # In tissue of one colour, that colour is both.
    levels = 256 * np.exp(-density) - 1
    means = weights @ levels.T / weights.sum(axis=1, keepdims=True)
    if has_glass:
        return Palette.of(means)
    clearest = levels[:, total <= quantiles(total, CLEAREST)[0]].mean(axis=1)
    return Palette.of(means, min(clearest.max(), 255) if clearest.min() >= GAP else 255)


def estimate_palette(matrix: Floats, maxima: tuple[float, float]) -> Palette:
    """The palette that is usual for these stains, where no pixels are at hand."""
    with np.errstate(all="ignore"):
        levels = np.nan_to_num(to_levels(USUAL_AMOUNTS * maxima @ matrix.T, WHITE))
    return replace(Palette.of(levels), is_measured=False)


def pooled_palette(palettes: Sequence[Palette]) -> Palette:
    levels = np.mean([palette.levels for palette in palettes], axis=0)
    return Palette.of(levels, float(np.mean([palette.gaps for palette in palettes])))


def _ramp(values: Floats, low: float, high: float) -> Floats:
    return ((values - low) / (high - low)).clip(0, 1)
