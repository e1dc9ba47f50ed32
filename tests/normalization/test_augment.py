import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wsiproc
from tests.normalization.test_normalizers import (
    BLUISH,
    FOREIGN,
    NOISE,
    SOURCE,
    TARGET,
    apart,
    flat,
    mix,
)
from wsiproc import augment, render_stain


@pytest.fixture(scope="module")
def fit():
    return wsiproc.fit(SOURCE)


def test_a_seed_gives_one_draw_however_the_image_is_cut(fit):
    whole = augment(SOURCE, fit, seed=(3, 7))
    assert np.array_equal(augment(SOURCE[31:, 50:], fit, seed=np.array([3, 7])), whole[31:, 50:])
    assert np.array_equal(augment(da.from_array(SOURCE, 50), fit, seed=[3, 7]).compute(), whole)
    others = {augment(SOURCE, fit, seed=seed).tobytes() for seed in (3, 7, (7, 3), (3, 8), (3, 7))}
    assert len(others) == 5


def test_no_strength_changes_nothing(fit):
    assert np.array_equal(augment(NOISE, fit, seed=1, strength=0), NOISE)


def test_each_stain_varies_over_its_stated_range_and_on_its_own(fit):
    pure = mix(np.eye(2)[None], fit.profile.stains)
    draws = np.array([augment(pure, fit, seed=seed, strength=0.3)[0] for seed in range(300)])
    logs = np.log(np.linalg.norm(np.log(256 / (draws + 1.0)), axis=-1))
    assert logs.max(axis=0) == pytest.approx(0.3, abs=0.02)
    assert logs.min(axis=0) == pytest.approx(-0.3, abs=0.02)
    assert abs(np.corrcoef(logs.T)[0, 1]) < 0.15


@given(st.integers(0, 2**64), st.floats(0, 1))
def test_glass_ink_and_black_are_left_alone(fit, seed, strength):
    for colour in (fit.background, FOREIGN["green ink"], FOREIGN["black"]):
        assert apart(augment(flat(colour), fit, seed=seed, strength=strength), colour) == 0


def test_it_follows_a_normaliser_in_one_pass(fit):
    target = wsiproc.fit(TARGET)
    normalizer = wsiproc.fit_normalizer(fit, target)
    assert apart(augment(SOURCE, normalizer, seed=5, strength=0), normalizer(SOURCE)) == 0
    in_two = augment(normalizer(SOURCE), target, seed=5)
    assert np.abs(augment(SOURCE, normalizer, seed=5) - in_two.astype(int)).mean() < 0.5


@pytest.mark.parametrize("seed", [None, -1, 0.5, "a", (1, -2)])
def test_a_wrong_seed_is_named(fit, seed):
    with pytest.raises(wsiproc.UsageError, match="seed"):
        augment(SOURCE, fit, seed=seed)


@pytest.mark.parametrize("strength", [-0.1, 2, float("nan"), "0.2"])
def test_a_wrong_strength_is_named(fit, strength):
    with pytest.raises(wsiproc.UsageError, match="strength"):
        augment(SOURCE, fit, seed=0, strength=strength)


def test_a_normaliser_without_stains_is_refused():
    reinhard = wsiproc.fit_normalizer(SOURCE, method="reinhard")
    with pytest.raises(wsiproc.UsageError, match="not a reinhard normaliser"):
        augment(SOURCE, reinhard, seed=0)
    with pytest.raises(wsiproc.UsageError, match="needs a fit"):
        render_stain(SOURCE, reinhard, 0)


@pytest.mark.parametrize(
    ("stain", "kept"), [("hematoxylin", (1, 0)), (0, (1, 0)), ("eosin", (0, 1)), (1, (0, 1))]
)
def test_a_rendering_shows_one_stain_of_a_known_mixture(fit, stain, kept):
    stains = fit.profile.stains
    amounts = np.random.default_rng(0).uniform(0, 0.8, (40, 40, 2))
    assert apart(render_stain(mix(amounts, stains), fit, stain), mix(amounts * kept, stains)) <= 4


def test_a_rendering_is_never_brighter_than_the_glass():
    fit = wsiproc.fit(
        mix(np.random.default_rng(0).uniform(0, 1, (64, 64, 2)), BLUISH), background=240
    )
    assert render_stain(NOISE, fit, "eosin").max() == 240


def test_an_unknown_stain_is_named(fit):
    with pytest.raises(wsiproc.UsageError, match="choose from hematoxylin, eosin"):
        render_stain(SOURCE, fit, "dab")
