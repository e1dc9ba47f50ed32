import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import lab2rgb, rgb2lab

import wsiproc
from tests.measures.colour_quality import SCANNERS, hue_change, quality, scanner_gap
from tests.measures.public_data import read_rgb
from wsiproc.fitting.profile import LabProfile, Profile
from wsiproc.normalization import typical
from wsiproc.normalization.appearance import make_normalizer, normalize_settings
from wsiproc.stains.lab import lab_statistics
from wsiproc.stains.palette import Palette
from wsiproc.stains.vectors import HDAB, HE, Stains

METHODS = ("palette", "bksvd", "reinhard", "linpict")
WHITE = (255.0, 255.0, 255.0)
BLUISH = Stains.of(HE.names, np.array([[0.6, 0.72, 0.33], [0.25, 0.88, 0.4]]).T)
REDDISH = Stains.of(HE.names, np.array([[0.48, 0.79, 0.38], [0.14, 0.88, 0.44]]).T)
FOREIGN = {
    "blood": (190, 45, 55),
    "green ink": (30, 150, 120),
    "blue ink": (40, 110, 210),
    "black ink": (25, 25, 20),
    "black": (0, 0, 0),
}


def mix(amounts, stains, glass=WHITE):
    light = (np.array(glass) + 1) * np.exp(-amounts @ stains.matrix.T) - 1
    return np.rint(light.clip(0, 255)).astype(np.uint8)


def section(stains, strength=1.0, glass=WHITE):
    """Patches that run from stroma to nuclei, under a band of glass."""
    rng = np.random.default_rng(0)
    nuclear = rng.beta(0.5, 0.8, (32, 32)).repeat(4, axis=0).repeat(4, axis=1)
    amounts = np.stack([1.9 * nuclear, 1 - nuclear], axis=-1) * rng.uniform(0.6, 1, (128, 128, 1))
    amounts[:24] = 0
    return mix(amounts * strength, stains, glass)


SOURCE, TARGET = section(BLUISH, 0.7), section(REDDISH)
NOISE = np.random.default_rng(1).integers(256, size=(150, 211, 3), dtype=np.uint8)


def profile(stains, glass, maxima):
    usual = mix(np.array([[0.66, 0], [0.15, 0.4]]) * maxima, stains)
    return Profile(stains, glass, maxima, Palette.of(usual))


def between(source, target, method="bksvd"):
    return make_normalizer(source, target, normalize_settings(method=method))


def apart(first, second):
    return np.abs(np.asarray(first, int) - second).max()


def flat(colour):
    return np.full((64, 64, 3), colour, np.uint8)


@pytest.fixture(scope="module", params=METHODS)
def normalizer(request):
    return wsiproc.fit_normalizer(SOURCE, TARGET, method=request.param)


def test_known_mixtures_come_out_in_the_targets_stains():
    amounts = np.random.default_rng(0).uniform((0.2, 0.2), (1.2, 0.8), (50, 50, 2))
    source = profile(BLUISH, (235.0, 232.0, 240.0), (1.6, 1.0))
    target = profile(REDDISH, (250.0, 250.0, 250.0), (2.0, 0.8))
    result = between(source, target)(mix(amounts, BLUISH, source.background))
    assert apart(result, mix(amounts * (1.25, 0.8), REDDISH, target.background)) <= 2


def test_lab_statistics_agree_with_scikit_image():
    lab = rgb2lab(NOISE).reshape(-1, 3)
    found = lab_statistics([NOISE.reshape(-1, 3)], [WHITE])
    assert found.mean == pytest.approx(lab.mean(axis=0), abs=0.02)
    assert found.deviation == pytest.approx(lab.std(axis=0), abs=0.02)


def test_pooled_lab_statistics_weigh_sets_equally_against_their_own_glass():
    few, many = np.full((10, 3), 100, np.uint8), np.full((1000, 3), 102, np.uint8)
    pooled = lab_statistics([few, many], [(125.0,) * 3, WHITE])
    assert pooled.mean[0] == pytest.approx(rgb2lab([[0.8] * 3, [0.4] * 3])[:, 0].mean(), abs=0.02)


def test_reinhard_agrees_with_scikit_image_on_tissue():
    tissue = section(BLUISH)[24:]
    source, target = (
        LabProfile(lab_statistics([rgb.reshape(-1, 3)], [WHITE]), "he")
        for rgb in (tissue, TARGET[24:])
    )
    lab, wanted = rgb2lab(tissue), rgb2lab(TARGET[24:])
    scores = (lab - lab.mean((0, 1))) / lab.std((0, 1))
    expected = np.rint(255 * lab2rgb(scores * wanted.std((0, 1)) + wanted.mean((0, 1))))
    assert (
        apart(
            make_normalizer(source, target, normalize_settings(method="reinhard"))(tissue), expected
        )
        <= 1
    )


@pytest.mark.parametrize("method", METHODS)
def test_an_image_normalised_to_itself_changes_no_colour(method):
    normalizer = wsiproc.fit_normalizer(SOURCE, SOURCE, method=method)
    assert apart(normalizer(SOURCE), SOURCE) == 0
    assert apart(normalizer(NOISE), NOISE) <= (method == "reinhard")  # Lab's powers are rounded.


@pytest.mark.parametrize("method", ["palette", "bksvd", "reinhard"])
@pytest.mark.parametrize("glass", [(255, 255, 255), (235, 232, 240), (205, 205, 200)])
def test_glass_becomes_the_targets_and_is_not_tinted(method, glass):
    normalizer = wsiproc.fit_normalizer(section(BLUISH, 0.5, glass), method=method)
    assert apart(normalizer(flat(glass)), typical.GLASS) == 0
    assert np.ptp(normalizer(flat(np.rint(np.multiply(glass, 0.92))))) <= 2
    noisy = (flat(glass) - NOISE[:64, :64] % 4).astype(np.uint8)
    assert apart(normalizer(noisy), typical.GLASS) <= 5
    assert normalizer(flat(255)).min() >= 245


@pytest.mark.parametrize("method", ["palette", "bksvd", "macenko", "ruifrok", "reinhard"])
@pytest.mark.parametrize("colour", FOREIGN.values(), ids=FOREIGN)
def test_blood_and_ink_keep_their_colour(method, colour):
    assert apart(wsiproc.fit_normalizer(SOURCE, TARGET, method=method)(flat(colour)), colour) <= 3


@pytest.mark.parametrize("method", ["palette", "bksvd", "reinhard"])
@pytest.mark.parametrize("colour", [*FOREIGN.values(), (255, 255, 255)])
def test_there_is_no_jump_between_tissue_and_anything_else(method, colour):
    ramp = np.rint(np.linspace((190, 130, 190), colour, 400)).astype(np.uint8)
    result = wsiproc.fit_normalizer(SOURCE, TARGET, method=method)(ramp[None])[0]
    assert apart(result[1:], result[:-1]) <= 8


def test_blood_on_the_plane_of_a_dull_stain_keeps_its_colour():
    dull = Stains.of(HE.names, np.array([[0.64, 0.68, 0.35], [0.42, 0.77, 0.48]]).T)
    blood = mix(np.array([[[-2.6, 4.8]]]), dull)  # About (180, 36, 63).
    normalizer = between(profile(dull, WHITE, (2.3, 0.6)), profile(BLUISH, WHITE, (2.3, 1)))
    assert apart(normalizer(blood), blood) <= 3


def test_dab_is_normalised_and_not_taken_for_blood():
    source, target = profile(HDAB, WHITE, (1.0, 1.0)), profile(HDAB, WHITE, (1.0, 0.6))
    brown = np.array([[[0, 1.5]]])
    assert apart(between(source, target)(mix(brown, HDAB)), mix(0.6 * brown, HDAB)) <= 1


def test_gains_are_bounded_and_say_so():
    normalizer = between(profile(BLUISH, WHITE, (0.25, 0.2)), profile(BLUISH, WHITE, (2, 1)))
    amounts = np.array([[[0.15, 0.03]]])
    assert apart(normalizer(mix(amounts, BLUISH)), mix(amounts * 4, BLUISH)) <= 2
    assert [warning.split()[0] for warning in normalizer.warnings] == ["hematoxylin", "eosin"]


def test_stains_of_nearly_one_colour_do_not_multiply_the_noise():
    close = Stains.of(HE.names, np.array([[0.4, 0.8, 0.4], [0.39, 0.8, 0.4]]).T)
    pink = mix(np.array([[[0.4, 0.4]]]), close)
    normalizer = between(profile(close, WHITE, (1.0, 1.0)), typical.PROFILE)
    assert apart(normalizer(pink), normalizer(pink + np.uint8([1, 0, 0]))) <= 10


@given(st.floats(0.01, 100), st.floats(0.01, 100), st.floats(30, 255))
def test_extreme_profiles_saturate_and_never_wrap(hematoxylin, eosin, glass):
    target = profile(BLUISH, (glass,) * 3, (hematoxylin, eosin))
    thicker = mix(np.linspace((0, 0), (1.5, 0.8), 100)[None], BLUISH, (200, 200, 200))
    result = between(profile(BLUISH, (200.0,) * 3, (1.0, 1.0)), target)
    assert np.diff(result(thicker)[0].astype(int), axis=0).max() <= 6
    assert result(flat(255)).min() >= round(glass)


@given(st.integers(1, 149), st.integers(1, 210))
def test_any_cut_gives_the_same_bytes(normalizer, row, column):
    whole = normalizer(NOISE)
    for rows in (slice(row), slice(row, None)):
        for columns in (slice(column), slice(column, None)):
            assert np.array_equal(normalizer(NOISE[rows, columns]), whole[rows, columns])


def test_threads_and_single_pixels_give_the_same_bytes(normalizer):
    fresh, pixels = pickle.loads(pickle.dumps(normalizer)), NOISE[:40].reshape(-1, 1, 1, 3)
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(list(threads.map(fresh, pixels)), normalizer(pixels))


def test_layout_and_alpha_are_kept(normalizer):
    rgba = np.dstack([NOISE, NOISE[..., 0]])
    batch = np.stack([rgba, rgba[::-1]])
    before, expected = batch.copy(), np.dstack([normalizer(NOISE), NOISE[..., 0]])
    assert np.array_equal(normalizer(batch), [expected, expected[::-1]])
    assert np.array_equal(batch, before)
    assert batch.flags.writeable and NOISE.flags.writeable
    assert np.array_equal(normalizer(np.asfortranarray(NOISE)), expected[..., :3])
    assert np.array_equal(normalizer(np.broadcast_to(NOISE[0], NOISE.shape))[7], expected[0, :, :3])
    assert normalizer(NOISE[:0]).shape == (0, 211, 3)


def test_dask_in_gives_dask_out(normalizer):
    lazy = normalizer(da.from_array(NOISE, chunks=(37, 64, 1)))
    assert isinstance(lazy, da.Array) and (lazy.shape, lazy.dtype) == (NOISE.shape, np.uint8)
    assert np.array_equal(lazy.compute(), normalizer(NOISE))


def test_lazy_results_of_different_normalisers_stay_apart(normalizer):
    other, lazy = (
        wsiproc.fit_normalizer(TARGET, SOURCE, method=normalizer.method),
        da.from_array(NOISE),
    )
    assert np.array_equal(
        da.stack([normalizer(lazy), other(lazy)]).compute(), [normalizer(NOISE), other(NOISE)]
    )


@pytest.mark.parametrize("pixels", [NOISE / 255, NOISE.transpose(2, 0, 1), NOISE[..., 0]])
def test_other_arrays_are_refused(normalizer, pixels):
    with pytest.raises(wsiproc.UsageError):
        normalizer(pixels)


def test_json_and_pickle_round_trips(normalizer, tmp_path):
    expected = normalizer(NOISE)
    normalizer.save(tmp_path / "n.json")
    assert len(pickle.dumps(normalizer)) < 2000
    for copy in (
        wsiproc.load_normalizer(tmp_path / "n.json"),
        pickle.loads(pickle.dumps(normalizer)),
    ):
        assert copy == normalizer and hash(copy) == hash(normalizer)
        assert np.array_equal(copy(NOISE), expected)
    with pytest.raises(wsiproc.OutputError, match="already exists"):
        normalizer.save(tmp_path / "n.json")


def numbers(node):
    """Each number of a JSON document, as its container and key."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, dict | list):
            yield from numbers(value)
        elif isinstance(value, float):
            yield node, key


@pytest.mark.parametrize("absurd", [1e300, -1e9, None, "1"])
def test_every_absurd_number_in_a_saved_normaliser_is_refused(normalizer, absurd, tmp_path):
    path = tmp_path / "n.json"
    normalizer.save(path)
    document = json.loads(path.read_text())
    places = list(numbers(document))
    assert len(places) >= 22
    for node, key in places:
        kept, node[key] = node[key], absurd
        path.write_text(json.dumps(document))
        with pytest.raises(wsiproc.FormatError, match=r"damaged normalizer.*transfer"):
            wsiproc.load_normalizer(path)
        node[key] = kept


def test_a_transfer_of_another_method_is_refused(tmp_path):
    path = tmp_path / "n.json"
    wsiproc.fit_normalizer(SOURCE).save(path)
    path.write_text(path.read_text().replace('"method": "palette"', '"method": "linpict"'))
    with pytest.raises(wsiproc.FormatError, match="not that of the method linpict"):
        wsiproc.load_normalizer(path)


def test_a_normaliser_stands_for_its_target(normalizer):
    assert wsiproc.fit_normalizer(SOURCE, normalizer, method=normalizer.method) == normalizer
    other = "linpict" if normalizer.method == "reinhard" else "reinhard"
    with pytest.raises(wsiproc.UsageError, match=f"--method {normalizer.method}"):
        wsiproc.fit_normalizer(SOURCE, normalizer, method=other)


@pytest.mark.parametrize("method", ["palette", "bksvd", "reinhard"])
def test_fits_serve_as_their_images_do(method):
    from_fits = wsiproc.fit_normalizer(wsiproc.fit(SOURCE), wsiproc.fit(TARGET), method=method)
    assert from_fits == wsiproc.fit_normalizer(SOURCE, TARGET, method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nearest"}, "method cannot be"),
        ({"method": "linpict"}, "no built-in target"),
        ({"stains": "hdab"}, "built-in target is H&E"),
        ({"method": "linpict", "clusters": 1}, "clusters must be"),
        ({"method": "linpict", "published": "no"}, "published must be"),
        ({"clusters": 4}, "options of the method linpict"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(wsiproc.UsageError, match=message):
        wsiproc.fit_normalizer(SOURCE, **options)


def test_unlike_stains_are_refused():
    with pytest.raises(wsiproc.UsageError, match="same --stains"):
        between(profile(HDAB, WHITE, (1.0, 1.0)), typical.PROFILE)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("level", [0, 200, 255])
def test_a_blank_source_is_no_tissue(method, level):
    blank = flat(level)
    blank[9, 9] = 230, 130, 190
    with pytest.raises(wsiproc.NoTissueError, match="no tissue"):
        wsiproc.fit_normalizer(blank, TARGET, method=method)


@pytest.mark.parametrize("method", ["palette", "bksvd", "macenko", "vahadane", "reinhard"])
def test_one_pink_stays_tissue_coloured_with_a_warning(method):
    normalizer = wsiproc.fit_normalizer(flat((230, 140, 195)), method=method)
    red, green, blue = normalizer(flat((230, 140, 195)))[0, 0]
    assert 30 < green < min(red, blue) and normalizer.warnings


def test_normalising_imports_neither_scipy_nor_scikit_image(tmp_path):
    wsiproc.fit_normalizer(SOURCE)(SOURCE)  # Compiling does import SciPy, so fill numba's cache.
    np.save(tmp_path / "rgb.npy", SOURCE)
    code = (
        "import sys, numpy, wsiproc; rgb = numpy.load(sys.argv[1]);"
        "wsiproc.fit_normalizer(rgb)(rgb); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "rgb.npy"]
    modules = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert not {"scipy.interpolate", "scipy.ndimage", "skimage", "dask.array"} & set(modules)


@pytest.mark.parametrize("method", ["palette", "bksvd", "reinhard"])
def test_quality_on_real_images(data, method):
    found = quality(data, method)
    assert found.self_change <= 0.5
    assert found.blood_change <= 1.0
    assert found.nucleus_spread <= (5.0 if method == "palette" else 6.0)
    assert found.ssim >= 0.88
    assert found.worst_hue_change <= 15


@pytest.mark.parametrize("method", ["palette", "bksvd", "reinhard"])
@pytest.mark.parametrize("pen", ["green", "red"])
def test_real_pen_marks_keep_their_hue(data, method, pen):
    rgb = read_rgb(data / f"ink/pen_{pen}.png")
    colour = rgb.astype(int) @ ((-1, 1, 0) if pen == "green" else (1, 0, -1))
    strokes = rgb[colour > 70][None]
    assert strokes.size > 3000
    assert hue_change(strokes, wsiproc.fit_normalizer(rgb, method=method)(strokes)) < 5


@pytest.mark.parametrize("name", SCANNERS)
def test_the_default_removes_a_scanners_colour(data, name):
    assert scanner_gap(data, name, "palette") <= 2.0


def test_the_built_in_target_draws_very_different_stainings_together(data):
    images = [read_rgb(path) for path in sorted((data / "he/stain_variants").glob("*.jpg"))]
    before, after = [], []
    for rgb in images:
        fit = wsiproc.fit(rgb)
        tissue = rgb[fit.apply(rgb).tissue][None, ::10]
        before.append(rgb2lab(tissue).mean((0, 1)))
        after.append(rgb2lab(wsiproc.fit_normalizer(fit)(tissue)).mean((0, 1)))
    assert np.linalg.norm(np.std(after, axis=0)) < np.linalg.norm(np.std(before, axis=0)) / 2
