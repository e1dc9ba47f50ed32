import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import PchipInterpolator, make_interp_spline

import wsiproc
from tests.measures.colour_quality import linpict, restoration
from tests.measures.public_data import read_rgb, read_smears
from wsiproc.fitting.sample import Sample
from wsiproc.normalization.clusters import Cluster, ClusterProfile, fit_clusters
from wsiproc.normalization.linpict import ClusterTransfer

SOURCE_COLOURS = np.array([(90, 60, 150), (180, 140, 160), (225, 225, 210)])
TARGET_COLOURS = np.array([(70, 70, 120), (200, 150, 150), (240, 238, 240)])


def smear(colours, noise=5, shares=(0.1, 0.4, 0.5)):
    """Nuclei, cell bodies and glass, and which of them each pixel is."""
    rng = np.random.default_rng(0)
    kinds = rng.choice(len(colours), (200, 200), p=shares)
    rgb = rng.normal(colours[kinds], noise)
    return np.rint(rgb.clip(0, 255)).astype(np.uint8), kinds


SOURCE, KINDS = smear(SOURCE_COLOURS)
TARGET, _ = smear(TARGET_COLOURS, noise=4, shares=(0.2, 0.5, 0.3))


def clusters_of(*images, count=3, seed=0, valid=None):
    samples = [Sample(rgb, (255, 255, 255), valid=valid) for rgb in images]
    return fit_clusters(samples, count, False, seed)


def centres(profile):
    return np.array([cluster.centre for cluster in profile.clusters])


@pytest.mark.parametrize("published", [False, True])
def test_the_map_is_the_papers_blend_of_scipys_curves(published):
    normalizer = wsiproc.fit_normalizer(SOURCE, TARGET, method="linpict", published=published)
    source, target = normalizer.transfer.source, normalizer.transfer.target
    pixels = np.random.default_rng(0).integers(256, size=(5000, 3))
    distances = np.square((pixels - centres(source)[:, None]) * source.scale).sum(axis=-1)
    weights = np.exp(-distances / distances.min(axis=0))
    curve = make_interp_spline if published else PchipInterpolator
    expected = np.zeros(pixels.shape)
    for k, weight in enumerate(weights / weights.sum(axis=0)):
        for c in range(3):
            x, y = (
                (-50, 0, cluster.low[c], cluster.mean[c], cluster.high[c], 260, 300, 400)
                for cluster in (source.clusters[k], target.clusters[k])
            )
            expected[:, c] += weight * curve(x, y)(pixels[:, c])
    result = normalizer(pixels.astype(np.uint8)[None])[0]
    assert np.abs(result - expected.clip(0, 255)).max() < 0.52


def test_each_kind_of_pixel_takes_the_targets_colour_and_spread():
    result = linpict(SOURCE, TARGET)
    for kind, colour in enumerate(TARGET_COLOURS):
        assert result[kind == KINDS].mean(axis=0) == pytest.approx(colour, abs=0.5)
        assert result[kind == KINDS].std(axis=0) == pytest.approx(4, abs=0.5)


def test_cluster_statistics_are_those_of_the_known_groups():
    for kind, cluster in enumerate(clusters_of(SOURCE).clusters):
        low, high = np.quantile(SOURCE[kind == KINDS], (0.05, 0.95), axis=0)
        expected = [low, SOURCE_COLOURS[kind], high]
        assert np.abs(np.subtract([cluster.low, cluster.mean, cluster.high], expected)).max() <= 1


def test_the_number_of_clusters_can_be_set():
    colours = np.vstack([(50, 30, 90), SOURCE_COLOURS])
    rgb, _ = smear(colours, shares=(0.1, 0.2, 0.3, 0.4))
    four = wsiproc.fit_normalizer(rgb, rgb, method="linpict", clusters=4)
    assert centres(four.transfer.source) == pytest.approx(colours, abs=1)
    with pytest.raises(wsiproc.UsageError, match="--clusters 4"):
        wsiproc.fit_normalizer(rgb, four, method="linpict")


def test_a_pool_weighs_a_small_image_like_a_large_one():
    pooled = clusters_of(np.tile(SOURCE, (3, 3, 1)), SOURCE + 10)
    assert centres(pooled) == pytest.approx(SOURCE_COLOURS + 5, abs=0.7)


def test_pixels_that_are_not_valid_are_left_out():
    valid = np.tile(np.arange(400) < 200, (200, 1))
    masked = clusters_of(np.hstack([SOURCE, TARGET]), valid=valid)
    assert centres(masked) == pytest.approx(SOURCE_COLOURS, abs=0.5)
    with pytest.raises(wsiproc.NoTissueError):
        clusters_of(SOURCE, valid=np.zeros((200, 200), bool))


levels = st.lists(st.floats(0, 255) | st.sampled_from([0, 254.5, 255]), min_size=3, max_size=3)


@given(levels, levels, st.booleans())
def test_curves_are_finite_for_any_knots_and_the_steady_ones_never_fall(source, target, published):
    def profile(knots):
        low, mean, high = ((level,) * 3 for level in knots)
        return ClusterProfile((Cluster(mean, low, mean, high),) * 2, (1, 1, 1), published)

    curves = ClusterTransfer(profile(source), profile(target)).curves
    assert np.isfinite(curves).all()
    assert np.abs(curves[..., 0]).max() < 1e-3
    assert published or np.diff(curves).min() > -1e-3


@pytest.mark.parametrize("published", [False, True])
def test_saturated_glass_works_on_either_side(published):
    saturated = np.where(KINDS[..., None] == 2, np.uint8(255), SOURCE)
    options = {"published": published, "seed": 1}
    assert np.abs(linpict(saturated, TARGET, **options)[KINDS == 2] - TARGET_COLOURS[2]).max() <= 1
    assert np.median(linpict(SOURCE, saturated, **options)[KINDS == 2]) == 255


def test_pixels_that_lie_on_their_centres_take_the_targets():
    source, target = (smear(colours, noise=0)[0] for colours in (SOURCE_COLOURS, TARGET_COLOURS))
    assert np.array_equal(linpict(source, target), target)


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("noise", [0, 3])
def test_one_colour_is_no_tissue(published, noise):
    blank, _ = smear(np.tile((220, 150, 190), (3, 1)), noise)
    with pytest.raises(wsiproc.NoTissueError, match="all one colour"):
        linpict(blank, TARGET, published=published)


def test_two_colours_ask_for_two_clusters():
    with pytest.raises(wsiproc.NoTissueError, match="--clusters 2"):
        linpict(smear(SOURCE_COLOURS, 0, (0, 0.5, 0.5))[0], TARGET)


def test_a_fit_cannot_serve(data):
    fit = wsiproc.fit(data / "he/clean/TCGA-G9-6363.png")
    with pytest.raises(wsiproc.UsageError, match="a fit cannot serve"):
        linpict(SOURCE, fit)


def test_a_red_filter_is_undone_on_real_smears(data):
    mean, worst, _ = restoration(read_smears(data), linpict)
    assert mean >= 0.995 and worst >= 0.99


def test_real_clusters_hardly_depend_on_the_seed(data):
    for rgb in read_smears(data):
        found = [centres(clusters_of(rgb, seed=seed)) for seed in range(3)]
        assert np.ptp(found, axis=0).max() < 5


def test_the_surround_of_an_eyepiece_stays_out_of_the_fit_and_stays_black(data):
    photo = read_rgb(data / "smears/avian/eyepiece_photo.jpg")[::2, ::2].copy()
    normalizer = wsiproc.fit_normalizer(
        photo, data / "smears/avian/reference.png", method="linpict"
    )
    middle = np.ascontiguousarray(photo[400:1200, 600:1400])
    assert centres(normalizer.transfer.source) == pytest.approx(
        centres(clusters_of(middle)), abs=10
    )
    surround = photo[photo.max(axis=-1) < 40][None]
    assert np.abs(normalizer(surround).astype(int) - surround).max() <= 2
