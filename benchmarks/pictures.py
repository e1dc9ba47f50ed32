"""The manual's picture: `python -m benchmarks.pictures docs/images/normalized.jpg`."""

import sys

import numpy as np
from PIL import Image

import wsiproc
from wsiproc.stains.density import to_density, to_rgb
from wsiproc.synthetic import BACKGROUND, draw_section

#: Three laboratories: the factor on each channel's density, and the glass.
LABORATORIES = (
    ((0.4, 0.5, 0.55), BACKGROUND),
    ((1.6, 1.3, 1.15), (235, 232, 240)),
    ((0.8, 1.1, 1.15), (215, 200, 175)),
)
WINDOW = np.s_[330:610, 90:410]


def main(path):
    density = to_density(draw_section(1100, 900, seed=3).rgb, BACKGROUND)
    before = [to_rgb(density * factors, glass) for factors, glass in LABORATORIES]
    after = [wsiproc.fit_normalizer(rgb)(rgb) for rgb in before]
    frame = ((2, 2), (2, 2), (0, 0))
    rows = [np.hstack([np.pad(rgb[WINDOW], frame) for rgb in row]) for row in (before, after)]
    Image.fromarray(np.vstack(rows)).save(path, quality=90, subsampling=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
