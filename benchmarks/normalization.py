"""How well each method normalises: H&E from many laboratories, and blood smears.

Colour differences are CIE76. Every image is fitted alone, with the default options.
"""

from dataclasses import astuple
from functools import partial

import numpy as np
from skimage.color import lab2rgb, rgb2lab
from skimage.util import img_as_ubyte

from benchmarks.common import data_folder, print_table
from tests.measures.colour_quality import (
    SCANNERS,
    linpict,
    nucleus_spread,
    quality,
    restoration,
    scanner_gap,
)
from tests.measures.public_data import read_clean, read_smears
from wsiproc.stains.density import WHITE, to_density, to_rgb
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.vectors import HE

METHODS = ("palette", "bksvd", "macenko", "vahadane", "ruifrok", "reinhard", "linpict")


def plain_reinhard(source, target):
    """Reinhard's method on whole images, as the LinPICT paper compares it."""
    lab, wanted = rgb2lab(source), rgb2lab(target)
    scores = (lab - lab.mean(axis=(0, 1))) / lab.std(axis=(0, 1))
    return img_as_ubyte(lab2rgb(scores * wanted.std(axis=(0, 1)) + wanted.mean(axis=(0, 1))))


def plain_macenko(source, target):
    """Macenko's method on whole images and white glass, between the two images' own stains."""

    def separate(rgb):
        density = to_density(rgb, WHITE).reshape(-1, 3)
        stains = ESTIMATORS["macenko"](density[density.min(axis=1) > 0.15], HE.matrix, None)
        amounts = density @ np.linalg.pinv(stains).T
        maxima = np.percentile(amounts, 99, axis=0)
        return amounts / maxima, stains * maxima

    return to_rgb(separate(source)[0] @ separate(target)[1].T, WHITE).reshape(source.shape)


def main():
    data = data_folder()
    print_table(
        f"H&E (nucleus spread before: {nucleus_spread(*read_clean(data)):.1f})",
        (
            "method",
            "target to itself",
            "tissue, with blood",
            "nucleus spread",
            "SSIM",
            "blood hue",
            "worst hue",
            *(f"gap from {name}" for name in SCANNERS),
        ),
        [
            (m, *astuple(quality(data, m)), *(scanner_gap(data, name, m) for name in SCANNERS))
            for m in METHODS
        ],
    )
    smears = read_smears(data)
    methods = {
        "none": lambda source, target: source,
        "linpict": linpict,
        "linpict, as published": partial(linpict, published=True),
        "plain Macenko": plain_macenko,
        "plain Reinhard": plain_reinhard,
    }
    scores = {name: restoration(smears, normalize) for name, normalize in methods.items()}
    print_table(
        f"{len(smears)} smears through a red filter, normalised back",
        ("method", "SSIM, mean", "SSIM, worst", "colour difference"),
        [(name, f"{mean:.4f}", f"{worst:.4f}", off) for name, (mean, worst, off) in scores.items()],
    )


if __name__ == "__main__":
    main()
