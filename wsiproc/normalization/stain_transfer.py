"""Stain normalisation: the source's concentrations, rescaled, in the target's stains."""

import math
from functools import cached_property, lru_cache

import numpy as np
from msgspec import Struct

from wsiproc.core.arrays import Float32, Floats, Pixels, Triple
from wsiproc.fitting.profile import Profile, doubts
from wsiproc.normalization import typical
from wsiproc.normalization.arithmetic import Two
from wsiproc.normalization.colour_maps import map_stains
from wsiproc.normalization.gains import bounded, gain_warnings
from wsiproc.normalization.guard import Guard, Walls, make_guard, walls_around
from wsiproc.normalization.tones import FROM_TONES, TO_TONES, to_tones
from wsiproc.stains.density import WHITE, from_levels, to_levels, triple
from wsiproc.stains.vectors import HE, Stains, angles, unit, with_residual

#: The most that exchanging stains may add to a difference in colour, and in darkness, in units of
#: the usual gain. Stains of nearly one colour would otherwise multiply the noise of every hue.
STRETCH, LEAK = 0.8, 0.78
#: The usual and the highest share of the light at which density levels off. A map that pales
#: steepens the darkest colours most, and so gets a higher one.
TOE, MAX_TOE = 20 / 255, 0.4
#: Mixtures that outline the colours of a slide's tissue, as shares of the two stains' maxima.
MIXTURES = np.array(
    [(0.5, 0), (1, 0), (0, 0.5), (0, 1), (0.4, 0.3), (0.9, 0.4), (0.7, 0.7), (0.4, 0.9)]
)
#: The factors on `MIXTURES` for the usual tissue and for the densest.
USUAL, DENSE = 0.6, 1.25
#: Two slides of one unnamed stain lie within this many degrees.
OTHER_HUE = 10


class StainTransfer(Struct, frozen=True, dict=True, tag="stains"):
    """A linear map of density that matches the 99th percentile of each stain."""

    source: Profile
    target: Profile

    @property
    def warnings(self) -> tuple[str, ...]:
        ends = self.source, self.target
        apart = angles(*(_probes(end)[0] for end in ends))
        unlike = [f"source and target differ in hue by {apart:.0f} degrees, and may be two stains"]
        is_unlike = self.source.stain_type == "other" and apart > OTHER_HUE
        held = gain_warnings(self.source.stains.names, self._ratios)
        return (*doubts(*ends), *(unlike if is_unlike else []), *held)

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        map_stains(rgb, out, *self._exchange)

    @cached_property
    def _exchange(self) -> tuple[Guard, Float32, Two]:
        matrix = exchange(self.source.stains, self.target.stains.matrix, bounded(self._ratios))
        return calmed(matrix, self.source, self.target.background)

    @property
    def _ratios(self) -> Floats:
        """Target over source maxima. An unmeasured stain takes the other's, to amplify no noise."""
        ratios = np.divide(self.target.maxima, self.source.maxima)
        measured = [s for s in (0, 1) if s not in (self.source.assumed, self.target.assumed)]
        return ratios[measured * (3 - len(measured))] if measured else np.ones(2)


def exchange(stains: Stains, vectors: Floats, gains: Floats) -> Floats:
    """The map of density that turns each stain into its column of `vectors`, times its gain.

    What the stains do not explain is carried over at their mean gain, as in a thicker section.
    So a slide normalised to itself is unchanged.
    """
    inverse = _basis(stains)
    residual = np.sqrt(gains[0] * gains[1]) * inverse[2]
    return vectors * gains @ inverse[:2] + residual[:, None] * inverse[2]


def calmed(
    matrix: Floats, source: Profile, glass: Triple, allowance: float = 1
) -> tuple[Guard, Float32, Two]:
    """The arguments of `map_stains`, with the matrix limited so that it amplifies no noise of hue.

    The matrix is blended with a plain one, which does the same to the usual colour but scales all
    differences alike. Their effects are compared in tones, at a few colours of the tissue.
    The guard is built for the share `allowance` of the change in darkness.
    """
    usual, probes, to_density = _probes(source)
    moved = matrix @ usual
    gain = math.sqrt(moved @ moved)
    plain = gain * np.eye(3) + np.outer(moved - gain * usual, usual)
    passed = np.exp(-probes @ plain.T)
    step = gain * float((passed[:2] * np.exp(probes[:2])).mean())
    extra = np.square(TO_TONES * passed[:, None] @ (matrix - plain) @ to_density).sum(axis=2)
    excess = math.sqrt(max(extra[:, 0].max() / LEAK**2, extra[:, 1:].sum(1).max() / STRETCH**2))
    matrix = plain + (matrix - plain) * min(1, step / (excess + 1e-9))
    moves = (np.exp(-probes[:2] @ matrix.T) - np.exp(-probes[:2])) @ TO_TONES.T
    moves[:, 0] *= allowance
    guard = make_guard(source.background, glass, walls_of(source), step, moves)
    toe = np.float32(min(TOE / min(step, 1) ** 3, MAX_TOE)), np.float32(min(step, 1))
    return guard, matrix.astype(np.float32), toe


@lru_cache(maxsize=64)
def _probes(profile: Profile) -> tuple[Floats, Floats, Floats]:
    """The usual unit density, four densities of tissue, and the Jacobian from tones at each."""
    nuclei, stroma = from_levels(profile.palette.levels) + 1e-3
    probes = np.array([nuclei, stroma, 1.3 * nuclei, 0.5 * stroma]).clip(max=2.0)
    return unit(nuclei + stroma), probes, np.exp(probes)[:, :, None] * FROM_TONES


@lru_cache(maxsize=64)
def walls_of(profile: Profile) -> Walls:
    is_he = profile.stain_type == "he"
    # DAB and other dyes can be rare, and then far denser than their maxima.
    amounts = MIXTURES * np.array([USUAL, DENSE if is_he else 2 * DENSE])[:, None, None]
    usual, dense = to_levels(amounts * profile.maxima @ profile.stains.matrix.T, WHITE)
    usual = to_tones(np.vstack([profile.palette.levels, usual]))
    dense = np.vstack([usual, to_tones(dense)])
    return walls_around(usual, dense, _tissue_normal(profile.stains) if is_he else None)


def _tissue_normal(stains: Stains) -> Triple:
    """The normal of the tissue's plane. Pure dyes get a typical one: scans lie well off theirs."""
    pure = max(map(math.dist, stains.vectors, HE.vectors, strict=True)) < 1e-6
    return typical.NORMAL if pure else triple(_basis(stains)[2])


@lru_cache(maxsize=64)
def _basis(stains: Stains) -> Floats:
    """The rows that measure each stain in a density, and the unit normal of their plane."""
    return np.linalg.inv(with_residual(stains.matrix))
