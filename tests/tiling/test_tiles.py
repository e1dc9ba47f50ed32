"""Which tiles are chosen, and what the items hold."""

import json
from collections import Counter

import numpy as np
import openslide
import pytest
import tifffile
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

import wsiproc
from tests.measures.sharpness import real_tiles, sharpness_of
from wsiproc.slides.tiff_reader import TiffReader
from wsiproc.synthetic import BACKGROUND, write_slide

SHARES = ["tissue", "blood", "ink", "anomaly"]


@pytest.fixture(scope="module")
def small_fit(small):
    return wsiproc.fit(small)


def shares_of(maps, table, size, step=1):
    """The shares of each row's tile, counted on whole maps."""
    masks = np.array([maps.classes == 1, maps.classes == 2, maps.classes == 3, maps.anomaly])
    corners = zip(table["x"] // step, table["y"] // step, strict=True)
    return [masks[:, y : y + size, x : x + size].mean(axis=(1, 2)) for x, y in corners]


def assert_shares(table, expected, tolerance=1e-6):
    np.testing.assert_allclose(table[SHARES].tolist(), expected, atol=tolerance)


@given(size=st.integers(1, 560), stride=st.integers(23, 700))
def test_any_grid_is_whole_and_has_the_shares_of_the_whole_image(small, small_fit, size, stride):
    table = wsiproc.tiles(small, size, stride=stride, min_tissue=0, fit=small_fit).table
    across, down = range(0, 640 - size + 1, stride), range(0, 560 - size + 1, stride)
    assert table[["x", "y"]].tolist() == [(x, y) for y in down for x in across]
    assert_shares(table, shares_of(small_fit.apply(small), table, size))


def test_a_last_chunk_narrower_than_a_cell_is_measured(small, small_fit):
    rgb = np.ascontiguousarray(np.roll(small, 200, axis=(0, 1))[:515, :516])
    table = wsiproc.tiles(rgb, 103, stride=1, min_tissue=0, fit=small_fit).table[-3:]
    assert_shares(table, shares_of(small_fit.apply(rgb), table, 103))
    assert (table["sharpness"] > 0).all()


@pytest.mark.parametrize(("options", "step"), [({}, 1), ({"mpp": 1.0}, 2), ({"mpp": 1.5}, 3)])
def test_items_and_shares_are_those_of_the_slide(slide_path, options, step):
    tiles = wsiproc.tiles(slide_path, 100, stride=70, **options)
    slide = wsiproc.open_slide(slide_path)
    whole = slide.to_dask(**options).compute()
    assert len(tiles) > 4
    assert_shares(tiles.table, shares_of(tiles.fits[0].apply(whole), tiles.table, 100, step))
    assert set(tiles.table["extent"]) == {100 * step}
    for item, row in zip(tiles, tiles.table, strict=True):
        assert (item["x"], item["y"], item["slide"]) == (row["x"], row["y"], 0)
        x, y = item["x"] // step, item["y"] // step
        np.testing.assert_array_equal(item["rgb"], whole[y : y + 100, x : x + 100])


def test_tiles_of_a_real_slide_are_openslide_s(data):
    path = data / "slides/CMU-1-Small-Region.svs"
    tiles = wsiproc.tiles(path)
    assert len(tiles) > 20
    with openslide.OpenSlide(path) as slide:
        for item in tiles:
            theirs = slide.read_region((item["x"], item["y"]), 0, (256, 256)).convert("RGB")
            np.testing.assert_array_equal(item["rgb"], theirs)


def test_filters_keep_exactly_the_rows_that_pass(slide_path, result, section):
    every = wsiproc.tiles(slide_path, 64, min_tissue=0, fit=result.fit).table
    sharp = float(np.median(every["sharpness"][every["tissue"] > 0.5]))
    for limits, passes in [
        ({}, every["tissue"] >= 0.5),
        ({"min_tissue": 0, "max_blood": 0.25}, every["blood"] <= 0.25),
        ({"min_tissue": 0, "max_ink": 0}, every["ink"] == 0),
        ({"min_tissue": 0, "min_sharpness": sharp}, every["sharpness"] >= sharp),
    ]:
        assert 0 < passes.sum() < len(every)
        found = wsiproc.tiles(slide_path, 64, fit=result.fit, **limits).table
        np.testing.assert_array_equal(found, every[passes])
    drawn = [np.mean(section.classes[y : y + 64, x : x + 64] == 2) for _, x, y, *_ in every]
    assert np.corrcoef(drawn, every["blood"])[0, 1] > 0.95


def test_the_scan_decodes_tissue_once_and_glass_never(small, small_fit, tmp_path, monkeypatch):
    rgb = np.full((3072, 3072, 3), BACKGROUND, np.uint8)
    rgb[:560, :640] = small
    write_slide(path := tmp_path / "corner.tiff", rgb)
    slide = wsiproc.open_slide(path)  # Opening checks a few tiles.
    decoded, decode = Counter(), TiffReader.decode

    def counting(reader, *tile):
        decoded[tile] += 1
        return decode(reader, *tile)

    monkeypatch.setattr(TiffReader, "decode", counting)
    assert len(wsiproc.tiles(slide, 200, stride=30, fit=small_fit)) > 50
    full = {(column, row): n for (level, column, row), n in decoded.items() if level == 0}
    assert set(full.values()) == {1}
    assert np.max(list(full)) < 6


def test_workers_and_a_cluster_change_nothing(slide_path, small):
    one, three = (wsiproc.tiles([slide_path, small], 90, stride=50, workers=n) for n in (1, 3))
    np.testing.assert_array_equal(one.table, three.table)
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        remote = wsiproc.tiles([slide_path, small], 90, stride=50, client=client)
    np.testing.assert_array_equal(one.table, remote.table)


def test_an_roi_keeps_the_tiles_whose_middle_it_holds(slide_path, result, tmp_path):
    ring = [[1400, 900], [1900, 900], [1900, 1300], [1400, 1300], [1400, 900]]
    (roi := tmp_path / "roi.geojson").write_text(
        json.dumps({"type": "Polygon", "coordinates": [ring]})
    )
    expected = [(x, y) for y in range(896, 1236, 128) for x in range(1408, 1836, 128)]
    every = wsiproc.tiles(slide_path, 128, min_tissue=0, result=result).table
    for known in ({}, {"result": result}, {"coords": every}):
        tiles = wsiproc.tiles(slide_path, 128, roi=roi, min_tissue=0, outputs="classes", **known)
        assert tiles.table[["x", "y"]].tolist() == expected
        np.testing.assert_array_equal((tiles[0]["classes"] == 254).all(axis=1), np.arange(128) < 4)


def test_a_tile_over_a_bad_one_is_dropped_on_request(small, small_fit, tmp_path):
    write_slide(path := tmp_path / "bad.tiff", small, tile=128)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.dataoffsets[2 * 5 + 2]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(200))
    with pytest.raises(wsiproc.TileError, match="column 2, row 2"):
        wsiproc.tiles(path, 128, fit=small_fit)
    table = wsiproc.tiles(path, 128, fit=small_fit, min_tissue=0, skip_bad_tiles=True).table
    assert len(table) == 5 * 4 - 1
    assert (256, 256) not in table[["x", "y"]].tolist()


def test_maps_are_the_fit_s_and_every_array_is_new(small, small_fit):
    outputs = ["rgb", "concentrations", "score", "classes", "anomaly"]
    tiles = wsiproc.tiles(small, 96, stride=112, outputs=outputs, fit=small_fit)
    whole = vars(small_fit.apply(small)) | {"rgb": small}
    item = tiles[-1]
    for name in outputs:
        expected = whole[name][item["y"] :, item["x"] :][:96, :96]
        np.testing.assert_array_equal(item[name], expected, strict=True)
        assert item[name].flags.c_contiguous
        item[name][:] = 0
        np.testing.assert_array_equal(tiles[-1][name], expected)


@pytest.mark.parametrize("method", ["bksvd", "macenko", "reinhard", "linpict"])
def test_normalising_changes_the_colours_but_not_the_choice(small, method):
    target = np.uint8(255 * (small / 255) ** (1.6, 1.3, 1.0))
    plain, tiles = wsiproc.tiles(small, 64), wsiproc.tiles(small, 64, target=target, method=method)
    np.testing.assert_array_equal(tiles.table, plain.table)
    expected = wsiproc.fit_normalizer(small, target, method=method)(plain[3]["rgb"])
    np.testing.assert_allclose(tiles[3]["rgb"], expected, atol=1)
    assert np.abs(expected.astype(int) - plain[3]["rgb"]).mean() > 5


@pytest.mark.parametrize(
    "more", [{}, {"normalize": True}, {"normalize": True, "method": "reinhard"}]
)
def test_augmentation_depends_on_seed_epoch_slide_and_position(small, small_fit, more):
    twice = np.hstack([small, small])
    other = twice.copy()
    other[0, 0] += 1

    def draw(slides=(twice,), x=256, epoch=0, **options):
        coords = [[(x, 256)]] * len(slides)
        options |= {"fit": small_fit, "augment": True, **more}
        tiles = wsiproc.tiles(slides, 64, coords=coords, **options)
        tiles.set_epoch(epoch)
        return tiles[-1]["rgb"].tobytes()

    assert draw() == draw() == draw([other, twice])
    assert len({draw(), draw(seed=1), draw(epoch=1), draw([other]), draw(x=256 + 640)}) == 5


def test_a_transform_takes_the_item_and_indices_are_a_sequence_s(small, small_fit):
    tiles = wsiproc.tiles(small, 64, fit=small_fit, transform=lambda item: item["x"])
    assert list(tiles) == tiles.table["x"].tolist()
    assert tiles[np.int64(-len(tiles))] == tiles[0]
    with pytest.raises(IndexError):
        tiles[len(tiles)]


def test_a_blank_slide_or_a_strict_filter_gives_no_tiles(small):
    blank = np.full((600, 600, 3), 240, np.uint8)
    tiles = wsiproc.tiles([blank, small], 64, normalize=True, augment=True)
    assert set(tiles.table["slide"]) == {1}
    assert (tiles.fits[0], tiles.warnings[0]) == (None, ("no tissue found",))
    for empty in (wsiproc.tiles(blank), wsiproc.tiles(small, min_sharpness=1)):
        assert (len(empty), len(empty.table), list(empty)) == (0, 0, [])
        assert len(wsiproc.tiles(small, coords=empty.table)) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be a whole number"),
        ({"size": 25.5}, "size must be a whole number"),
        ({"size": 10**9}, "size must be a whole number"),
        ({"size": 2000}, "no tile of 2,000 fits"),
        ({"stride": -1}, "stride must be a whole number"),
        ({"mpp": 0.1}, "would enlarge"),
        ({"mpp": 50}, "no tile of 256 fits"),
        ({"level": 9}, "has no level 9"),
        ({"min_tissue": 50}, "from 0 to 1"),
        ({"max_blood": float("nan")}, "from 0 to 1"),
        ({"outputs": "pixels"}, "choose from rgb"),
        ({"augment": 3}, "augment must be from 0 to 1"),
        ({"augment": True, "outputs": "concentrations"}, "add it to outputs"),
        ({"method": "reinhard"}, "give a target"),
        ({"transform": "flip"}, "must be a function"),
    ],
)
def test_impossible_options_are_named(slide_path, options, message):
    with pytest.raises(wsiproc.WsiprocError, match=message):
        wsiproc.tiles(slide_path, **options)


def test_a_grid_too_large_to_hold_is_refused():
    with pytest.raises(wsiproc.SlideError, match="choose a larger stride"):
        wsiproc.tiles(np.zeros((4600, 4600, 3), np.uint8), 16, stride=1)


def test_sharpness_ranks_real_tiles_above_their_blurred_copies_at_any_strength(data):
    for index, rgb in enumerate(list(real_tiles(data))[::4]):
        sharp, *blurred = sharpness_of(rgb, quality=80 if index % 2 else None)
        assert sharp.min() > np.max(blurred)
