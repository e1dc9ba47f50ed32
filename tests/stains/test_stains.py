"""The estimators of stain vectors, against the authors' matrices and known mixtures."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import wsiproc
from tests.measures.composites import KNOWN_STAINS, mix
from wsiproc.masks.anomaly import laplace_threshold
from wsiproc.stains.density import quantiles, to_density, to_rgb
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.vahadane import SPARSITY, vahadane
from wsiproc.stains.vectors import HDAB, HE, angles, in_order, unit

ESTIMATING = ("bksvd", "macenko", "vahadane")


def sparse_amounts(side=128, seed=0):
    """Concentrations in which most pixels hold one stain, as in tissue."""
    rng = np.random.default_rng(seed)
    share = rng.beta(0.1, 0.1, (side // 8, side // 8)).repeat(8, axis=0).repeat(8, axis=1)
    return rng.uniform(0.5, 1.8, (side, side, 1)) * np.stack([share, 1 - share], axis=-1)


@pytest.mark.parametrize("name", ["hist1.jpg", "hist2.jpg", "hist3.jpg"])
def test_bksvd_gives_the_authors_matrices(data, name):
    theirs = json.loads((data / "bksvd_reference/stains.json").read_text())[name]
    fit = wsiproc.fit(data / "bksvd_reference" / name, blood="off", background=255)
    expected = np.array([theirs["hematoxylin"], theirs["eosin"]]).T
    assert angles(fit.stain_matrix, expected).max() < 1.5


@pytest.mark.parametrize("method", ESTIMATING)
@pytest.mark.parametrize("matrix", KNOWN_STAINS)
def test_known_stains_come_back(method, matrix):
    rgb = mix(sparse_amounts(), matrix)
    fit = wsiproc.fit(rgb, method=method)
    assert angles(fit.stain_matrix, matrix).max() < 3
    assert fit.warnings == ()
    assert fit.apply(rgb).tissue.mean() > 0.99


@pytest.mark.parametrize("method", ESTIMATING)
def test_dab_is_estimated_and_is_not_ink(method):
    matrix = unit(np.array([[0.68, 0.65, 0.33], [0.36, 0.56, 0.74]]).T)
    rgb = mix(1.5 * sparse_amounts(), matrix)
    fit = wsiproc.fit(rgb, stains="hdab", method=method)
    assert fit.stain_names == HDAB.names
    assert angles(fit.stain_matrix, matrix).max() < 3
    assert fit.apply(rgb).tissue.all()


def test_ruifrok_keeps_the_users_vectors_and_returns_known_concentrations():
    amounts, matrix, glass = sparse_amounts(), KNOWN_STAINS[1], (235, 232, 240)
    rgb = mix(amounts, matrix, glass)
    fit = wsiproc.fit(rgb, method="ruifrok", stains=matrix, background=glass)
    np.testing.assert_allclose(fit.stain_matrix, matrix)
    np.testing.assert_allclose(fit.apply(rgb).concentrations, amounts, atol=0.03)


def test_vahadane_finds_the_minimum_of_its_objective():
    density = sparse_amounts(16).reshape(-1, 2)[::4] @ KNOWN_STAINS[1].T

    def objective(matrix):
        def cost(flat):
            residual = flat.reshape(-1, 2) @ matrix.T - density
            value = np.square(residual).sum() / 2 + SPARSITY * flat.sum()
            return value, (residual @ matrix + SPARSITY).ravel()

        start = np.ones(2 * len(density))
        return minimize(cost, start, jac=True, bounds=[(0, None)] * len(start), tol=1e-13).fun

    found = vahadane(density, HE.matrix)
    nudges = np.random.default_rng(0).normal(0, 0.02, (10, 3, 2))
    assert all(objective(found) < objective(unit(found + nudge)) for nudge in nudges)


@pytest.mark.parametrize("method", ESTIMATING)
def test_estimators_repeat_and_leave_their_input_alone(method):
    density = sparse_amounts(32).reshape(-1, 2) @ KNOWN_STAINS[2].T
    start = HE.matrix
    density.flags.writeable = start.flags.writeable = False
    first, second = (ESTIMATORS[method](density, start, np.random.default_rng(3)) for _ in "ab")
    np.testing.assert_array_equal(first, second)


def test_stains_are_assigned_jointly():
    # Both are nearer hematoxylin than eosin, so choosing one at a time could name both the same.
    matrix = unit(np.array([[0.55, 0.76, 0.35], [0.7, 0.65, 0.3]]).T)
    np.testing.assert_array_equal(in_order(matrix, HE.matrix), matrix[:, ::-1])


@given(st.tuples(*[st.floats(100, 255)] * 3))
def test_density_round_trips_every_level(glass):
    levels = np.arange(256, dtype=np.uint8)[:, None].repeat(3, axis=1)
    np.testing.assert_array_equal(to_rgb(to_density(levels, glass), glass), levels)


def test_rgb_saturates():
    assert to_rgb(np.array([-3.0, 0, 30]), (240, 240, 240)).tolist() == [255, 240, 0]


@given(st.lists(st.floats(-9, 9), min_size=1), st.floats(0, 1))
def test_quantiles_are_numpys(values, share):
    assert quantiles(np.array(values), share) == [np.quantile(values, share, method="nearest")]


def test_laplace_threshold_cuts_a_laplace_sample_at_its_percentile():
    values = np.random.default_rng(0).laplace(5, 2, 200_000)
    assert (values < laplace_threshold(values, 0.95)).mean() == pytest.approx(0.95, abs=0.003)
