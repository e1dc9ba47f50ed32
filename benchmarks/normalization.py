"""How well each method normalises: H&E from many laboratories, and blood smears.

Colour differences are CIE76. Every image is fitted alone, with the default options.
"""

from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.color import deltaE_cie76, lab2rgb, rgb2gray, rgb2lab
from skimage.metrics import structural_similarity
from skimage.util import img_as_ubyte

import wsiproc
from benchmarks.common import data_folder, print_table, read_rgb
from wsiproc.stains.density import WHITE, to_density, to_rgb
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.vectors import HE

METHODS = ("palette", "bksvd", "macenko", "vahadane", "ruifrok", "reinhard", "linpict")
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


def read_target(data):
    """The tissue half of the composite."""
    return read_rgb(data / "blood/authors_composite.png")[:, :500].copy()


def read_clean(data):
    """The clean images, and the mask of each one's nuclei."""
    paths = sorted((data / "he/clean").glob("*.png"))
    nuclei = [read_rgb(data / "he/nuclei" / path.name).any(axis=-1) for path in paths]
    return [read_rgb(path) for path in paths], nuclei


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


def read_smears(data):
    paths = (sorted((data / "smears" / name).glob("*.jpg")) for name in ("bccd", "chula"))
    return [read_rgb(path) for group in paths for path in group]


def red_filter(rgb):
    return np.rint(rgb * (1, 0.8, 0.8)).astype(np.uint8)


def linpict(source, target, **options):
    return wsiproc.fit_normalizer(source, target, method="linpict", **options)(source)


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


def restoration(smears, normalize):
    """Mean and worst SSIM in colour, and mean colour difference, after undoing a red filter."""
    pairs = [(smear, normalize(red_filter(smear), smear)) for smear in smears]
    ssim = [structural_similarity(*pair, channel_axis=-1) for pair in pairs]
    return np.mean(ssim), min(ssim), np.mean([difference(*pair) for pair in pairs])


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
