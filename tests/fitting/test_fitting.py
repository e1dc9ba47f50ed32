"""Fits: glass, warnings, refusals, pools, seeds and saved files."""

import json
from itertools import combinations

import numpy as np
import pytest
import skimage.data
from hypothesis import example, given
from hypothesis import strategies as st

import wsiproc
from tests.measures.composites import KNOWN_STAINS, mix
from tests.measures.public_data import read_rgb
from tests.stains.test_stains import ESTIMATING, sparse_amounts
from wsiproc.core.layers import GLASS
from wsiproc.fitting.from_samples import fit_profile, fit_samples
from wsiproc.fitting.sample import Sample
from wsiproc.fitting.screening import screen
from wsiproc.fitting.settings import fit_settings
from wsiproc.stains.density import WHITE, to_rgb
from wsiproc.stains.vectors import HE, angles

STAINS = KNOWN_STAINS[1]
RED_CELLS, GREEN_PEN = (170, 40, 45), (40, 150, 120)


def flat(colour, height=128, width=128):
    return np.full((height, width, 3), colour, np.uint8)


def section(glass=WHITE, matrix=STAINS):
    """Tissue on the left and glass on the right."""
    return np.hstack([mix(sparse_amounts(), matrix, glass), flat(glass)])


def clean_pixels(sample):
    found = screen(sample, fit_settings())
    return to_rgb(found.density[:, found.clean].T, sample.background)


def marked(colour, side):
    rgb = flat(255)
    rgb[40 : 40 + side, 40 : 40 + side] = colour
    return rgb


@pytest.fixture(scope="module")
def fit():
    return wsiproc.fit(section())


@pytest.fixture
def saved(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    return tmp_path / "fit.json"


@pytest.mark.parametrize(
    "rgb",
    [
        *map(flat, (255, 0, 90, 128, 200, GREEN_PEN)),
        marked((230, 120, 180), 1),
        *(marked(pen, 50) for pen in (GREEN_PEN, (30, 60, 170), (15, 15, 15))),
    ],
)
def test_no_tissue_is_said_by_name(rgb):
    with pytest.raises(wsiproc.NoTissueError, match="no tissue"):
        wsiproc.fit(rgb)


def test_real_images_without_tissue(data):
    with pytest.raises(wsiproc.NoTissueError, match="only ink"):
        wsiproc.fit(data / "ink/pen_black.png")
    with pytest.raises(wsiproc.WsiprocError, match="brightfield"):
        wsiproc.fit(data / "formats/fluorescence.ndpi")


@pytest.mark.parametrize("glass", [(255, 255, 255), (235, 232, 240), (205, 205, 200)])
def test_glass_is_measured_beside_unscanned_white(glass):
    rgb = np.hstack([section(glass), flat(255, width=512)])
    fit = wsiproc.fit(rgb)
    maps = fit.apply(rgb)
    assert fit.background == glass
    assert (maps.classes[:, 128:] == GLASS).all() and maps.tissue[:, :128].all()
    assert np.abs(maps.concentrations[:, 128:256]).max() < 1e-6


def test_tissue_without_glass_is_not_taken_for_glass(data):
    for name in ("21-5784", "49-4488", "G9-6363", "HT-8564"):
        assert wsiproc.fit(data / f"he/clean/TCGA-{name}.png").background == WHITE


def test_the_surround_of_an_eyepiece_stays_out_of_the_fit(data):
    photo = np.ascontiguousarray(read_rgb(data / "smears/avian/eyepiece_photo.jpg")[::4, ::4])
    glass = wsiproc.fit(photo).background
    pixels = clean_pixels(Sample(photo, glass))
    assert (photo.max(axis=-1) < 60).mean() > 0.5 and (pixels.max(axis=-1) < 60).mean() < 0.001


def test_too_little_tissue_assumes_the_starting_stains():
    fit = wsiproc.fit(marked(mix(sparse_amounts(), STAINS)[:20, :20], 20))
    assert "too little tissue" in fit.warnings[0]
    np.testing.assert_allclose(fit.stain_matrix, HE.matrix)


@pytest.mark.parametrize("method", ESTIMATING)
@pytest.mark.parametrize("present", [0, 1])
def test_one_stain_is_measured_and_the_other_assumed(method, present):
    rgb = mix(sparse_amounts().sum(axis=-1, keepdims=True), STAINS[:, [present]])
    fit, absent = wsiproc.fit(rgb, method=method, blood="off"), 1 - present
    (warning,) = fit.warnings
    assert "one stain" in warning and f"assumed for {HE.names[absent]}" in warning
    assert angles(fit.stain_matrix, STAINS)[present] < 0.5
    assert angles(fit.stain_matrix, HE.matrix)[absent] < 0.001
    assert np.abs(fit.apply(rgb).concentrations[..., absent]).max() < 0.05


def test_other_stains_are_not_he(data):
    smears = [data / "smears/avian/reference.png", *sorted((data / "smears/bccd").iterdir())[:4]]
    for image in (skimage.data.immunohistochemistry(), *smears):
        assert wsiproc.fit(image).stain_type != "he"
        assert any("not H&E" in warning for warning in wsiproc.fit(image, stains="he").warnings)


def test_real_he_raises_no_doubt(data):
    for folder in ("clean", "some_blood", "stain_variants"):
        for path in (data / "he" / folder).iterdir():
            assert wsiproc.fit(path).warnings == (), path.name


@given(
    st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=1, max_size=4),
    st.sampled_from(ESTIMATING),
    st.sampled_from(["calibrated", "published", "off"]),
    st.sampled_from(["he", "hdab"]),
)
@example([(165, 65, 157), (195, 98, 117)], "bksvd", "off", "hdab")
@pytest.mark.filterwarnings("error", "ignore:.*register_random")
def test_any_colours_give_a_bounded_fit_or_a_refusal(colours, method, blood, stains):
    rgb = np.hstack([flat(colour, 40, 40) for colour in colours])
    try:
        fit = wsiproc.fit(rgb, method=method, blood=blood, stains=stains)
    except wsiproc.NoTissueError as error:
        assert "no tissue" in str(error)
    else:
        maps = fit.apply(rgb)
        assert np.abs(maps.concentrations).max() < 200 and np.isfinite(maps.score).all()


@pytest.mark.parametrize("method", ESTIMATING)
@pytest.mark.parametrize("blood", ["calibrated", "published", "off"])
def test_a_profile_alone_is_the_fits(method, blood):
    samples = [Sample(np.hstack([section(), flat(RED_CELLS, width=16)]), WHITE)]
    settings = fit_settings(method=method, blood=blood, seed=7)
    assert fit_profile(samples, settings) == fit_samples(samples, settings).profile


def test_clean_pixels_are_the_samples_own_tissue():
    tissue = mix(sparse_amounts(), STAINS)
    dirty = np.hstack([tissue, flat(RED_CELLS), flat(GREEN_PEN), flat(255)])
    pixels = clean_pixels(Sample(dirty, WHITE))
    assert len(pixels) > 1000 and set(map(bytes, pixels)) <= set(map(bytes, tissue.reshape(-1, 3)))


def test_masked_pixels_take_no_part():
    rgb = np.hstack([mix(sparse_amounts(), matrix) for matrix in (STAINS, HE.matrix)])
    valid = np.broadcast_to(np.arange(256) < 128, (128, 256))
    found = fit_profile([Sample(rgb, WHITE, valid=valid)], fit_settings(method="macenko"))
    assert angles(found.stains.matrix, STAINS).max() < 1


def test_a_pool_weighs_slides_equally_against_their_own_glass():
    grey = (205, 205, 200)
    assert angles(wsiproc.fit([section(), section(grey)]).stain_matrix, STAINS).max() < 2
    other = section(grey, KNOWN_STAINS[2])
    even = wsiproc.fit([section(), other])
    uneven = wsiproc.fit([np.tile(section(), (4, 3, 1)), other])
    assert angles(even.stain_matrix, uneven.stain_matrix).max() < 0.7
    assert even.background == (230, 230, 227.5)


def test_a_pool_takes_no_slides_stroma_for_blood(data):
    red, pale = (read_rgb(data / f"he/clean/TCGA-{name}.png") for name in ("AR-A1AK", "69-7764"))
    assert wsiproc.fit([pale, red]).apply(red).blood.mean() < 0.02


@pytest.mark.parametrize(
    "name",
    [
        "bowel.tiff",
        "spleen.tiff",
        "stomach.tiff",
        "CMU-1-Small-Region.svs",
        "TCGA-CR-7395-01A-01-TS1.svs",
    ],
)
def test_five_seeds_agree_within_a_degree(data, name):
    fits = [wsiproc.fit(data / "slides" / name, seed=seed) for seed in range(5)]
    assert max(angles(a.stain_matrix, b.stain_matrix).max() for a, b in combinations(fits, 2)) < 1
    assert fits[0].warnings == ()


def test_a_saved_fit_is_the_same_with_a_bom_and_crlf(fit, saved):
    assert wsiproc.load_fit(saved) == fit
    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n"))
    assert wsiproc.load_fit(saved) == fit


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (["version"], 99, "newer"),
        (["profile"], ..., "profile"),
        (["anomaly", "threshold"], ..., "threshold"),
        (["anomaly", "beta"], 1e300, "beta"),
        (["anomaly", "gamma"], 0, "gamma"),
        (["anomaly", "vectors"], [[1e200, 0, 0]] * 3, "length 1"),
        (["profile", "background"], [-5, 0, 1e9], "background"),
        (["profile", "maxima"], [0, 1], "maxima"),
        (["profile", "stains", "vectors"], [[0, 1, 0], [0, 1, 0]], "differ"),
        (["profile", "stains", "vectors"], [[0, 1, 0], [0, -1, 0]], "differ"),
        (["profile", "stains", "vectors"], [[0, 0, 0], [0, 1, 0]], "length 1"),
        (["blood_rule"], None, "blood_rule"),
        (["blood_rule", "redness"], -1e30, "redness"),
        (["ink_rule", "red_ratio"], 1e300, "red_ratio"),
        (["mpp"], -1, "mpp"),
    ],
)
def test_a_damaged_fit_names_the_cause(saved, keys, value, cause):
    document = parent = json.loads(saved.read_text())
    for key in keys[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[keys[-1]]
    else:
        parent[keys[-1]] = value
    saved.write_text(json.dumps(document))
    with pytest.raises(wsiproc.FormatError, match=cause):
        wsiproc.load_fit(saved)
