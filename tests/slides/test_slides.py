"""Reading, against OpenSlide's pixels and whole-image answers."""

import io
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import wsiproc
from tests.builders import (
    APERIO,
    damage_tile,
    noise,
    openslide_pixels,
    whole,
    write_sparse,
    write_tiff,
)
from wsiproc.core.geometry import Box
from wsiproc.slides.openslide_reader import OpenSlideReader

RGB_JPEG = {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib"},
        {"compression": "zstd"},
        {"compression": "jpeg", "subsampling": (1, 1)},
        {"compression": "jpeg", "subsampling": (2, 1)},
        {"compression": "jpeg", "subsampling": (2, 2)},
        RGB_JPEG,
        {**RGB_JPEG, "description": APERIO, "tile": (240, 240)},
        {"compression": 33005, "description": APERIO},
    ],
    ids=str,
)
def test_direct_decoding_equals_openslide(tmp_path, small, options):
    path = write_tiff(tmp_path / "a.tiff", small[:500, :600], small[:500:2, :600:2], **options)
    slide = wsiproc.open_slide(path)
    assert slide.reader_name.startswith("direct")
    for level in (0, 1):
        np.testing.assert_array_equal(whole(slide, level), openslide_pixels(path, level))


@pytest.mark.parametrize("markers", ["none", "JFIF"])
def test_the_tag_decides_the_colour_space_as_in_openslide(tmp_path, small, markers):
    """Aperio's RGB tiles name no colour space, and some writers' tiles name the wrong one."""
    stream = io.BytesIO()
    Image.fromarray(small[200:456, 200:456]).save(stream, "JPEG", subsampling=0)
    tile = stream.getvalue()
    assert tile[6:10] == b"JFIF"
    tile = tile if markers == "JFIF" else tile[:2] + tile[20:]
    shape = {"shape": (256, 256, 3), "dtype": np.uint8, "tile": (256, 256)}
    path = write_tiff(tmp_path / "a.svs", iter([tile]), description=APERIO, **shape, **RGB_JPEG)
    slide = wsiproc.open_slide(path)
    assert slide.reader_name.startswith("direct")
    np.testing.assert_array_equal(whole(slide), openslide_pixels(path))
    assert (whole(slide) != imagecodecs.jpeg8_decode(tile)).any()


@given(
    size=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    tile=st.tuples(st.sampled_from([16, 32, 48]), st.sampled_from([16, 48, 160])),
    ratio=st.floats(1.5, 4.5),
    window=st.tuples(*[st.integers(-40, 170)] * 2, *[st.integers(0, 120)] * 2),
)
def test_any_window_of_any_level_is_that_part_of_the_level(
    tmp_path_factory, size, tile, ratio, window
):
    sizes = dict.fromkeys([size, tuple(max(int(side / ratio), 1) for side in size)])
    levels = [noise(*sides, seed=seed) for seed, sides in enumerate(sizes)]
    slide = wsiproc.open_slide(
        write_tiff(tmp_path_factory.mktemp("w") / "a.tif", *levels, tile=tile)
    )
    x, y, width, height = window
    for index, pixels in enumerate(levels):
        step = slide.levels[index].downsample
        left, top = round(x / step) + 300, round(y / step) + 300
        padded = np.pad(pixels, [(300, 300), (300, 300), (0, 0)], constant_values=255)
        expected = padded[top : top + height, left : left + width]
        np.testing.assert_array_equal(slide.read(x, y, width, height, index), expected)


@given(
    size=st.tuples(st.integers(20, 90), st.integers(20, 90)),
    tenths=st.integers(11, 70),
    window=st.tuples(*[st.integers(0, 9)] * 2, *[st.integers(1, 30)] * 2),
)
def test_mpp_averages_areas_the_same_in_any_window(size, tenths, window):
    rgb = noise(*size)
    slide = wsiproc.open_slide(rgb, source_mpp=1.0)
    found = slide.to_dask(mpp=tenths / 10).compute()
    assert found.shape[:2] == tuple(round(side / (tenths / 10)) for side in size[::-1])
    fine = rgb.repeat(10, axis=0).repeat(10, axis=1)
    for row, column in [(0, 0), (1, 2), (found.shape[0] - 1, found.shape[1] - 1)]:
        area = fine[row * tenths :, column * tenths :][:tenths, :tenths]
        np.testing.assert_allclose(found[row, column], area.mean(axis=(0, 1)), atol=0.501)
    x, y, width, height = window
    expected = found[y : y + height, x : x + width]
    part = slide.read(x * tenths / 10, y * tenths / 10, width, height, mpp=tenths / 10)
    np.testing.assert_array_equal(part[: len(expected), : expected.shape[1]], expected)


def test_uneven_levels_cover_the_slide_without_drift(tmp_path):
    rgb = np.full((403, 4003, 3), 255, np.uint8)
    rgb[:, 3900:3940] = 0
    coarse = np.asarray(Image.fromarray(rgb).resize((1000, 100), Image.Resampling.BOX))
    slide = wsiproc.open_slide(write_tiff(tmp_path / "a.tif", rgb, coarse), source_mpp=0.25)
    assert slide.view(mpp=1.25).level == 1
    dark = 255 - slide.to_dask(mpp=1.25).compute()[40, :, 0].astype(float)
    assert len(dark) == 801
    assert np.average(np.arange(801) + 0.5, weights=dark) * 5 == pytest.approx(3920, abs=1)


def test_openslide_gives_the_same_pixels_for_any_window(tmp_path):
    path = write_tiff(tmp_path / "a.tif", noise(1003, 801), noise(333, 266, seed=1))
    reader = OpenSlideReader(str(path))
    everything, box = reader.levels[1].box, Box(71, 33, 150, 200)
    np.testing.assert_array_equal(
        reader.read(1, box), reader.read(1, everything)[box.within(everything)]
    )


def test_dask_chunks_hold_whole_tiles(tmp_path):
    rgb = noise(2100, 300)
    lazy = wsiproc.open_slide(write_tiff(tmp_path / "a.tif", rgb, tile=(240, 240))).to_dask()
    assert lazy.chunks[1][0] % 240 == 0 and len(lazy.chunks[1]) > 1
    np.testing.assert_array_equal(lazy.compute(), rgb)


def test_a_slide_pickles_small_and_reopens_in_another_process(slide_path):
    slide = wsiproc.open_slide(slide_path)
    assert len(pickle.dumps(slide)) < 2000
    corner = slide.to_dask()[-300:, -300:].compute(scheduler="processes", num_workers=1)
    np.testing.assert_array_equal(corner, openslide_pixels(slide_path)[-300:, -300:])


def test_reads_are_the_callers_own(slide_path):
    for slide in map(wsiproc.open_slide, (slide_path, noise(50, 50))):
        first = slide.read(3, 3, 20, 20)
        expected = first.copy()
        first[:] = 0
        np.testing.assert_array_equal(slide.read(3, 3, 20, 20), expected)


@pytest.mark.parametrize("description", [None, APERIO])
def test_tiles_that_were_never_scanned_are_white(tmp_path, small, description):
    path = write_sparse(
        tmp_path / "a.tif", small, lambda x, y: (x, y) != (1, 1), description=description
    )
    expected = small.copy()
    expected[256:512, 256:512] = 255
    np.testing.assert_array_equal(whole(wsiproc.open_slide(path)), expected)


@pytest.mark.parametrize("how", ["zero", "cut"])
@pytest.mark.parametrize("through_openslide", [False, True])
def test_a_bad_tile_is_named_and_spoils_no_other(tmp_path, small, how, through_openslide):
    good = write_sparse(
        tmp_path / "good.svs",
        small,
        lambda x, y: x + y > 0 or not through_openslide,
        tile=64,
        description=APERIO,
        **RGB_JPEG,
    )
    path = damage_tile(good, tmp_path / "bad.svs", 5, 4, how)
    with pytest.raises(openslide.OpenSlideError):
        openslide_pixels(path)
    slide = wsiproc.open_slide(path)
    assert slide.reader_name.startswith("OpenSlide" if through_openslide else "direct")
    with pytest.raises(wsiproc.TileError, match=r"bad.svs.*column 5, row 4.*--skip-bad-tiles"):
        whole(slide)
    expected = openslide_pixels(good).copy()
    expected[256:320, 320:384] = 255
    lenient = wsiproc.open_slide(path, skip_bad_tiles=True)
    with ThreadPoolExecutor(4) as threads:
        for pixels in threads.map(whole, [lenient] * 4):
            np.testing.assert_array_equal(pixels, expected)


def test_resolution_is_checked(small):
    slide = wsiproc.open_slide(small, source_mpp=0.5)
    assert slide.read(0, 0, 8, 8, mpp=0.46).shape == (8, 8, 3)
    for call, cause in [
        (lambda: slide.to_dask(mpp=0.45), "enlarge"),
        (lambda: slide.to_dask(mpp=1e6), "smaller than one pixel"),
        (lambda: slide.to_dask(mpp=float("nan")), "positive"),
        (lambda: slide.to_dask(level=1), "no level 1"),
        (lambda: slide.to_dask(level=0, mpp=1), "not both"),
        (lambda: slide.read(0, 0, -1, 5), "whole numbers"),
        (lambda: slide.read(0, 0, 10**6, 10**6), "to_dask"),
        (lambda: wsiproc.open_slide(small).to_dask(mpp=1), "--source-mpp"),
    ]:
        with pytest.raises(wsiproc.WsiprocError, match=cause):
            call()


def test_the_fingerprint_follows_the_content_not_the_name(tmp_path, slide_path):
    copy = shutil.copy(slide_path, tmp_path / "other name.tiff")
    changed = damage_tile(slide_path, tmp_path / "changed.tiff", 6, 4)
    prints = [wsiproc.open_slide(path).fingerprint for path in (slide_path, copy, changed)]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.skipif(os.name == "nt", reason="counts file descriptors")
def test_handles_level_off_over_many_slides(tmp_path, small):
    first = write_sparse(tmp_path / "0.svs", small, lambda x, y: x > 0, description=APERIO)
    counts = []
    for index in range(1, 121):
        os.link(first, tmp_path / f"{index}.svs")
        wsiproc.open_slide(tmp_path / f"{index}.svs").read(300, 0, 8, 8)
        counts.append(psutil.Process().num_fds())
    assert max(counts[60:]) <= max(counts[:60])
