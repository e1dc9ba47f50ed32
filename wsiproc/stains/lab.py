"""CIELAB, with the glass as its white, and the statistics that Reinhard's method matches."""

import math
from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Floats, Pixels, Triple
from wsiproc.stains.density import to_density, triple

_SRGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
#: Linear sRGB to XYZ, scaled so that white is (1, 1, 1).
TO_XYZ = _SRGB / _SRGB.sum(axis=1, keepdims=True)
#: L, a and b are this matrix times the compressed XYZ, less `LAB_OFFSET`.
TO_LAB = np.array([[0.0, 116.0, 0.0], [500.0, -500.0, 0.0], [0.0, 200.0, -200.0]])
LAB_OFFSET = np.array([16.0, 0.0, 0.0])
FROM_LAB, FROM_XYZ = np.linalg.inv(TO_LAB), np.linalg.inv(TO_XYZ)


@dataclass(frozen=True)
class LabStatistics:
    """The mean and standard deviation of L, a and b over clean tissue."""

    mean: Triple
    deviation: Triple
    background: Triple
    normal: Triple  #: Unit normal of the plane of the tissue's densities. Blood and ink lie off it.

    def __post_init__(self) -> None:
        if not all(abs(value) <= 200 for value in self.mean):
            raise ValueError("the mean of L, a and b must lie between -200 and 200")
        if not all(0 <= value <= 200 for value in self.deviation):
            raise ValueError("the deviation of L, a and b must lie between 0 and 200")
        if not all(1 <= level <= 255 for level in self.background):
            raise ValueError("the background must lie between 1 and 255")
        if not abs(math.hypot(*self.normal) - 1) < 0.01:
            raise ValueError("the normal must have length 1")


def to_lab(rgb: Pixels, background: Triple) -> Floats:
    """L, a and b, `(3, n)`, of `(n, 3)` sRGB pixels. Nothing is brighter than the background."""
    level = np.minimum(np.arange(256) / np.array(background)[:, None], 1)
    table = np.where(level > 0.04045, ((level + 0.055) / 1.055) ** 2.4, level / 12.92)
    linear = np.stack([table[c].astype(np.float32).take(rgb[:, c]) for c in range(3)])
    xyz = TO_XYZ.astype(np.float32) @ linear
    compressed = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return TO_LAB.astype(np.float32) @ compressed - LAB_OFFSET.astype(np.float32)[:, None]


def from_lab(lab: Floats) -> Floats:
    """The sRGB levels on white glass, which may pass 255, of `(..., 3)` L, a and b."""
    compressed = (lab + LAB_OFFSET) @ FROM_LAB.T
    xyz = np.where(compressed > 0.2068966, compressed**3, (compressed - 16 / 116) / 7.787)
    linear = np.maximum(xyz @ FROM_XYZ.T, 0)
    return 255 * np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


def lab_statistics(pixels: list[Pixels], backgrounds: list[Triple]) -> LabStatistics:
    """Pool sets of `(n, 3)` pixels with equal weights, each against its own glass."""
    sets = list(zip(pixels, backgrounds, strict=True))
    labs = [to_lab(rgb, glass) for rgb, glass in sets]
    densities = [to_density(rgb, glass) for rgb, glass in sets]
    moments = np.sum([density.T @ density / len(density) for density in densities], axis=0)
    # Normalisation removes the differences between sets, so they are no part of the deviation.
    return LabStatistics(
        mean=triple(np.mean([lab.mean(axis=1) for lab in labs], axis=0)),
        deviation=triple(np.mean([lab.std(axis=1) for lab in labs], axis=0)),
        background=triple(np.mean(backgrounds, axis=0)),
        normal=triple(np.linalg.eigh(moments).eigenvectors[:, 0]),
    )
