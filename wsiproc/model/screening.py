"""One sample's classes, and which of its pixels a stain fit may see."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from wsiproc.detection.blood import NO_BLOOD, BloodRule, calibrate
from wsiproc.detection.classes import BLOOD, CELL, INK, TISSUE
from wsiproc.detection.glass import is_dark_field
from wsiproc.detection.ink import InkRule, bluer_cells, with_blue_pen
from wsiproc.errors import DarkFieldError, NoTissueError
from wsiproc.model.kernel import classify_colours, limits, read_colours
from wsiproc.model.sample import Sample
from wsiproc.stains.density import Floats, Mask, Pixels, density_table

#: The `(row, column)` of a cell's pixels in golden-ratio order, so that any first few are spread
#: evenly over it.
SPOTS = np.column_stack(np.divmod(np.arange(CELL * CELL) * 157 % (CELL * CELL), CELL))
#: About this many pixels are read, but no fewer than `CELL` from each cell.
SCREENED_PIXELS = 16_384
#: When fewer of them are tissue, every pixel is read.
SPARSE_PIXELS = 2000
#: Less tissue than this, in pixels, is a speck.
SPECK_PIXELS = 64
#: Beside ink, so are sparse pixels that come to less than this share of it: they are its fringe.
FRINGE = 0.1
#: A cell is left out with this share of blood or ink: their rims tint the pixels around them.
TAINT = 1 / 32
#: With a smaller share of the tissue in untainted cells, blood is left out pixel by pixel.
MIN_UNTAINTED = 0.02


@dataclass(frozen=True)
class Screening:
    """Pixels from each cell of a sample. Densities are `(3, cells, spots)`, masks the last two."""

    density: Floats
    colour: Floats  #: The local colour, which is steadier than the density.
    classes: Pixels  #: Glass, tissue or ink; blood is tissue here.
    tissue: Mask  #: Tissue and blood, away from ink.
    clean: Mask  #: Tissue away from ink and blood.
    blood: BloodRule
    ink: InkRule

    @property
    def pixels_per_spot(self) -> float:
        return CELL * CELL / self.classes.shape[1]


def screen(sample: Sample, ink: InkRule, find_blood: bool) -> Screening:
    """Classify a sample, calibrating the rule for blood on it if asked to."""
    height, width, _ = sample.rgb.shape
    spots = min(max(SCREENED_PIXELS * CELL * CELL // max(height * width, 1), CELL), len(SPOTS))
    found = _read(sample, SPOTS[:spots], ink)
    if np.count_nonzero(found.tissue) < SPARSE_PIXELS and spots < len(SPOTS):
        found = _read(sample, SPOTS, ink)
    tissue, inked = np.count_nonzero(found.tissue), np.count_nonzero(found.classes == INK)
    if tissue < max(SPECK_PIXELS, min(FRINGE * inked, SPARSE_PIXELS)):
        seen = "ink and glass" if inked else "glass"
        raise NoTissueError(f"no tissue found, only {seen}; give an image or region with tissue")
    return _without_blood(found) if find_blood else found


def _read(sample: Sample, spots: NDArray[np.intp], ink: InkRule) -> Screening:
    density, colour = read_colours(sample.rgb, density_table(sample.background), spots)
    valid = _valid(sample, spots)
    if is_dark_field(density, valid) and np.ptp(density, axis=(1, 2)).any():  # Not just black.
        raise DarkFieldError(
            "no tissue found: the image is dark, as in fluorescence; give a brightfield image"
        )
    classes = _classify(density, colour, NO_BLOOD, ink) * valid
    widened = with_blue_pen(ink, colour, classes == INK, classes == TISSUE)
    if widened != ink:
        classes = _classify(density, colour, NO_BLOOD, widened) * valid
    tissue = (classes == TISSUE) & _untainted(classes == INK)
    if widened != ink:  # Over strong eosin the pen has the very colour of hematoxylin.
        tissue &= ~bluer_cells(colour, tissue)
    return Screening(density, colour, classes, tissue, tissue, NO_BLOOD, widened)


def _without_blood(found: Screening) -> Screening:
    def blood(rule: BloodRule) -> Mask:
        return (_classify(found.density, found.colour, rule, found.ink) == BLOOD) & found.tissue

    rule = calibrate(found.colour, found.tissue, lambda r: found.tissue & _untainted(blood(r)))
    is_blood = blood(rule)
    clean = found.tissue & ~is_blood
    untainted = clean & _untainted(is_blood)
    if np.count_nonzero(untainted) > MIN_UNTAINTED * np.count_nonzero(clean):
        clean = untainted
    return replace(found, clean=clean, blood=rule)


def _classify(density: Floats, colour: Floats, blood: BloodRule, ink: InkRule) -> Pixels:
    classes = classify_colours(density.reshape(3, -1), colour.reshape(3, -1), limits(blood, ink))
    return classes.reshape(density.shape[1:])


def _untainted(taint: Mask) -> Mask:
    """Which cells, `(cells, 1)`, hold less than `TAINT` of the mask."""
    return taint.sum(axis=1, keepdims=True, dtype=np.int16) < TAINT * taint.shape[1]


def _valid(sample: Sample, spots: NDArray[np.intp]) -> Mask:
    """Which spots lie on the image and are not masked out."""
    height, width, _ = sample.rgb.shape
    rows, columns = -(-height // CELL), -(-width // CELL)
    if sample.valid is None and (rows * CELL, columns * CELL) == (height, width):
        return np.ones((rows * columns, len(spots)), bool)
    valid = np.zeros((rows * CELL, columns * CELL), bool)
    valid[:height, :width] = True if sample.valid is None else sample.valid
    cells = valid.reshape(rows, CELL, columns, CELL).swapaxes(1, 2)
    return cells[:, :, spots[:, 0], spots[:, 1]].reshape(-1, len(spots))
