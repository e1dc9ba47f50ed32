"""The colours that a slide's stains can make. Blood and ink lie outside them, and keep their own.

Two stains make a plane of densities. Each limit here is a distance, per unit of summed density,
up to which a pixel is fully normalised; from twice as far it is left as it is.
"""

import numpy as np

from wsiproc.stains.density import Float32, Floats, Triple

#: Off the plane of H&E, toward more blue density: haemoglobin and black ink.
ABOVE_PLANE = 0.05
#: Blue density over red. A very red eosin reaches this too, but lies on the plane, so the two
#: distances are added: blood is both red and off the plane.
REDNESS = 0.16
#: Along the plane, beyond eosin; added to the redness likewise. The plane of a dull stain can run
#: through blood.
BEYOND_EOSIN = 0.08
#: Red density over green. Hematoxylin and eosin both absorb green most; green and blue ink do not.
GREENNESS = 0.07
#: The same after the map. Between close stains it would turn a dull black pen bright cyan.
GREENED = GREENNESS / 2
#: Less is known of other stains, so only colours this far off their plane are left alone.
OFF_PLANE = 0.15

RED, GREEN = np.array([-1, 0, 1]), np.array([1, -1, 0])
#: The magenta in a density: for H&E about as large as its sum, and for grey 0.
MAGENTA = (-2, 4, -2)


def gamut(normal: Triple, eosin: Triple | None, matrix: Floats | None = None) -> Float32:
    """The `(5, 3)` rows that the kernels take.

    `normal` is the unit normal of the stains' plane. `eosin` is None for other stains than H&E.
    `matrix` is the map of density, if it is linear.
    """
    above = np.array(normal) * (1 if normal[2] >= 0 else -1)
    if eosin is None:
        return np.array(
            [above / OFF_PLANE, -above / OFF_PLANE, (0, 0, 0), (0, 0, 0), (1, 1, 1)], np.float32
        )
    # The direction within the plane, at right angles to eosin, that absorbs less red.
    beyond = eosin[0] * np.array(eosin) + above[0] * above - (1, 0, 0)
    blood = above / ABOVE_PLANE + RED / REDNESS, beyond / BEYOND_EOSIN + RED / REDNESS
    greened = np.zeros(3) if matrix is None else GREEN @ matrix / GREENED
    return np.array([*blood, GREEN / GREENNESS, greened, MAGENTA], np.float32)
