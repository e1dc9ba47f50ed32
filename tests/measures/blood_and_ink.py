"""How well the blood and ink classes match their labels, and how far stain vectors move."""

import numpy as np
from scipy.stats import rankdata

import wsiproc
from tests.measures.public_data import read_mask, read_rgb


def jaccard(found, truth):
    return float(np.count_nonzero(found & truth) / np.count_nonzero(found | truth))


def auc(values, truth):
    """The chance that a true pixel outranks a false one, with ties counted as half."""
    true, false = np.count_nonzero(truth), np.count_nonzero(~truth)
    return float((rankdata(values)[truth].sum() - true * (true + 1) / 2) / (true * false))


def drift(first, second):
    """The distance between two fits' stain vectors, averaged over the stains."""
    return float(np.linalg.norm(first.stain_matrix - second.stain_matrix, axis=0).mean())


def false_alarms(images, nuclei, **options):
    """In percent: blood's mean and worst share of the images, and its mean share of the nuclei."""
    masks = [wsiproc.fit(rgb, **options).apply(rgb).blood for rgb in images]
    shares = [100 * mask.mean() for mask in masks]
    in_nuclei = [100 * mask[inside].mean() for mask, inside in zip(masks, nuclei, strict=True)]
    return np.mean(shares), max(shares), np.mean(in_nuclei)


def pens(data):
    """Ink's Jaccard with each pen mask, and the share of that mask that is ink or blood."""
    found = {}
    for colour in ("green", "black", "red"):
        # The black stroke lies on bare glass, where there is nothing to fit.
        fit = wsiproc.fit(data / f"ink/pen_{'green' if colour == 'black' else colour}.png")
        maps = fit.apply(read_rgb(data / f"ink/pen_{colour}.png"))
        truth = read_mask(data / f"ink/pen_{colour}_mask.png")
        found[colour] = jaccard(maps.ink, truth), (maps.ink | maps.blood)[truth].mean()
    return found


def false_ink(data):
    """The worst share, in percent, of an image without ink that is called ink."""
    paths = [*(data / "he/clean").iterdir(), *(data / "he/stain_variants").iterdir()]
    return max(100 * wsiproc.fit(rgb).apply(rgb).ink.mean() for rgb in map(read_rgb, paths))
