"""Whether normalising draws speckle, turns tissue green or reverses an edge."""

from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

import wsiproc
from wsiproc.stains.density import WHITE
from wsiproc.stains.lab import to_lab

HARD = ("collagen", "coverslip", "dark-nuclei", "fat", "folds", "keratin", "pale-nuclei", "pigment")
METHODS = ("palette", "bksvd", "reinhard")
MEASURES = ("stretch", "turned green, %", "reversed, %")
LIMITS = (3, 0.05, 0.02)
SIDE, SQUARES = 64, 100
#: A pixel is stained under this lightness, and a smaller step than this is noise.
STAINED, STEP = 85, 3


@dataclass(frozen=True)
class Case:
    name: str
    slide: wsiproc.Slide
    fit: wsiproc.Fit
    corners: list
    rgb: np.ndarray  #: `(squares, SIDE, SIDE, 3)`.
    lab: np.ndarray


def lab_of(rgb):
    return to_lab(rgb.reshape(-1, 3), WHITE).reshape(3, *rgb.shape[:-1])


def open_case(path, squares=SQUARES):
    """A slide's fit, and random squares that are at least half tissue and blood."""
    slide = wsiproc.open_slide(path)
    fit = wsiproc.fit(slide)
    table = wsiproc.tiles(slide, SIDE, fit=fit, min_tissue=0).table
    rows = np.random.default_rng(0).permutation(table[table["tissue"] + table["blood"] >= 0.5])
    corners = rows[["x", "y"]][:squares].tolist()
    rgb = np.array([slide.read(x, y, SIDE, SIDE) for x, y in corners])
    return Case(Path(path).stem, slide, fit, corners, rgb, lab_of(rgb))


def hard_cases(data, squares=SQUARES):
    return [open_case(data / f"hard/{name}.tiff", squares) for name in HARD]


def invented(case, rgb):
    """The `MEASURES` of the case's squares, once they have become `rgb`."""
    before, after = case.lab, lab_of(rgb)
    stained = before[0, ..., :-1] < STAINED
    steps = [
        np.diff(lab).reshape(3, -1).compress(stained.ravel(), axis=1) for lab in (before, after)
    ]
    was, now = (np.linalg.norm(step, axis=0) for step in steps)
    ratios = now / np.maximum(was, STEP)
    green = (before[1] > 5) & (after[1] < 0)
    rises = np.array([step[0] for step in steps])
    flipped = (np.abs(rises) > STEP).all(axis=0) & (rises.prod(axis=0) < 0)
    stretch = np.quantile(ratios, 0.999) / np.median(ratios[was > STEP])
    return stretch, 100 * green[..., :-1][stained].mean(), 100 * flipped.mean()


def normalized(source, target, method):
    return wsiproc.fit_normalizer(source.fit, target and target.fit, method=method)(source.rgb)


def by_pair(cases, method):
    return np.array([invented(a, normalized(a, b, method)) for a, b in permutations(cases, 2)])


def to_builtin(cases, method):
    return np.array([invented(case, normalized(case, None, method)) for case in cases])


def augmented(cases, draws=10, **options):
    varied = (
        (c, wsiproc.augment(c.rgb, c.fit, seed=s, **options)) for c in cases for s in range(draws)
    )
    return np.array([invented(*pair) for pair in varied])
