"""The estimators of two stain vectors, behind one call."""

from collections.abc import Callable

import numpy as np

from wsiproc.core.arrays import Floats
from wsiproc.stains.bksvd import bksvd
from wsiproc.stains.macenko import macenko
from wsiproc.stains.vahadane import vahadane

#: Each takes `(n, 3)` densities, `(3, 2)` starting vectors and a generator, and gives `(3, 2)`.
ESTIMATORS: dict[str, Callable[[Floats, Floats, np.random.Generator], Floats]] = {
    "bksvd": lambda density, start, rng: bksvd(density, start, rng).matrix,
    "macenko": lambda density, start, rng: macenko(density, start),
    "vahadane": lambda density, start, rng: vahadane(density, start),
    "ruifrok": lambda density, start, rng: start,
}
