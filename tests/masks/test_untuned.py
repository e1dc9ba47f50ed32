"""Real and drawn images, changed in ways that other scanners and pens would change them."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.color import rgb_from_hed

import wsiproc
from tests.builders import rectangle, whole, write_roi
from wsiproc.stains.density import WHITE, to_rgb
from wsiproc.stains.vectors import angles
from wsiproc.synthetic import STAIN_MATRIX


def test_glass_with_a_pink_cast_is_still_glass(section):
    cast = np.rint(section.rgb * [1, 0.955, 1]).astype(np.uint8)
    fit = wsiproc.fit(cast)
    np.testing.assert_allclose(fit.background, cast[0, 0], atol=1)
    assert angles(fit.stain_matrix, STAIN_MATRIX).max() < 2


def test_flat_faint_tissue_on_white_is_not_taken_for_pink_glass():
    rgb = np.full((256, 256, 3), 255, np.uint8)
    rgb[64:] = (240, 225, 240)
    assert wsiproc.fit(rgb).apply(rgb).tissue[64:].all()


@pytest.mark.parametrize("pen", [(40, 60, 160), (95, 149, 223)])
@pytest.mark.parametrize("name", ["clean/TCGA-A7-A13F.png", "stain_variants/prostate_S05.jpg"])
def test_blue_pen_across_tissue_and_glass_leaves_the_stains(data, name, pen):
    tissue = whole(wsiproc.open_slide(data / "he" / name))
    rgb = np.hstack([tissue, np.full((len(tissue), 200, 3), 255)]) * (244 / 255)
    stroke = gaussian_filter(1.0 * (np.arange(len(rgb)) // 60 == 3), 4)[:, None, None]
    clean, marked = (
        wsiproc.fit(np.rint(rgb * (np.divide(pen, 255)) ** s).astype(np.uint8)) for s in (0, stroke)
    )
    assert angles(marked.stain_matrix, clean.stain_matrix).max() < 2


@pytest.mark.parametrize("method", ["bksvd", "macenko", "vahadane"])
def test_black_pen_on_a_slide_of_close_stains_does_not_turn_cyan(data, method):
    rgb = whole(wsiproc.open_slide(data / "ink/unlabelled/diagnostic-slide-thumb.png"))
    before, after = rgb.astype(int), wsiproc.fit_normalizer(rgb, method=method)(rgb).astype(int)
    assert (
        (after[..., 1] - after[..., 0] > 60) & (before[..., 1] - before[..., 0] < 30)
    ).mean() < 0.001


def test_two_stains_that_lie_wholly_apart_are_both_found():
    amounts = np.random.default_rng(0).uniform(0.6, 1.2, (256, 256, 2))
    amounts[:, :128, 1] = amounts[:, 128:, 0] = amounts[:32] = 0
    matrix = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]]).T
    fit = wsiproc.fit(to_rgb(amounts @ matrix.T, WHITE))
    assert fit.warnings == () and angles(fit.stain_matrix, matrix).max() < 1


def test_the_purest_eosin_is_still_he():
    amounts = np.random.default_rng(0).uniform(0, 1.2, (256, 256, 2))
    assert wsiproc.fit(to_rgb(amounts @ rgb_from_hed[:2], WHITE)).warnings == ()


def test_a_saved_target_sets_the_method_and_another_draws_a_warning(small):
    target = wsiproc.fit(small, method="macenko")
    same = wsiproc.fit_normalizer(small, target)
    assert same.method == "macenko" and np.abs(same(small) - small.astype(int)).max() <= 1
    (warning,) = wsiproc.fit_normalizer(small, target, method="bksvd").warnings
    assert "made with macenko" in warning


def test_a_tiles_maps_agree_with_its_row_at_the_edge_of_an_roi(small, tmp_path):
    roi = write_roi(tmp_path / "a.geojson", [rectangle(0, 0, 430, 560)])
    tiles = wsiproc.tiles(small, roi=roi, min_tissue=0, outputs="anomaly")
    shares = [tiles[index]["anomaly"].mean() for index in range(len(tiles))]
    np.testing.assert_allclose(shares, tiles.table["anomaly"], atol=1e-6)
