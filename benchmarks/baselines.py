"""The blood detectors that the paper compares, and ours, each as a ranking and a mask."""

import numpy as np
from skimage.color import rgb2hsv
from skimage.filters import threshold_otsu

from wsiproc.core.layers import CELL
from wsiproc.fitting.pixel_maps import read_colours
from wsiproc.stains.density import density_table, to_density


def detectors(rgb, fit):
    """For each method, a map that is higher where blood is likelier, and the mask made from it."""
    maps = fit.apply(rgb)
    model, density = fit.anomaly, to_density(rgb, fit.background)
    matrix = np.array(model.vectors).T
    amounts = density @ np.linalg.pinv(matrix).T
    residual = density - amounts[..., :2] @ matrix[:, :2].T
    by_otsu = {
        "error term": model.beta / 2 * np.square(residual).sum(axis=-1),
        "prior term": np.square(amounts).sum(axis=-1) / (2 * model.gamma),
        "third concentration": amounts[..., 2] * np.sign(np.linalg.det(matrix)),
        "red": 255 - rgb[..., 0],
        "magenta": 1 - rgb[..., 1] / np.maximum(rgb.max(axis=-1), 1),
        "saturation": rgb2hsv(rgb)[..., 1],
    }
    return {
        "calibrated": (local_redness(rgb, fit.background), maps.blood),
        "published score": (maps.score, maps.anomaly),
        **{name: (values, values > threshold_otsu(values)) for name, values in by_otsu.items()},
    }


def local_redness(rgb, background):
    """The calibrated class is not one threshold on one map. This is the map that it most uses."""
    height, width, _ = rgb.shape
    _, colour, _ = read_colours(rgb, density_table(background), np.argwhere(np.ones((CELL, CELL))))
    cells = (colour[2] - colour[0]).reshape(-(-height // CELL), -1, CELL, CELL)
    return cells.swapaxes(1, 2).reshape(len(cells) * CELL, -1)[:height, :width]
