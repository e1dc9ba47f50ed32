"""What keeps blood and ink their own colour under every method for stained sections.

A wall stands between the tissue's colours and each kind of foreign colour. Beyond a wall the change
is shortened in proportion to the distance. A faster return to the colour's own would turn the noise
of a pixel's hue into speckle.

Dense H&E comes close to blood and to black, but stays on the plane of its two stains. So those two
walls stand close for a colour that is off that plane, and give way for one that is on it.
"""

from typing import NamedTuple

import numpy as np

from wsiproc.core.arrays import Float32, Floats, Triple
from wsiproc.normalization.tones import to_tones

#: Blood and red pen, black, and blue pen.
FOREIGN = to_tones(np.array([(190, 45, 55), (25, 25, 22), (40, 110, 210)]))
#: The last wall is turned by this much toward green pen, and so serves for both.
GREENER = np.array([(0, 0, 0), (0, 0, 0), (0, -25.0, 0)])
#: A wall stands this far off the tissue, in tones.
MARGIN = 2.0
#: The change in darkness and in colour that is given up for each unit of distance. The first is
#: low enough that a darker pixel does not come out lighter than its neighbour.
RATES = 0.15, 1.52
#: What is left of it fades out over the outer part of the way to the foreign colour itself. That
#: way counts as at least this long.
OUTER, SHORTEST = 0.6, 20.0
#: And as so long that the fade is no faster than this. After a great change, such as from a dark
#: slide to a very pale one, black pen therefore keeps its hue but not all of its darkness.
OUTER_RATE = 0.55
#: The rates follow the map's gain, up to this.
MAX_PACE = 2.0
#: No colour moves further than this many times as far as the usual tissue's, or than this. A gain
#: that suits pale tissue would make a glare of the rest. A map with a gain under the last is freer.
FURTHEST, FAR, PALING = 1.15, 12.0, 0.75
#: Nor, for its own strength, further than this many times as far. So grey stays grey.
FOR_STRENGTH, LEAST_FOR_STRENGTH = 1.3, 0.75


class Walls(NamedTuple):
    """In the order of `FOREIGN`."""

    normals: Float32  #: `(3, 3)` unit vectors, in tones.
    places: Float32  #: `(2, 3)`: how far along those each stands, off the plane and on it.
    fades: Float32  #: The inverse of each one's way.
    strengths: Float32  #: How far nuclei and stroma lie from grey; 0 if grey may be tissue.
    plane: Float32  #: On the plane, blue density is these two times red and green density.


class Guard(NamedTuple):
    glass: Float32  #: `(2, 3)`, of source and target.
    walls: Walls
    #: The two `RATES`; and the longest change of colour, outright and for the colour's strength.
    limits: Float32


def walls_around(usual: Floats, dense: Floats, normal: Triple | None) -> Walls:
    """The walls for tissue whose `(n, 3)` tones are `usual`, and may be `dense`.

    They face away from the line between the first two tones, nuclei and stroma. `normal` is that
    of the plane of H&E, and None for other stains, in which nothing is taken for blood.
    """
    line = usual[1] - usual[0]
    along = ((FOREIGN - usual[0]) @ line / (line @ line + 1e-6)).clip(0, 1)
    normals = FOREIGN - usual[0] - along[:, None] * line + GREENER
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-6
    normals[0] *= normal is not None
    near = (usual @ normals.T).max(axis=0).clip(0) + MARGIN
    far = np.maximum((dense @ normals.T).max(axis=0) + MARGIN, near)
    ways = np.maximum((FOREIGN * normals).sum(axis=1) - far, SHORTEST)
    strengths = np.hypot(*usual[:2, 1:].T) * (normal is not None)
    if normal is None or abs(normal[2]) < 0.5:  # Such a plane says little of the blue.
        near, normal = far, (0, 0, 1)
    parts = normals, [near, far], 1 / ways, strengths, np.divide(normal[:2], -normal[2])
    return Walls(*(np.array(part, np.float32) for part in parts))


def make_guard(source: Triple, target: Triple, walls: Walls, gain: float, moves: Floats) -> Guard:
    """For a map that scales a usual step by `gain`, and shifts nuclei and stroma by `moves`."""
    pace = min(gain, MAX_PACE)
    darker = max(abs(dark) for dark in moves[:, 0].tolist())
    lengths = np.hypot(*moves[:, 1:].T)
    usual = (lengths / (walls.strengths + 1e-3)).max()
    for_strength = max(FOR_STRENGTH * min(usual, gain), LEAST_FOR_STRENGTH)
    fades = np.minimum(walls.fades, np.float32(OUTER_RATE * pace * OUTER / (darker + 1e-3)))
    longest = max(FURTHEST * lengths.max(), FAR) / min(gain / PALING, 1) ** 2
    most = for_strength if walls.strengths.any() else 1e4
    limits = np.array([RATES[0] * pace, RATES[1] * pace, longest, most], np.float32)
    return Guard(np.array([source, target], np.float32), walls._replace(fades=fades), limits)
