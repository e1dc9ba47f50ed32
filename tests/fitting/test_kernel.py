"""The fused kernel against its equations written plainly, however the pixels are cut or stored."""

import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import convolve1d

import wsiproc
from tests.measures.composites import KNOWN_STAINS, mix
from tests.stains.test_stains import sparse_amounts
from wsiproc.core.layers import BLOOD, GLASS, INK, TISSUE
from wsiproc.fitting.pixel_maps import OWN_WEIGHT, classify_colours, map_pixels, read_colours
from wsiproc.masks import blood, classes, ink

MAPS = ("concentrations", "score", "classes", "anomaly")


@pytest.fixture(scope="module")
def rgb():
    """Tissue beside noisy patches of every colour, wider than the kernel's span."""
    rng = np.random.default_rng(0)
    patches = rng.integers(0, 300, (11, 38, 3)).repeat(7, axis=0).repeat(7, axis=1)
    noisy = (patches + rng.integers(-9, 10, patches.shape)).clip(0, 255).astype(np.uint8)
    return np.hstack([mix(sparse_amounts(), KNOWN_STAINS[1])[:77], noisy])


@pytest.fixture(scope="module")
def fit(rgb):
    return wsiproc.fit(rgb[:, :128], background=(240, 238, 242))


def plain_density(rgb, fit):
    return -np.log((rgb + 1.0) / (np.array(fit.background) + 1))


def plain_classes(rgb, fit):
    height, width, _ = rgb.shape
    own = np.pad(plain_density(rgb, fit), ((0, -height % 16), (0, -width % 16), (0, 0)), "edge")
    squares = own.reshape(len(own) // 16, 4, 4, -1, 4, 4, 3).mean(axis=(2, 5), keepdims=True)
    for axis in (1, 4):
        squares = convolve1d(squares, [0.25, 0.5, 0.25], axis, mode="nearest")
    context = squares.repeat(4, axis=2).repeat(4, axis=5).reshape(own.shape)
    colour = OWN_WEIGHT * own + (1 - OWN_WEIGHT) * context
    (r, g, b), least, rule = np.moveaxis(colour, -1, 0), colour.min(axis=-1), fit.ink_rule

    grain = np.abs(own - colour)[..., 1].reshape(len(own) // 16, 16, -1, 16).mean(axis=(1, 3))
    grain = np.kron(grain, np.ones((16, 16)))

    def has_ink_hue(y):
        excess = y[..., ::2] - y[..., 1:2] * (rule.red_ratio, rule.blue_ratio)
        return excess.max(axis=-1) > ink.HUE_MARGIN

    if rule.magenta:
        tint = g - (r + b) / 2
        black = ink.GREY_SHARE * least - tint > ink.GREY_MARGIN
        black |= (least > ink.DARK_DENSITY) & (b > ink.DARK_RATIO * g)
        tint -= classes.HAZE_SHARE * least
    else:
        tint = np.ptp(colour, axis=-1) / 2
        black = (least > rule.black) | (least > ink.DARK_DENSITY) & (grain < ink.SMOOTH * least)
        black &= colour.max(axis=-1) < ink.BLACK_RATIO * least
    pen = has_ink_hue(own) & has_ink_hue(colour)
    pen |= (r - b > rule.blueness) & (b < rule.pen_ratio * g)
    haze = (tint < classes.HAZE_TINT) & (least < classes.HAZE_DENSITY)
    limits = fit.blood_rule or blood.NO_BLOOD
    red = (b - limits.blue_ratio * g > blood.EOSIN_SHARE * (b - r)) & (b - r > blood.MIN_REDNESS)
    red |= b - r > limits.redness
    clear = own.max(axis=-1) <= classes.GLASS_DENSITY
    grainy = grain > classes.GRAIN + classes.GRAIN_SHARE * least
    faint = np.minimum(colour.max(axis=-1), 2 * own.max(axis=-1)) > classes.FAINT_DENSITY
    clear, haze = (glass & ~(grainy & faint & (not rule.magenta)) for glass in (clear, haze))
    found = np.select([clear, black | pen, haze, red], [GLASS, INK, GLASS, BLOOD], TISSUE)
    return found[:height, :width]


def assert_same(first, second, index=...):
    for name in MAPS:
        np.testing.assert_array_equal(getattr(first, name)[index], getattr(second, name))


def test_concentrations_are_least_squares(rgb, fit):
    expected = plain_density(rgb, fit) @ np.linalg.pinv(fit.stain_matrix).T
    np.testing.assert_allclose(fit.apply(rgb).concentrations, expected, atol=1e-4)


def test_score_is_the_papers_error_plus_prior(rgb, fit):
    y, model, matrix = plain_density(rgb, fit), fit.anomaly, np.array(fit.anomaly.vectors).T
    c = y @ np.linalg.pinv(matrix).T
    error = model.beta / 2 * np.square(y - c[..., :2] @ matrix[:, :2].T).sum(axis=-1)
    prior = np.square(c).sum(axis=-1) / (2 * model.gamma)
    maps = fit.apply(rgb)
    np.testing.assert_allclose(maps.score, error + prior, rtol=1e-3, atol=1e-3)
    flagged = (maps.score > np.float32(fit.threshold)) & (maps.classes != GLASS)
    np.testing.assert_array_equal(maps.anomaly, flagged)


@pytest.mark.parametrize("stains", ["he", "hdab"])
def test_classes_follow_the_rule(rgb, stains):
    fit = wsiproc.fit(rgb[:, :128], stains=stains, blood="calibrated", background=240)
    found = fit.apply(rgb).classes
    assert set(np.unique(found)) == {GLASS, TISSUE, BLOOD, INK}
    assert (found != plain_classes(rgb, fit)).mean() < 1e-4  # Single precision, at a limit.


@pytest.mark.parametrize("stains", ["he", "hdab"])
def test_calibration_sees_the_kernels_classes(rgb, stains):
    fit = wsiproc.fit(rgb[:, :128], stains=stains, background=(240, 238, 242))
    table, limits = fit.coefficients().table, fit.coefficients().limits
    found = classify_colours(*read_colours(rgb, table, np.array([[5, 9]])), limits).ravel()
    np.testing.assert_array_equal(found, fit.apply(rgb).classes[5::16, 9::16].ravel())


def test_published_blood_is_the_anomaly_mask(rgb, fit):
    maps = replace(fit, blood="published", blood_rule=None).apply(rgb)
    assert maps.anomaly.any()
    np.testing.assert_array_equal(maps.blood, maps.anomaly)


def test_default_classes_ignore_the_anomaly_model(rgb, fit):
    other = replace(fit.anomaly, vectors=(*fit.anomaly.vectors[:2], (0.0, 0.0, 1.0)), threshold=1)
    found = replace(fit, anomaly=other).apply(rgb).classes
    np.testing.assert_array_equal(found, fit.apply(rgb).classes)


def test_int16_outputs_round_and_saturate(rgb, fit):
    maps, steps = fit.apply(rgb), (1 / 4096, fit.threshold / 1000)
    planes = np.empty((3, *rgb.shape[:2]), np.int16)
    masks = np.empty((2, *rgb.shape[:2]), np.uint8)
    map_pixels(rgb, 0, 0, fit.coefficients(*steps), planes[:2], planes[2], *masks)
    exact = [*np.moveaxis(maps.concentrations, -1, 0) / steps[0], maps.score / steps[1]]
    assert (np.abs(planes) == 32767).any()
    np.testing.assert_allclose(planes, np.clip(exact, -32767, 32767), atol=0.52)
    np.testing.assert_array_equal(masks, [maps.classes, maps.anomaly])


def test_masks_need_no_other_output(rgb, fit):
    maps, masks = fit.apply(rgb), np.empty((2, *rgb.shape[:2]), np.uint8)
    none = np.empty((0, 0, 0), np.int16), np.empty((0, 0), np.int16)
    map_pixels(rgb, 0, 0, fit.coefficients(), *none, *masks)
    np.testing.assert_array_equal(masks, [maps.classes, maps.anomaly])


@given(st.integers(0, 40), st.integers(0, 100), st.integers(1, 77), st.integers(1, 394))
def test_a_crop_equals_the_image_in_every_whole_cell(rgb, fit, y, x, height, width):
    whole, window = fit.apply(rgb), np.s_[y : y + height, x : x + width]
    crop = fit.apply(rgb[window], origin=(x, y))
    np.testing.assert_array_equal(crop.concentrations, whole.concentrations[window])
    np.testing.assert_array_equal(crop.score, whole.score[window])
    rows, columns = crop.classes.shape
    top, left = -y % 16, -x % 16
    cells = np.s_[top : top + (rows - top) // 16 * 16, left : left + (columns - left) // 16 * 16]
    if rows >= top and columns >= left:
        np.testing.assert_array_equal(crop.classes[cells], whole.classes[window][cells])


@pytest.mark.parametrize("chunks", [(16, 16, 3), (23, 101, 1), (77, 300, 3)])
def test_dask_blocks_give_the_same_bytes(rgb, fit, chunks):
    lazy = fit.apply(da.from_array(rgb, chunks), origin=(5, 3))
    assert isinstance(lazy.classes, da.Array)
    assert_same(fit.apply(rgb, origin=(5, 3)), lazy)


def test_a_batch_is_its_images(rgb, fit):
    batch = np.stack([rgb, rgb[::-1], rgb[:, ::-1], 255 - rgb]).reshape(2, 2, *rgb.shape)
    for maps in (fit.apply(batch), fit.apply(da.from_array(batch, (1, 2, 40, 200, 3)))):
        for index in np.ndindex(2, 2):
            assert_same(maps, fit.apply(batch[index]), index)


def test_layouts_are_read_alike(rgb, fit):
    frozen = rgb.copy()
    frozen.flags.writeable = False
    rgba = np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)])
    for pixels in (frozen, np.asfortranarray(rgb), rgb.repeat(2, axis=1)[:, ::2], rgba):
        assert_same(fit.apply(rgb), fit.apply(pixels))


@pytest.mark.parametrize("shape", [(0, 0, 3), (0, 9, 3), (9, 0, 3), (0, 4, 4, 3), (1, 1, 3)])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_and_empty_tiles_give_finite_maps(fit, shape, level):
    maps = fit.apply(np.full(shape, level, np.uint8), origin=(3, 5))
    assert maps.classes.shape == shape[:-1]
    assert np.isfinite(maps.concentrations).all() and np.isfinite(maps.score).all()
    assert not (maps.tissue | maps.blood).any()


def test_floats_and_channels_first_are_refused_with_the_remedy(rgb, fit):
    with pytest.raises(wsiproc.UsageError, match="uint8"):
        fit.apply(rgb / 255)
    with pytest.raises(wsiproc.UsageError, match="moveaxis"):
        fit.apply(np.moveaxis(rgb, -1, 0))


def test_a_used_fit_pickles(rgb, fit):
    assert_same(fit.apply(rgb), pickle.loads(pickle.dumps(fit)).apply(rgb))
