"""What a fit, and its application to a tile in memory, cost on one core."""

from functools import partial

import numpy as np
from skimage.color import rgb2hed

import wsiproc
from benchmarks.common import best_time, data_folder, print_table, read_rgb
from wsiproc.model.fitting import fit_profile, fit_samples
from wsiproc.model.kernel import map_pixels
from wsiproc.model.sample import Sample
from wsiproc.model.settings import fit_settings

SIDES = (256, 1024)


def calls(rgb, fit):
    masks = np.empty((2, *rgb.shape[:2]), np.uint8)
    planes, none = np.empty((3, *rgb.shape[:2]), np.int16), np.empty((0, 0, 0), np.int16)
    kernel = partial(map_pixels, rgb, 0, 0, fit.coefficients())
    samples = [Sample(rgb, fit.background)]
    return {
        "scikit-image rgb2hed": partial(rgb2hed, rgb),
        "fit.apply": partial(fit.apply, rgb),
        "kernel, all maps as int16": partial(kernel, planes[:2], planes[2], *masks),
        "kernel, masks only": partial(kernel, none, np.empty((0, 0), np.int16), *masks),
        "Macenko stains, blood off": partial(fit_profile, samples, fit_settings("macenko", "off")),
        "whole default fit": partial(fit_samples, samples, fit_settings()),
    }


def main():
    rgb = read_rgb(data_folder() / "he/crops/stomach_mucosa.png")
    fit = wsiproc.fit(rgb)
    tiles = [calls(rgb[:side, :side].copy(), fit) for side in SIDES]
    rows = [(name, *(1e3 * best_time(tile[name], 9) for tile in tiles)) for name in tiles[0]]
    print_table("Milliseconds per tile", ("call", *(f"{side} px" for side in SIDES)), rows)
    print(f"fit.apply on no pixels: {1e6 * best_time(partial(fit.apply, rgb[:0]), 5, 1000):.1f} µs")


if __name__ == "__main__":
    main()
