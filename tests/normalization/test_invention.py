"""No method for sections draws speckle, turns tissue green or reverses an edge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab

import wsiproc
from tests.measures.invented_detail import (
    LIMITS,
    METHODS,
    Case,
    augmented,
    by_pair,
    hard_cases,
    invented,
    lab_of,
    normalized,
    to_builtin,
)
from tests.measures.public_data import read_rgb
from tests.normalization.test_normalizers import BLUISH, NOISE, SOURCE, TARGET, section

pytestmark = pytest.mark.xdist_group("invention")


@pytest.fixture(scope="module")
def cases(data):
    return hard_cases(data, squares=40)


def test_the_measures_see_what_they_are_for():
    rgb = SOURCE[None, 32:96, :64]
    case = Case("drawn", None, None, [], rgb, lab_of(rgb))
    assert invented(case, rgb) == (1, 0, 0)
    speckled = rgb.copy()
    speckled[0, 1::8, 1::8] = (255, 65, 198)
    assert invented(case, speckled)[0] > 3
    assert invented(case, rgb[..., [1, 0, 1]])[1] > 90 and invented(case, 255 - rgb)[2] > 10


@pytest.mark.parametrize("method", METHODS)
def test_every_pair_of_hard_slides(cases, method):
    found = np.vstack([by_pair(cases, method), to_builtin(cases, method)])
    assert len(found) == 64 and (found <= LIMITS).all()


def test_augmenting_hard_slides(cases):
    assert (augmented(cases) <= LIMITS).all()


@pytest.mark.parametrize("target", ["collagen", "keratin", "pale-nuclei", "aperio"])
def test_lymphocytes_stay_purple_in_a_stromal_target(data, cases, target):
    by_name = {case.name: case for case in cases}
    node = by_name["dark-nuclei"]
    amounts = node.fit.apply(node.rgb).concentrations[..., 0]
    fit = by_name[target].fit if target in by_name else wsiproc.fit(data / "scanners/aperio.png")
    sent = wsiproc.fit_normalizer(node.fit, fit)(node.rgb)
    _, a, b = rgb2lab(sent[amounts > np.quantile(amounts, 0.8)]).mean(axis=0)
    assert np.hypot(a, b) > 15 and -70 < np.degrees(np.arctan2(b, a)) < -25


@pytest.mark.parametrize("method", METHODS)
def test_a_nearly_black_nucleus_stays_like_its_neighbours(cases, method):
    dark = np.array([[(47, 0, 50), (47, 2, 50), (45, 6, 52)]], np.uint8)
    for source in cases:
        found = wsiproc.fit_normalizer(source.fit, method=method)(dark)[0].astype(int)
        assert np.ptp(found, axis=0).max() <= 20 and found.max() < 150


@pytest.mark.parametrize("method", METHODS)
def test_a_grey_shadow_stays_grey(cases, method):
    grey = np.arange(110, 235, dtype=np.uint8)[None, :, None].repeat(3, axis=2)
    coverslip = next(case for case in cases if case.name == "coverslip")
    for target in cases:
        sent = wsiproc.fit_normalizer(coverslip.fit, target.fit, method=method)(grey)
        assert np.abs(rgb2lab(sent * (1 / np.array(target.fit.background)))[..., 1:]).max() < 2


@given(st.floats(0.3, 2), st.floats(0.3, 2), st.sampled_from(METHODS))
def test_no_magenta_at_all_turns_green(own, wanted, method):
    normalizer = wsiproc.fit_normalizer(
        section(BLUISH, own), section(BLUISH, wanted), method=method, blood="off"
    )
    before, after = rgb2lab(NOISE), rgb2lab(normalizer(NOISE))
    is_magenta = (NOISE.argmin(axis=-1) == 1) & (before[..., 1] > 5) & (before[..., 0] < 85)
    assert (after[..., 1] < 0)[is_magenta].mean() < 0.0005


def test_the_default_is_the_palette_for_every_call(tmp_path):
    expected = wsiproc.fit_normalizer(SOURCE, TARGET, method="palette")(SOURCE)
    from_fits = wsiproc.fit_normalizer(wsiproc.fit(SOURCE), wsiproc.fit(TARGET))
    wsiproc.normalize(SOURCE, tmp_path / "a.png", TARGET)
    tile = wsiproc.tiles(SOURCE, 128, target=TARGET)[0]["rgb"]
    for found in (from_fits(SOURCE), read_rgb(tmp_path / "a.png"), tile):
        np.testing.assert_array_equal(found, expected)


def test_the_mixture_of_tissue_hardly_moves_the_default(cases):
    """The same slide, fitted where it is richest and poorest in nuclei, is left much as it is."""
    case = next(case for case in cases if case.name == "fat")
    order = np.argsort(case.fit.apply(case.rgb).concentrations[..., 0].mean(axis=(1, 2)))
    poor, rich = (np.hstack(case.rgb[part]) for part in (order[:20], order[20:]))
    moved = {
        method: lab_of(wsiproc.fit_normalizer(rich, poor, method=method)(rich)) - lab_of(rich)
        for method in ("palette", "reinhard")
    }
    assert np.abs(moved["palette"]).mean() < np.abs(moved["reinhard"]).mean()
    assert normalized(case, case, "palette").tobytes() == case.rgb.tobytes()
