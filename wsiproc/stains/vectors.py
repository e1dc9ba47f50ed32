"""Starting vectors, and how estimated vectors are compared with them."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from wsiproc.core.arrays import Floats, Triple
from wsiproc.core.options import StainType
from wsiproc.stains.density import triple

#: A user's vectors within this many degrees of a standard pair count as that type of stain.
ALIKE = 30


def unit(columns: Floats) -> Floats:
    """Scale each column to length 1."""
    return columns / np.linalg.norm(columns, axis=0)


def check_unit(columns: Floats) -> None:
    """Refuse saved vectors that no fit could have given."""
    if not (np.abs(columns).max() < 2 and np.abs(np.square(columns).sum(axis=0) - 1).max() < 0.01):
        raise ValueError("stain vectors must have length 1")


def angles(first: Floats, second: Floats) -> Floats:
    """The angle between matching columns, in degrees."""
    return np.degrees(np.arccos((unit(first) * unit(second)).sum(axis=0).clip(-1, 1)))


def with_residual(matrix: Floats) -> Floats:
    """Two stains and their unit cross product, `(3, 3)`."""
    return np.column_stack([matrix, unit(np.cross(matrix[:, 0], matrix[:, 1]))])


def unmixing(matrix: Floats) -> Floats:
    """The `(2, 3)` least-squares map from density to the concentrations of two stains."""
    return np.linalg.solve(matrix.T @ matrix, matrix.T)


def in_order(matrix: Floats, reference: Floats) -> Floats:
    """Reorder columns so that the first two match `reference`, choosing both at once."""
    likeness = reference.T @ matrix
    orders = permutations(range(matrix.shape[1]))
    return matrix[:, max(orders, key=lambda order: likeness[0, order[0]] + likeness[1, order[1]])]


@dataclass(frozen=True)
class Stains:
    """Two named stains, each a unit vector of red, green and blue density."""

    names: tuple[str, str]
    vectors: tuple[Triple, Triple]
    like: StainType = "other"  #: The standard type that a user's own, unnamed vectors resemble.

    @classmethod
    def of(cls, names: tuple[str, str], matrix: Floats, like: StainType = "other") -> Stains:
        """The stains in the columns of a `(3, 2)` matrix."""
        first, second = unit(matrix.astype(float)).T
        return cls(names, (triple(first), triple(second)), like)

    @property
    def matrix(self) -> Floats:
        """The vectors as the columns of a `(3, 2)` matrix."""
        return np.array(self.vectors).T

    @property
    def type(self) -> StainType:
        return "he" if self.names == HE.names else "hdab" if self.names == HDAB.names else self.like

    @property
    def is_own(self) -> bool:
        """Whether these are a user's own vectors, of no known type."""
        return self.type == "other" and self != OTHER


# Ruifrok and Johnston, "Quantification of histochemical staining by color deconvolution" (2001).
HE = Stains.of(("hematoxylin", "eosin"), np.array([[0.644, 0.717, 0.267], [0.093, 0.954, 0.283]]).T)
HDAB = Stains.of(("hematoxylin", "dab"), np.array([[0.650, 0.704, 0.286], [0.268, 0.570, 0.776]]).T)
#: Other dyes have no standard vectors. Those of H&E serve only to put the bluer stain first.
OTHER = Stains(("stain_1", "stain_2"), HE.vectors)
TITLES = {"he": "H&E", "hdab": "H-DAB", "other": "not H&E or H-DAB"}
NAMED = {"he": HE, "hdab": HDAB, "other": OTHER}


def starting_stains(stated: Stains | None, shows: StainType) -> Stains:
    """The `stated` stains, or else the standard ones of the type that the tissue `shows`."""
    if stated is None:
        return NAMED[shows]
    is_alike = angles(stated.matrix, NAMED[shows].matrix).max() < ALIKE
    return replace(stated, like=shows) if stated.is_own and is_alike else stated
