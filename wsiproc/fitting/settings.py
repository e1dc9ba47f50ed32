"""The options of a fit, checked and resolved."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from wsiproc.core.arrays import Floats, Triple
from wsiproc.core.errors import UsageError
from wsiproc.core.files import PathLike
from wsiproc.core.options import FitOptions
from wsiproc.fitting.model import Fit, load_fit
from wsiproc.stains.density import triple
from wsiproc.stains.vectors import NAMED, OTHER, Stains, angles

#: `auto`, `he`, `hdab` or `other`; a fit or its file; or two vectors, as an array or as text.
type StainsLike = PathLike | Fit | Floats | Sequence[Sequence[float]]
#: One grey level or three, also as text.
type GlassLike = float | Sequence[float] | str


class FitSettings(FitOptions):
    """`FitOptions`, with the two that users may spell in many ways resolved."""

    stains: Stains | None = None  #: The starting vectors. None: those of the tissue's own type.
    background: Triple | None = None  #: None: measure it from the glass.

    def blood_for(self, stains: Stains) -> Literal["calibrated", "published", "off"]:
        if self.blood == "auto":
            return "calibrated" if stains.type == "he" else "off"
        return self.blood


def fit_settings(**keywords: object) -> FitSettings:
    options = FitOptions.of(keywords)
    glass = None if options.background is None else _background(options.background)
    return replace(
        FitSettings(**vars(options)), stains=_starting_stains(options.stains), background=glass
    )


def _starting_stains(stains: object) -> Stains | None:
    if isinstance(stains, str) and stains in ("auto", *NAMED):
        return NAMED.get(stains)
    if isinstance(stains, str | Path) and Path(stains).suffix.lower() == ".json":
        stains = load_fit(stains)
    if isinstance(stains, Fit):
        return stains.profile.stains
    vectors = _numbers(stains)
    matrix = vectors.reshape(2, 3).T if vectors.shape in ((6,), (2, 3)) else vectors
    if matrix.shape != (3, 2) or not (matrix.sum(axis=0) > 0).all():
        raise UsageError(
            f"stains cannot be {stains!r}; give auto, he, hdab, other, a saved fit, "
            "or two vectors of red, green and blue density"
        )
    if angles(matrix[:, 0], matrix[:, 1]) < 2:
        raise UsageError("the two stain vectors are the same colour; give two different ones")
    return Stains.of(OTHER.names, matrix)


def _background(background: object) -> Triple:
    levels = _numbers(background).ravel()
    if levels.size not in (1, 3) or not ((levels > 1) & (levels <= 255)).all():
        raise UsageError(
            f"background cannot be {background!r}; give one grey level or three, up to 255"
        )
    return triple(np.broadcast_to(levels, 3))


def _numbers(value: object) -> Floats:
    """Finite numbers from an array or from text with commas; none if it holds anything else."""
    try:
        items = (
            value.replace(";", " ").replace(",", " ").split() if isinstance(value, str) else value
        )
        return np.asarray_chkfinite(items, dtype=float)
    except TypeError, ValueError:
        return np.empty(0)
