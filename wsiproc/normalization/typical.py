"""The built-in target, in round numbers: a moderately stained H&E section on neutral glass."""

import numpy as np

from wsiproc.fitting.profile import LabProfile, Profile
from wsiproc.stains.density import triple
from wsiproc.stains.lab import LabStatistics
from wsiproc.stains.palette import Palette
from wsiproc.stains.vectors import HE, Stains, with_residual

GLASS = (245.0, 245.0, 245.0)
STAINS = Stains.of(HE.names, np.array([[0.56, 0.76, 0.32], [0.20, 0.90, 0.39]]).T)
NORMAL = triple(with_residual(STAINS.matrix)[:, 2])
PALETTE = Palette(nuclei=(105.0, 70.0, 135.0), stroma=(220.0, 155.0, 200.0))

PROFILE = Profile(STAINS, GLASS, (2.3, 1.0), PALETTE)
#: `PROFILE` in the standard vectors. They lie further apart, so the amounts of them differ.
PURE_DYES = Profile(HE, GLASS, (1.8, 1.0), PALETTE)
LAB = LabProfile(LabStatistics((64.0, 30.0, -19.0), (17.0, 8.0, 8.0), GLASS, NORMAL), "he")
