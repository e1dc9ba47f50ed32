"""How well a method normalises colour. Colour differences are CIE76."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.color import deltaE_cie76, rgb2gray, rgb2lab
from skimage.metrics import structural_similarity

import wsiproc
from tests.measures.public_data import read_clean, read_rgb, read_target

SCANNERS = ("leica", "nz210")
#: A composite is a clean image with this many columns of blood appended: half its own width.
BLOOD_COLUMNS = 250


@dataclass(frozen=True)
class Quality:
    self_change: float  #: Of the target, normalised to itself.
    blood_change: float  #: Of the tissue, when blood is appended to the source; mean over images.
    nucleus_spread: float
    ssim: float  #: In grey, to the source; mean over images.
    hue_change: float  #: Of the appended blood, in degrees; mean over images.
    worst_hue_change: float


def difference(first, second):
    return float(deltaE_cie76(rgb2lab(first), rgb2lab(second)).mean())


def hue_change(before, after):
    """Degrees between the Lab hue angles of two mean colours."""
    first, second = (
        rgb2lab(rgb).reshape(-1, 3).mean(axis=0) @ (0, 1, 1j) for rgb in (before, after)
    )
    return float(abs(np.angle(second / first, deg=True)))


def nucleus_spread(images, nuclei):
    """The mean distance of each image's mean nucleus colour from that of all."""
    means = np.array(
        [rgb2lab(rgb[mask]).mean(axis=0) for rgb, mask in zip(images, nuclei, strict=True)]
    )
    return float(np.linalg.norm(means - means.mean(axis=0), axis=1).mean())


def quality(data, method):
    target = read_target(data)
    blood = read_rgb(data / "blood/pure/dense.png")[:, :BLOOD_COLUMNS]
    images, nuclei = read_clean(data)
    to_itself = wsiproc.fit_normalizer(target, target, method=method)
    results, changes, similarities, hues = [], [], [], []
    for rgb in images:
        result = wsiproc.fit_normalizer(rgb, to_itself, method=method)(rgb)
        with_blood = wsiproc.fit_normalizer(np.hstack([rgb, blood]), to_itself, method=method)
        results.append(result)
        changes.append(difference(result, with_blood(rgb)))
        similarities.append(structural_similarity(rgb2gray(rgb), rgb2gray(result), data_range=1))
        hues.append(hue_change(blood, with_blood(blood)))
    return Quality(
        self_change=difference(target, to_itself(target)),
        blood_change=float(np.mean(changes)),
        nucleus_spread=nucleus_spread(results, nuclei),
        ssim=float(np.mean(similarities)),
        hue_change=float(np.mean(hues)),
        worst_hue_change=max(hues),
    )


def scanner_gap(data, name, method):
    """The difference, both blurred, between the Aperio scan and another normalised to it."""
    target, source = (read_rgb(data / f"scanners/{scan}.png") for scan in ("aperio", name))
    result = wsiproc.fit_normalizer(source, target, method=method)(source)
    apart = rgb2lab(result[: len(target), : target.shape[1]]) - rgb2lab(target)
    return float(np.linalg.norm(gaussian_filter(apart, (3, 3, 0)), axis=-1).mean())


def red_filter(rgb):
    return np.rint(rgb * (1, 0.8, 0.8)).astype(np.uint8)


def linpict(source, target, **options):
    return wsiproc.fit_normalizer(source, target, method="linpict", **options)(source)


def restoration(smears, normalize):
    """Mean and worst SSIM in colour, and mean colour difference, after undoing a red filter."""
    pairs = [(smear, normalize(red_filter(smear), smear)) for smear in smears]
    ssim = [structural_similarity(*pair, channel_axis=-1) for pair in pairs]
    return np.mean(ssim), min(ssim), np.mean([difference(*pair) for pair in pairs])
