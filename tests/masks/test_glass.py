"""Glass of any plausible tint and brightness, and the classes that are measured against it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wsiproc
from tests.measures.composites import mix
from tests.measures.public_data import read_rgb
from tests.measures.types_and_casts import CASTS, agreement, overview
from tests.stains.test_stains import sparse_amounts
from wsiproc.masks.squares import HIGHLIGHT, MEAN, RANGE, read_squares
from wsiproc.stains.density import WHITE
from wsiproc.stains.vectors import HDAB, HE
from wsiproc.synthetic import BACKGROUND, write_slide

share = st.floats(0.8, 1)


def lit(rgb, cast):
    return np.rint(rgb * np.array(cast)).astype(np.uint8)


@pytest.mark.parametrize("stride", [1, 3, 7])
def test_squares_equal_numpys(stride):
    rgb = np.random.default_rng(0).integers(200, size=(43, 61, 3), dtype=np.uint8)
    rgb[3:40:8, 5:56:8] = (250, 240, 230)
    squares = rgb[:40, :56].reshape(5, 8, 7, 8, 3).swapaxes(1, 2).reshape(-1, 64, 3)[::stride]
    found = read_squares(rgb, stride)
    np.testing.assert_allclose(found[:, MEAN], squares.mean(axis=1), atol=0.5)
    np.testing.assert_array_equal(found[:, RANGE], np.ptp(squares[..., 1], axis=1))
    assert (found[:, HIGHLIGHT] == (250, 240, 230)).all()


@given(share, share, share, st.floats(0.55, 1))
def test_any_lamp_gives_its_glass_and_the_same_classes(small, red, green, blue, brightness):
    cast = np.multiply((red, green, blue), brightness)
    plain, fit = (wsiproc.fit(rgb, method="ruifrok") for rgb in (small, lit(small, cast)))
    np.testing.assert_allclose(fit.background, cast * BACKGROUND, atol=1.5)
    assert fit.stain_type == "he"
    assert (fit.apply(lit(small, cast)).classes == plain.apply(small).classes).mean() > 0.98


def test_a_dim_slide_skips_its_glass_and_is_normalised_like_a_bright_one(section, tmp_path):
    found = []
    for name, cast in {"plain": (1, 1, 1), "dim": (0.55, 0.5, 0.45)}.items():
        write_slide(tmp_path / f"{name}.tiff", rgb := lit(section.rgb, cast), compression="zlib")
        result = wsiproc.run(tmp_path / f"{name}.tiff", tmp_path / f"{name}.zarr")
        assert not (tmp_path / f"{name}.zarr/0/0/0/0").exists()
        found.append(wsiproc.fit_normalizer(result.fit)(rgb).astype(int))
    assert np.abs(found[0] - found[1]).mean() < 1


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "TCGA-CR-7395-01A-01-TS1.svs"])
def test_real_slides_keep_their_classes(data, name):
    assert min(agreement(overview(data / "slides" / name))) >= 95


@pytest.mark.parametrize("name", ["21-5784", "B0-5711", "G9-6363", "69-7764"])
def test_crops_with_hardly_any_glass_keep_their_classes(data, name):
    assert min(agreement(read_rgb(data / f"he/clean/TCGA-{name}.png"))) >= 95


def test_a_little_faintly_pink_glass_is_found(data):
    rgb = read_rgb(data / "ihc/pale.png")
    plain, fit = wsiproc.fit(rgb), wsiproc.fit(lit(rgb, cast := (1, 0.95, 0.975)))
    np.testing.assert_allclose(fit.background, np.multiply(plain.background, cast), atol=3)
    assert fit.stain_type == "hdab"


@pytest.mark.parametrize("cast", CASTS)
def test_blank_fill_that_took_the_cast_is_not_the_glass(small, cast):
    fill = np.full((len(small), 2000, 3), 255)
    fit = wsiproc.fit(lit(np.hstack([small, fill[:, :800]]), cast), method="ruifrok")
    np.testing.assert_allclose(fit.background, np.multiply(BACKGROUND, cast), atol=1.5)


@pytest.mark.parametrize("stains", [HE, HDAB], ids=["he", "hdab"])
def test_the_palest_stain_is_not_taken_for_the_lamp(stains):
    for strength in (0.6, 1.5):
        assert wsiproc.fit(mix(strength * sparse_amounts(), stains.matrix)).background == WHITE
