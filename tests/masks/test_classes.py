"""The blood, ink and tissue classes on real images, at the figures that they must reach."""

import numpy as np
import pytest
import skimage.data
from PIL import Image
from scipy.ndimage import gaussian_filter

import wsiproc
from tests.measures.blood_and_ink import auc, drift, false_alarms, false_ink, jaccard, pens
from tests.measures.composites import composite, labelled_patches
from tests.measures.public_data import read_clean, read_rgb
from wsiproc.core.layers import BLOOD, GLASS, INK, TISSUE
from wsiproc.stains.density import to_density, to_rgb
from wsiproc.stains.vectors import angles

#: The density that each pen adds.
PENS = {
    "blue": (1.5, 0.8, 0.2),
    "navy": (2.2, 1.8, 0.5),
    "green": (1.5, 0.3, 0.6),
    "black": (2.5, 2.5, 2.5),
    "red": (0.2, 2.0, 1.7),
}

#: Model-labelled squares: slide, x, y and side at level 0, class, and the least and most share of
#: what is not glass that may have it.
REGIONS = [
    ("bowel.tiff", 1000, 1000, 480, BLOOD, 0.9, 1),  # Full vessels, with some white cells.
    ("bowel.tiff", 13500, 4500, 480, BLOOD, 0.95, 1),
    ("bowel.tiff", 3700, 4000, 1000, BLOOD, 0, 0.005),  # Muscle.
    ("bowel.tiff", 9900, 4200, 1000, BLOOD, 0, 0.005),  # Glands.
    ("spleen.tiff", 6030, 6510, 70, BLOOD, 0.95, 1),  # A pool.
    ("spleen.tiff", 2330, 3350, 200, BLOOD, 0, 0.03),  # A follicle.
    ("spleen.tiff", 5400, 2400, 150, BLOOD, 0, 0.01),  # The capsule.
    ("CMU-1-Small-Region.svs", 800, 1500, 480, TISSUE, 0.99, 1),  # Dermis and epidermis.
    ("CMU-1-Small-Region.svs", 1810, 2100, 60, INK, 0.4, 1),  # Green margin ink.
]


@pytest.fixture(scope="module")
def clean(data):
    return read_clean(data)[0]


@pytest.fixture(scope="module")
def clean_fits(clean):
    return [wsiproc.fit(rgb) for rgb in clean]


def own_maps(rgb):
    # The classes do not depend on the estimator, and this one takes no time.
    return wsiproc.fit(rgb, method="ruifrok").apply(rgb)


def test_the_measures():
    truth = np.array([False, False, True, True])
    assert auc(np.array([1, 3, 3, 4]), truth) == 3.5 / 4
    assert jaccard(np.array([False, True, True, False]), truth) == 1 / 3


def test_clean_tissue_is_not_blood(data):
    mean, worst, of_nuclei = false_alarms(*read_clean(data))
    assert mean < 1 and worst < 2 and of_nuclei < 0.2


@pytest.mark.parametrize("side", [125, 1000])
def test_clean_tissue_is_not_blood_or_ink_at_other_magnifications(clean, side):
    for rgb in clean:
        maps = own_maps(np.array(Image.fromarray(rgb).resize((side, side), Image.LANCZOS)))
        assert maps.blood.mean() < 0.02 and maps.ink.mean() < 0.002


def test_labelled_red_cells_are_blood(data):
    scores = [jaccard(own_maps(patch.rgb).blood, patch.truth) for patch in labelled_patches(data)]
    assert len(scores) == 12 and np.mean(scores) >= 0.46


@pytest.mark.parametrize("amount", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(("kind", "required"), [("dense", 0.9), ("loose", 0.75)])
def test_appended_blood_is_found_and_moves_no_stain(
    data, clean, clean_fits, kind, required, amount
):
    blood, scores, drifts = read_rgb(data / f"blood/pure/{kind}.png"), [], []
    for rgb, before in zip(clean, clean_fits, strict=True):
        image = composite(rgb, blood, amount)
        fit = wsiproc.fit(image.rgb)
        scores.append(jaccard(fit.apply(image.rgb).blood[image.scored], image.truth[image.scored]))
        drifts.append(drift(before, fit))
    assert np.mean(scores) >= required and np.mean(drifts) <= 0.03


@pytest.mark.parametrize("kind", ["dense", "loose"])
def test_a_tile_of_nothing_but_blood_is_blood(data, kind):
    maps = own_maps(read_rgb(data / f"blood/pure/{kind}.png"))
    assert maps.blood.sum() > 0.9 * (maps.classes != GLASS).sum()


@pytest.mark.parametrize("seed", range(5))
def test_the_published_rule_finds_the_authors_blood(data, seed):
    rgb = read_rgb(data / "blood/authors_composite.png")[:, :550]
    maps = wsiproc.fit(rgb, blood="published", seed=seed).apply(rgb)
    assert jaccard(maps.blood, np.broadcast_to(np.arange(550) >= 500, (500, 550))) >= 0.85


@pytest.mark.parametrize(("name", "x", "y", "side", "value", "least", "most"), REGIONS)
def test_regions_of_real_slides(data, name, x, y, side, value, least, most):
    slide = wsiproc.open_slide(data / "slides" / name)
    fit = wsiproc.fit(slide, method="ruifrok")
    found = fit.apply(slide.read(x, y, side, side), origin=(x, y)).classes
    assert least <= (found[found != GLASS] == value).mean() <= most


def test_pen_masks(data):
    found = pens(data)
    assert found["green"][0] >= 0.7 and found["black"][0] >= 0.7 and found["red"][1] >= 0.8


def test_no_staining_is_ink(data):
    assert false_ink(data) < 0.2


@pytest.mark.parametrize("pen", PENS)
def test_pen_on_tissue_and_glass_is_found_and_moves_no_stain(clean, clean_fits, pen):
    y, x = np.mgrid[:500, :600]
    stroke = gaussian_filter((np.abs(y - 0.7 * x - 30) < 25) * 1.0, 2)
    for rgb, before in zip(clean, clean_fits, strict=True):
        density = np.pad(to_density(rgb, before.background), ((0, 0), (0, 100), (0, 0)))
        marked = to_rgb(density + stroke[..., None] * PENS[pen], before.background)
        fit = wsiproc.fit(marked)
        found = fit.apply(marked).classes[stroke > 0.95]
        assert np.isin(found, [INK, BLOOD] if pen == "red" else [INK]).mean() > 0.85
        assert angles(fit.stain_matrix, before.stain_matrix).max() < 2


@pytest.mark.parametrize("blood", ["off", "published"])
def test_ink_stays_out_of_the_fit_under_every_blood_option(clean, blood):
    rgb = clean[3]
    marked = np.hstack([rgb, np.full((500, 200, 3), (40, 150, 120), np.uint8)])
    before, after = (wsiproc.fit(image, blood=blood) for image in (rgb, marked))
    assert angles(before.stain_matrix, after.stain_matrix).max() < 2


def test_real_dab_is_tissue():
    rgb = skimage.data.immunohistochemistry()
    fit = wsiproc.fit(rgb, stains="hdab")
    maps = fit.apply(rgb)
    assert fit.warnings == () and not maps.blood.any() and maps.ink.mean() < 0.002
    assert maps.tissue[rgb.mean(axis=-1) < 180].mean() > 0.98


def test_faint_and_dark_staining_is_tissue(data):
    for path in [
        *(data / "he/stain_variants").iterdir(),
        data / "he/crops/gallbladder_fat_nerve.png",
    ]:
        rgb = read_rgb(path)
        fit = wsiproc.fit(rgb, method="ruifrok")
        stained = to_density(rgb, fit.background)[..., 1] > 0.1
        assert fit.apply(rgb).tissue[stained].mean() > 0.97, path.name


def test_a_faded_slide_keeps_its_tissue_and_its_glass(clean, clean_fits):
    for rgb, before in zip(clean, clean_fits, strict=True):
        density = to_density(rgb, before.background)
        faded = to_rgb(density / 4, before.background)
        fit = wsiproc.fit(faded, method="macenko")
        assert np.abs(np.subtract(fit.background, before.background)).max() <= 8
        assert fit.apply(faded).tissue[density[..., 1] > 0.4].mean() > 0.95
