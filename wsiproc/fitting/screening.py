"""Classifying the pixels of one sample, to find those that a stain fit may use."""

from dataclasses import dataclass, replace

import numpy as np

from wsiproc.core.arrays import Floats, Mask, Positions
from wsiproc.core.errors import DarkFieldError, NoTissueError, UsageError
from wsiproc.core.layers import BLOOD, CELL, GLASS, INK, TISSUE
from wsiproc.core.options import StainType
from wsiproc.fitting.pixel_maps import classify_colours, limits, read_colours
from wsiproc.fitting.sample import Sample
from wsiproc.fitting.settings import FitSettings
from wsiproc.masks.blood import NO_BLOOD, BloodRule, calibrate
from wsiproc.masks.glass import is_dark_field
from wsiproc.masks.ink import InkRule, bluer_cells, edge_of_black_pen, ink_rule, with_blue_pen
from wsiproc.masks.stain_type import dyed_cells, is_swapped, read_hues, stain_type_of
from wsiproc.stains.density import WHITE, density_table
from wsiproc.stains.vectors import Stains, starting_stains

#: The `(row, column)` of a cell's pixels in golden-ratio order, so that any first few are spread
#: evenly over it.
SPOTS = np.column_stack(np.divmod(np.arange(CELL * CELL) * 157 % (CELL * CELL), CELL))
#: About this many pixels of a sample are read, but no fewer than `CELL` from each cell.
SCREENED_PIXELS = 16_384
#: If fewer than this many of the pixels read are tissue, every pixel of the sample is read.
SPARSE_PIXELS = 2000
#: Tissue of fewer pixels than this is a speck, and the sample counts as having none.
SPECK_PIXELS = 64
#: Sparse tissue that amounts to less than this share of the ink is only the ink's fringe.
FRINGE = 0.1
#: A cell is left out with this share of blood or ink: their rims tint the pixels around them.
TAINT = 1 / 32
#: The palette keeps cells with up to this share of blood, or it would lose the reddest stroma.
BLOODY = 1 / 4
#: If under this share of the tissue lies in cells without blood, blood is left out pixel by pixel.
MIN_UNTAINTED = 0.02


@dataclass(frozen=True)
class Screening:
    """Pixels from each cell of a sample: `(3, cells, spots)` densities, `(cells, spots)` masks."""

    density: Floats
    colour: Floats  #: The local colour, which is steadier than the density.
    grain: Floats  #: `(cells,)`: the mean distance of green density from its local colour.
    has_glass: bool  #: Whether the glass's colour is known, and not just taken for white.
    glass: Mask
    inked: int  #: How many spots are ink.
    tissue: Mask  #: Tissue and blood, away from ink.
    clean: Mask  #: Tissue away from ink and blood.
    beside_blood: Mask  #: The tissue that is not blood in cells that hold a little of it.
    blood: BloodRule
    ink: InkRule
    start: Stains  #: The starting stains: as stated, or else the standard ones for `shows`.
    shows: StainType  #: The type of stain that the hues suggest.
    is_swapped: bool  #: Whether the sample looks like H&E in BGR order.

    @property
    def pixels_per_spot(self) -> float:
        return CELL * CELL / self.tissue.shape[1]


def screen(sample: Sample, settings: FitSettings) -> Screening:
    """Find a sample's stain type and classes, and calibrate the blood rule if the settings ask."""
    height, width, _ = sample.rgb.shape
    spots = min(max(SCREENED_PIXELS * CELL * CELL // max(height * width, 1), CELL), len(SPOTS))
    found = _read(sample, SPOTS[:spots], settings)
    if np.count_nonzero(found.tissue) < SPARSE_PIXELS and spots < len(SPOTS):
        found = _read(sample, SPOTS, settings)
    tissue, inked = np.count_nonzero(found.tissue), found.inked
    if tissue < max(SPECK_PIXELS, min(FRINGE * inked, SPARSE_PIXELS)):
        seen = "ink and glass" if inked else "glass"
        raise NoTissueError(f"no tissue found, only {seen}; give an image or region with tissue")
    if found.is_swapped and sample.is_array and settings.stains is None:
        raise UsageError(
            "the colours are those of H&E in BGR order, as OpenCV gives them; pass "
            "pixels[..., ::-1], or state `stains` if they are RGB"
        )
    return _without_blood(found) if settings.blood_for(found.start) == "calibrated" else found


def _read(sample: Sample, spots: Positions, settings: FitSettings) -> Screening:
    density, colour, grain = read_colours(sample.rgb, density_table(sample.background), spots)
    valid = _valid(sample, spots)
    if is_dark_field(density, valid) and np.ptp(density, axis=(1, 2)).any():  # Not just black.
        raise DarkFieldError(
            "no tissue found: the image is dark, as in fluorescence; give a brightfield image"
        )
    has_glass = sample.background != WHITE or settings.background is not None
    dyed, is_grey = dyed_cells(density, colour, valid, has_glass)
    hues = read_hues(colour, valid, dyed)
    swapped = is_swapped(hues)
    shows: StainType = "other" if swapped or is_grey else stain_type_of(hues)
    start = starting_stains(settings.stains, shows)
    ink = ink_rule(start, colour, dyed)
    classes = classify_colours(density, colour, grain, limits(NO_BLOOD, ink)) * valid
    widened = with_blue_pen(ink, colour, classes == INK, classes == TISSUE)
    if widened != ink:
        classes = classify_colours(density, colour, grain, limits(NO_BLOOD, widened)) * valid
    inked = classes == INK
    tissue = (classes == TISSUE) & _untainted(inked)
    if widened != ink:  # Over strong eosin the pen has the very colour of hematoxylin.
        tissue &= ~bluer_cells(colour, tissue)
    if not ink.magenta:
        tissue &= _untainted(edge_of_black_pen(density, inked))
    return Screening(
        density=density,
        colour=colour,
        grain=grain,
        has_glass=has_glass,
        glass=(classes == GLASS) & valid,
        inked=int(np.count_nonzero(inked)),
        tissue=tissue,
        clean=tissue,
        beside_blood=np.zeros_like(tissue),
        blood=NO_BLOOD,
        ink=widened,
        start=start,
        shows=shows,
        is_swapped=swapped,
    )


def _without_blood(found: Screening) -> Screening:
    def blood(rule: BloodRule) -> Mask:
        rules = limits(rule, found.ink)
        classes = classify_colours(found.density, found.colour, found.grain, rules)
        return (classes == BLOOD) & found.tissue

    rule = calibrate(found.colour, found.tissue, lambda r: found.tissue & _untainted(blood(r)))
    is_blood = blood(rule)
    clean = found.tissue & ~is_blood
    untainted = clean & _untainted(is_blood)
    if np.count_nonzero(untainted) > MIN_UNTAINTED * np.count_nonzero(clean):
        clean = untainted
    beside = found.tissue & ~is_blood & _untainted(is_blood, BLOODY)
    return replace(found, clean=clean, beside_blood=beside, blood=rule)


def _untainted(taint: Mask, share: float = TAINT) -> Mask:
    """A `(cells, 1)` mask of the cells in which under `share` of the spots are in `taint`."""
    return taint.sum(axis=1, keepdims=True, dtype=np.int16) < share * taint.shape[1]


def _valid(sample: Sample, spots: Positions) -> Mask:
    """A `(cells, spots)` mask of the spots that lie on the image and inside `sample.valid`."""
    height, width, _ = sample.rgb.shape
    rows, columns = -(-height // CELL), -(-width // CELL)
    if sample.valid is None and (rows * CELL, columns * CELL) == (height, width):
        return np.ones((rows * columns, len(spots)), bool)
    valid = np.zeros((rows * CELL, columns * CELL), bool)
    valid[:height, :width] = True if sample.valid is None else sample.valid
    cells = valid.reshape(rows, CELL, columns, CELL).swapaxes(1, 2)
    return cells[:, :, spots[:, 0], spots[:, 1]].reshape(-1, len(spots))
