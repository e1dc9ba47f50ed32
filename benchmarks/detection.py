"""How well blood and ink are found, and how far blood moves the stains. Each image is fitted alone.

`python -m benchmarks.detection [PLOT.png]`
"""

import sys
from collections import defaultdict
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from skimage.measure import block_reduce
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import wsiproc
from benchmarks.baselines import detectors
from benchmarks.common import data_folder, print_table
from tests.measures.blood_and_ink import auc, drift, false_alarms, false_ink, jaccard, pens
from tests.measures.composites import (
    KNOWN_STAINS,
    composite,
    known_concentrations,
    labelled_patches,
    mix,
)
from tests.measures.public_data import read_clean, read_rgb
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.vectors import angles

AMOUNTS = tuple(tenths / 10 for tenths in range(1, 10))
BLOODS = ("dense", "loose")
#: A patch of this side counts as blood when more than `PATCH_SHARE` of it is.
PATCH, PATCH_SHARE = 32, 0.25
#: AUC is taken on every so many pixels, since ranking them all is most of the benchmark's time.
AUC_STEP = 7
MEASURES = ("AUC", "Jaccard", "F1", "patch sensitivity", "patch specificity")


def bloody_patches(mask):
    whole = mask[: len(mask) // PATCH * PATCH, : mask.shape[1] // PATCH * PATCH]
    return block_reduce(whole, PATCH, np.mean).ravel() > PATCH_SHARE


def detection(images, fits):
    """Each method's `MEASURES`: means over the images, and shares of all their patches."""
    scores, patches = defaultdict(list), defaultdict(list)
    for image, fit in zip(images, fits, strict=True):
        truth = image.truth[image.scored]
        for name, (values, mask) in detectors(image.rgb, fit).items():
            overlap = jaccard(mask[image.scored], truth)
            ranking = auc(values[image.scored][::AUC_STEP], truth[::AUC_STEP])
            scores[name].append((ranking, overlap, 2 * overlap / (1 + overlap)))
            patches[name].append(bloody_patches(mask & image.scored))
    bloody = np.concatenate([bloody_patches(image.truth & image.scored) for image in images])
    called = {name: np.concatenate(found) for name, found in patches.items()}
    return {
        name: (*np.mean(rows, axis=0), called[name][bloody].mean(), (~called[name][~bloody]).mean())
        for name, rows in scores.items()
    }


def separation(concentrations, matrix, cells, amount, **options):
    """The error in degrees, PSNR and SSIM of a known mixture's stains, each a mean of the two."""
    tissue = mix(concentrations, matrix)
    fit = wsiproc.fit(composite(tissue, cells, amount).rgb, background=255, **options)
    found, quality = fit.apply(tissue).concentrations, []
    for s in ([0], [1]):
        true = mix(concentrations[..., s], matrix[:, s])
        ours = mix(found[..., s], fit.stain_matrix[:, s])
        ssim = structural_similarity(true, ours, channel_axis=-1)
        quality.append((peak_signal_noise_ratio(true, ours), ssim))
    return angles(fit.stain_matrix, matrix).mean(), *np.mean(quality, axis=0)


def separation_rows(clean, nuclei, blood):
    mixtures = list(zip(map(known_concentrations, clean, nuclei, strict=True), cycle(KNOWN_STAINS)))
    for method in ESTIMATORS:
        for amount, exclusion in ((0, "off"), (0.5, "off"), (0.5, "published"), (0.5, "auto")):
            rows = [separation(*m, blood, amount, method=method, blood=exclusion) for m in mixtures]
            yield method, amount, exclusion, *np.mean(rows, axis=0)


def by_amount(clean, blood):
    """For each amount, the detection figures and the stains' drift under each `blood` option."""
    options = ("calibrated", "published", "off")
    before = {option: [wsiproc.fit(rgb, blood=option) for rgb in clean] for option in options}
    found, drifts = [], []
    for amount in AMOUNTS:
        images = [composite(rgb, blood, amount) for rgb in clean]
        fits = {option: [wsiproc.fit(i.rgb, blood=option) for i in images] for option in options}
        found.append(detection(images, fits["calibrated"]))
        drifts.append(
            {o: np.mean(list(map(drift, before[o], fits[o], strict=True))) for o in options}
        )
    curves = {
        measure: {name: [row[name][column] for row in found] for name in found[0]}
        for column, measure in enumerate(MEASURES)
    }
    return curves | {"stain drift": {o: [row[o] for row in drifts] for o in options}}


def plot(results, path):
    measures = ("AUC", "Jaccard", "stain drift")
    figure = Figure(figsize=(13, 7), layout="constrained")
    for row, (kind, curves) in zip(figure.subplots(len(results), 3), results.items(), strict=True):
        for axes, measure in zip(row, measures, strict=True):
            for name, values in curves[measure].items():
                axes.plot(AMOUNTS, values, label=name, linewidth=3 if name == "calibrated" else 1)
            axes.set(title=f"{kind} blood", xlabel="amount of blood", ylabel=measure)
        row[0].legend(fontsize="small")
        row[2].legend(fontsize="small")
    figure.savefig(path, dpi=100)


def main(plot_path="detection.png"):
    data = data_folder()
    clean, nuclei = read_clean(data)
    bloods = {kind: read_rgb(data / f"blood/pure/{kind}.png") for kind in BLOODS}
    print_table(
        "Clean images: percent called blood",
        ("blood", "mean", "worst", "of nuclei"),
        [(o, *false_alarms(clean, nuclei, blood=o)) for o in ("calibrated", "published")],
    )
    patches = list(labelled_patches(data))
    found = detection(patches, [wsiproc.fit(patch.rgb) for patch in patches])
    print_table("Labelled patches", ("method", *MEASURES), [(n, *r) for n, r in found.items()])
    results = {kind: by_amount(clean, blood) for kind, blood in bloods.items()}
    for kind, curves in results.items():
        for measure, rows in curves.items():
            print_table(
                f"Composites with {kind} blood: {measure} by amount",
                ("method", *map(str, AMOUNTS)),
                [(name, *values) for name, values in rows.items()],
            )
    print_table(
        f"Pen (ink takes at most {false_ink(data):.2f}% of an image that has none)",
        ("pen", "Jaccard of ink", "share that is ink or blood"),
        [(colour, *row) for colour, row in pens(data).items()],
    )
    print_table(
        "Known mixtures, with dense blood appended",
        ("method", "amount", "blood", "error (degrees)", "PSNR (dB)", "SSIM"),
        separation_rows(clean, nuclei, bloods["dense"]),
    )
    plot(results, plot_path)
    print(f"The plot is {plot_path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
