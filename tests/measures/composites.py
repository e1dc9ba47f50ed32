"""Images whose blood, ink or stains are known: labelled, or made so by construction."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from tests.measures.public_data import read_mask, read_rgb
from wsiproc.stains.density import FIT_DENSITY, WHITE, to_density, to_rgb
from wsiproc.stains.vectors import HE, unit

#: Ruifrok's vectors, and two pairs like those that scanners give.
KNOWN_STAINS = (
    HE.matrix,
    unit(np.array([[0.62, 0.69, 0.37], [0.18, 0.85, 0.49]]).T),
    unit(np.array([[0.55, 0.76, 0.35], [0.12, 0.92, 0.38]]).T),
)


@dataclass(frozen=True)
class Labelled:
    rgb: np.ndarray
    truth: np.ndarray
    scored: np.ndarray  #: Where the label can be trusted.


def labelled_patches(data):
    """Patches whose red cells were labelled by restaining."""
    for path in sorted((data / "blood/labelled/images").glob("*.png")):
        truth = read_mask(data / "blood/labelled/masks" / path.name)
        yield Labelled(read_rgb(path), truth, np.ones_like(truth))


def composite(clean, blood, amount):
    """A clean image with `amount` of its width in blood appended. Gaps in it are not scored."""
    width = clean.shape[1]
    rgb = np.hstack([clean, blood[:, : round(amount * width)]])
    truth = np.broadcast_to(np.arange(rgb.shape[1]) >= width, rgb.shape[:2])
    return Labelled(rgb, truth, ~truth | (to_density(rgb, WHITE).mean(axis=-1) >= FIT_DENSITY))


def known_concentrations(rgb, nuclei):
    """A real image's texture as `(y, x, 2)` amounts: hematoxylin in the nuclei, eosin elsewhere."""
    amount = to_density(rgb, WHITE).mean(axis=-1) * 1.5
    nuclear = gaussian_filter(nuclei.astype(float), 1.5)
    return np.stack([amount * nuclear, amount * (1 - nuclear)], axis=-1)


def mix(concentrations, matrix, glass=WHITE):
    return to_rgb(concentrations @ matrix.T, glass)
