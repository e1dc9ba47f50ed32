"""Profiles: the colours of a slide's clean tissue, in the form that normalisers match."""

from dataclasses import dataclass
from typing import Literal

from wsiproc.core.arrays import Triple
from wsiproc.core.options import StainType
from wsiproc.stains.lab import LabStatistics
from wsiproc.stains.palette import Palette
from wsiproc.stains.vectors import Stains, angles, check_unit


@dataclass(frozen=True)
class Profile:
    """The part of a fit that describes colour, which is all that stain normalisation needs."""

    stains: Stains
    background: Triple
    maxima: tuple[float, float]  #: The 99th percentile of each concentration on clean tissue.
    palette: Palette
    warnings: tuple[str, ...] = ()
    assumed: Literal[0, 1] | None = None  #: A stain of which there is too little to measure.

    def __post_init__(self) -> None:
        matrix = self.stains.matrix
        check_unit(matrix)
        if not 0.5 < angles(matrix[:, 0], matrix[:, 1]) < 179.5:
            raise ValueError("the two stain vectors must differ")
        if not all(1 <= level <= 255 for level in self.background):
            raise ValueError("the background must lie between 1 and 255")
        if not all(1e-6 < maximum < 1000 for maximum in self.maxima):
            raise ValueError("the maxima must be positive and under 1000")

    @property
    def stain_type(self) -> StainType:
        return self.stains.type


@dataclass(frozen=True)
class LabProfile:
    """The part of a fit that Reinhard's normalisation needs."""

    lab: LabStatistics
    stain_type: StainType
    warnings: tuple[str, ...] = ()

    @property
    def background(self) -> Triple:
        return self.lab.background


def doubts(source: Profile | LabProfile, target: Profile | LabProfile) -> tuple[str, ...]:
    """The warnings of a normaliser's source, followed by those of its target."""
    return (*source.warnings, *(f"target: {warning}" for warning in target.warnings))
