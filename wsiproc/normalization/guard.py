"""The guard, which lets blood and ink keep their colours when a stained section is normalised.

A wall is a plane in tone space between the tissue's colours and one foreign colour. Beyond a wall,
the change that a method makes shrinks in proportion to the distance. A faster return to the
original colour would turn the noise in a pixel's hue into speckle.

Dense H&E comes close to blood and to black, but stays on the plane of its two stains. So those two
walls stand nearer the tissue for a colour off that plane, and further out for a colour on it.
"""

from typing import NamedTuple

import numpy as np

from wsiproc.core.arrays import Float32, Floats, Triple
from wsiproc.normalization.tones import to_tones

#: The tones of the three foreign colours: blood or red pen, black, and blue pen.
FOREIGN = to_tones(np.array([(190, 45, 55), (25, 25, 22), (40, 110, 210)]))
#: Added to the walls' normals, to turn the wall for blue pen so that it serves green pen too.
GREENER = np.array([(0, 0, 0), (0, 0, 0), (0, -25.0, 0)])
#: A wall stands this far off the tissue, in tones.
MARGIN = 2.0
#: How much of the change in darkness, and in colour, is undone per unit of distance beyond a wall.
#: The first is low enough that a darker pixel does not come out lighter than its neighbour.
RATES = 0.15, 1.52
#: The remaining change fades out over the last `OUTER` of the way from a wall to its foreign
#: colour. That way counts as at least `SHORTEST` tones long.
OUTER, SHORTEST = 0.6, 20.0
#: The fastest fade of a change in darkness, per unit of distance. After a great change, as from a
#: dark slide to a very pale one, black pen therefore keeps its hue but not all of its darkness.
OUTER_RATE = 0.55
#: `RATES` and `OUTER_RATE` are multiplied by the map's gain, but by no more than this.
MAX_PACE = 2.0
#: A colour may move `FURTHEST` times as far as nuclei or stroma do, or `FAR` tones, so that a gain
#: for pale tissue makes no glare of the rest. The limit widens for a gain under `PALING`.
FURTHEST, FAR, PALING = 1.15, 12.0, 0.75
#: To keep grey grey, a colour's move over its distance from grey is held to `FOR_STRENGTH` times
#: that ratio in the tissue, or to `LEAST_FOR_STRENGTH` if that is more.
FOR_STRENGTH, LEAST_FOR_STRENGTH = 1.3, 0.75


class Walls(NamedTuple):
    """The three walls around a slide's tissue, in the order of `FOREIGN`."""

    normals: Float32  #: `(3, 3)` unit vectors, in tones.
    places: Float32  #: `(2, 3)`: each wall's offset, for colours off the stains' plane and on it.
    fades: Float32  #: `(3,)`: 1 over the distance from each wall to its foreign colour.
    strengths: Float32  #: How far nuclei and stroma lie from grey; 0 if grey may be tissue.
    plane: Float32  #: `(2,)`: on the stains' plane, blue density is `plane . (red, green)`.


class Guard(NamedTuple):
    glass: Float32  #: `(2, 3)`: the grey levels of the source's glass and of the target's.
    walls: Walls
    #: The two `RATES`, and the longest change of colour: in tones, and per unit away from grey.
    limits: Float32


def walls_around(usual: Floats, dense: Floats, normal: Triple | None) -> Walls:
    """The walls around tissue with the `(n, 3)` tones `usual`, and `dense` at its densest.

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
    if normal is None or abs(normal[2]) < 0.5:  # This plane could not predict blue density.
        near, normal = far, (0, 0, 1)
    parts = normals, [near, far], 1 / ways, strengths, np.divide(normal[:2], -normal[2])
    return Walls(*(np.array(part, np.float32) for part in parts))


def make_guard(source: Triple, target: Triple, walls: Walls, gain: float, moves: Floats) -> Guard:
    """The guard for a map with the usual slope `gain` that shifts nuclei and stroma by `moves`."""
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
