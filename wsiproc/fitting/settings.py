"""The options of a fit, checked and resolved."""

from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from wsiproc.core.arrays import Floats, Triple
from wsiproc.core.errors import UsageError
from wsiproc.core.options import Blood, Method, choose, whole_number
from wsiproc.fitting.model import Fit, load_fit
from wsiproc.stains.density import triple
from wsiproc.stains.vectors import NAMED, OTHER, Stains, angles


@dataclass(frozen=True)
class FitSettings:
    method: Method
    blood: Blood
    percentile: float
    stains: Stains | None  #: The starting vectors. None: those of the type that the tissue shows.
    background: Triple | None  #: None: measure it from the glass.
    seed: int

    def blood_for(self, stains: Stains) -> Literal["calibrated", "published", "off"]:
        if self.blood == "auto":
            return "calibrated" if stains.type == "he" else "off"
        return self.blood


def fit_settings(
    method: str = "bksvd",
    blood: str = "auto",
    percentile: float = 0.95,
    stains: Any = "auto",
    background: Any = None,
    seed: int = 0,
    **unknown: Any,
) -> FitSettings:
    """Check the options as users spell them."""
    if unknown:
        raise UsageError(f"this call has no option {' or '.join(unknown)}")
    if not (isinstance(percentile, Real) and 0.5 <= percentile < 1):
        raise UsageError(f"percentile must be at least 0.5 and under 1, not {percentile!r}")
    return FitSettings(
        method=choose("method", method, Method),
        blood=choose("blood", blood, Blood),
        percentile=float(percentile),
        stains=_starting_stains(stains),
        background=None if background is None else _background(background),
        seed=whole_number("seed", seed, 0, 2**63 - 1),
    )


def _starting_stains(stains: Any) -> Stains | None:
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


def _background(background: Any) -> Triple:
    levels = _numbers(background).ravel()
    if levels.size not in (1, 3) or not ((levels > 1) & (levels <= 255)).all():
        raise UsageError(
            f"background cannot be {background!r}; give one grey level or three, up to 255"
        )
    return triple(np.broadcast_to(levels, 3))


def _numbers(value: Any) -> Floats:
    """Finite numbers from an array or from text with commas; none if it holds anything else."""
    try:
        items = (
            value.replace(";", " ").replace(",", " ").split() if isinstance(value, str) else value
        )
        return np.asarray_chkfinite(items, dtype=float)
    except (TypeError, ValueError):
        return np.empty(0)
