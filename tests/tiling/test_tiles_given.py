"""`fit`, `result` and `coords`: they spare work, and never go to the wrong slide."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import wsiproc
from tests.builders import save_image
from wsiproc.core.geometry import Box
from wsiproc.slides.tiff_reader import TiffReader
from wsiproc.synthetic import write_slide

COLUMNS = ["slide", "x", "y", "tissue", "blood", "ink", "anomaly"]


@pytest.fixture(scope="module")
def slides(small, tmp_path_factory):
    """Two different slides of one name and size, and a blank one."""
    folder = tmp_path_factory.mktemp("cohort")
    images = {"a/x": small, "b/x": small[::-1, ::-1] // 8 * 7, "blank": np.full_like(small, 240)}
    for name, rgb in images.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write_slide(folder / f"{name}.tiff", rgb)
    return [folder / f"{name}.tiff" for name in images]


@pytest.fixture(scope="module")
def first(slides):
    return wsiproc.tiles(slides, 64, normalize=True)


@pytest.fixture
def undecoded(monkeypatch):
    """Call it to make decoding any tile an error."""
    return lambda: monkeypatch.setattr(TiffReader, "read", None)


@pytest.mark.parametrize("form", ["table", "frame", "csv", "pandas csv", "list", "mapping"])
def test_a_fit_and_coords_spare_all_decoding(slides, first, form, tmp_path, undecoded, monkeypatch):
    first.save_table(tmp_path / "ours.csv")
    pd.DataFrame(first.table).to_csv(tmp_path / "pandas.csv")
    each = [first.table[first.table["slide"] == index] for index in range(3)]
    coords = {
        "table": first.table,
        "frame": pd.DataFrame(first.table),
        "csv": tmp_path / "ours.csv",
        "pandas csv": tmp_path / "pandas.csv",
        "list": each,
        "mapping": dict(zip(slides, each, strict=True)),
    }[form]
    undecoded()
    again = wsiproc.tiles(slides, 64, normalize=True, fit=first.fits, coords=coords)
    monkeypatch.undo()
    np.testing.assert_array_equal(again.table, first.table)
    np.testing.assert_array_equal(again[-1]["rgb"], first[-1]["rgb"])


def test_rows_keep_their_order_and_find_their_slide_in_any_list(slides, first):
    order = np.random.default_rng(0).permutation(len(first))[:20]
    again = wsiproc.tiles(slides[::-1], 64, coords=first.table[order])
    plain = wsiproc.tiles(slides, 64, coords=first.table)
    assert set(again.table["slide"]) == {1, 2}
    for item, index in zip(again, order, strict=True):
        np.testing.assert_array_equal(item["rgb"], plain[index]["rgb"])
    one = wsiproc.tiles(slides[1], 64, coords=first.table)
    assert len(one) == np.sum(first.table["slide"] == 1)


def test_copies_of_a_slide_keep_their_own_rows(slides, tmp_path):
    copies = [slides[0], shutil.copy(slides[0], tmp_path)]
    table = wsiproc.tiles(copies, 64).table[5:]
    np.testing.assert_array_equal(wsiproc.tiles(copies, 64, coords=table).table, table)


def test_coords_are_filtered_only_on_request(slides):
    every = wsiproc.tiles(slides[0], 64, min_tissue=0).table
    assert len(wsiproc.tiles(slides[0], 64, coords=every)) == len(every)
    found = wsiproc.tiles(slides[0], 64, coords=every, min_tissue=0.5).table
    np.testing.assert_array_equal(found, every[every["tissue"] >= 0.5])


@pytest.mark.parametrize(
    "coords",
    [[(600, 3), (7, 9)], np.array([[600.2, 3], [7, 9]]), {"x": [600, 7], "y": [3, 9]}],
)
def test_plain_positions_are_read_as_they_are(slides, coords):
    tiles = wsiproc.tiles(slides[0], 64, coords=coords)
    assert tiles.table[["x", "y"]].tolist() == [(600, 3), (7, 9)]
    expected = wsiproc.open_slide(slides[0]).read(600, 3, 64, 64)
    np.testing.assert_array_equal(tiles[0]["rgb"], expected)


def test_a_user_s_table_may_name_or_number_its_slides(slides):
    for owners in (["blank", "x"], [1, 0]):
        tiles = wsiproc.tiles(slides[1:], 64, coords={"slide": owners, "x": [1, 2], "y": [0, 0]})
        assert tiles.table[["slide", "x"]].tolist() == [(1, 1), (0, 2)]
    with pytest.raises(wsiproc.UsageError, match="2 slides are named 'x'"):
        wsiproc.tiles(slides, 64, coords={"slide": ["x"], "x": [1], "y": [0]})


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\r\n", "\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace("\n0,x,", "\n0.0,renamed,", 1),
        lambda text: "sep=\t\r\n" + text.replace(",", "\t"),
        lambda text: text.replace("slide,name,x,y", " Slide,NAME,X ,Y") + ",,,,\r\n\r\n",
    ],
)
def test_a_table_from_a_spreadsheet_is_the_same(slides, first, tmp_path, resave):
    first.save_table(path := tmp_path / "tiles.csv")
    path.write_bytes(resave(path.read_bytes().decode()).encode())
    np.testing.assert_array_equal(wsiproc.tiles(slides, 64, coords=path).table, first.table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1.024;0", "line 2: x is '1.024'"),
        ("x,y\n1,024,0", "3 cells for 2 columns"),
        ("x,y,tissue\n1,2", "2 cells for 3 columns"),
        ("x,y\n,0", "x is ''"),
        ("x,y\n-5,0", "0 or more"),
        ("x,y\n640,0", "lies outside"),
        ("x,y,blood\n0,0,25", "from 0 to 1"),
        ("x,y,x\n0,0,0", "appears twice"),
        ("left,top\n0,0", "no `x` and `y` column"),
    ],
)
def test_a_damaged_table_is_refused(slides, tmp_path, text, message):
    (path := tmp_path / "tiles.csv").write_text(text)
    with pytest.raises(wsiproc.FormatError, match=message):
        wsiproc.tiles(slides[0], 64, coords=path)


def test_what_belongs_elsewhere_is_refused(slides, first, slide_path, result, small):
    own = first.table[first.table["slide"] == 0]
    for sources, options, message in [
        (slides[1], {"coords": own}, "another slide"),
        ([slide_path, small], {"coords": own}, "other slides"),
        (slides[0], {"coords": own, "size": 32}, "the size 64, not 32"),
        (slides[0], {"coords": own, "mpp": 1}, "level or mpp"),
        (slides, {"coords": [(0, 0)]}, "whose tiles"),
        (slides[0], {"coords": [(0, 0)], "max_ink": 0}, "needs each tile's ink"),
        (slides[0], {"coords": 5}, "must be a table"),
        (slides[0], {"result": result}, "another slide"),
        (slides, {"fit": first.fits[:2]}, "lists 2 for 3 slides"),
        (slides, {"fit": {"x": result.fit}}, "2 slides are named 'x'"),
        (slides, {"fit": {"y": result.fit}}, "has nothing"),
        (slide_path, {"fit": result}, "not a Result"),
        (slide_path, {"fit": result.fit, "blood": "off"}, "leave out blood"),
        (slide_path, {"fit": result.fit, "result": result}, "not both"),
    ]:
        with pytest.raises(wsiproc.WsiprocError, match=message):
            wsiproc.tiles(sources, **{"size": 64} | options)


def test_folders_of_fits_and_results_go_by_name(slides, first, tmp_path):
    cohort = slides[2].parent
    wsiproc.fit_many(cohort, tmp_path / "fits")
    wsiproc.run_many(cohort, tmp_path / "results")
    for known in ({"fit": tmp_path / "fits"}, {"result": tmp_path / "results"}):
        tiles = wsiproc.tiles(cohort, 64, **known)
        assert tiles.fits == first.fits
        assert tiles.table[COLUMNS].tolist() == first.table[COLUMNS].tolist()


def test_a_result_spares_all_decoding(slide_path, result, undecoded):
    options = {"size": 100, "stride": 70, "min_tissue": 0}
    scanned = wsiproc.tiles(slide_path, **options).table
    halved = wsiproc.tiles(slide_path, mpp=1, **options).table
    sharp = wsiproc.tiles(slide_path, result=result, min_sharpness=0, **options).table
    np.testing.assert_array_equal(sharp, scanned)
    undecoded()
    stored = wsiproc.tiles(slide_path, result=result.path, normalize=True, **options).table
    assert stored[COLUMNS].tolist() == scanned[COLUMNS].tolist()
    assert np.isnan(stored["sharpness"]).all()
    coarse = wsiproc.tiles(slide_path, result=result, mpp=1, **options).table
    np.testing.assert_allclose(
        coarse[COLUMNS[:6]].tolist(), halved[COLUMNS[:6]].tolist(), atol=0.05
    )


@pytest.mark.parametrize("reading", [{}, {"level": 1}, {"mpp": 0.46}, {"mpp": 0.7}])
def test_offset_bounds_give_the_same_tiles_by_every_route(slide_path, tmp_path, reading):
    slide = wsiproc.open_slide(slide_path)
    slide.bounds = Box(1003, 507, 1300, 1100)
    result = wsiproc.run(slide, tmp_path / "x.zarr", **reading)
    scanned = wsiproc.tiles(slide, 50, min_tissue=0, outputs="classes", **reading)
    stored = wsiproc.tiles(slide, 50, min_tissue=0, result=result, **reading)
    assert (scanned[0]["x"], scanned[0]["y"]) == result.origin
    assert stored.table[COLUMNS].tolist() == scanned.table[COLUMNS].tolist()
    seen = [np.mean(item["classes"] == 1) for item in scanned]
    np.testing.assert_allclose(seen, scanned.table["tissue"], atol=0.02)


@pytest.mark.parametrize("options", [{"mpp": 1}, {"outputs": "concentrations"}])
def test_a_result_without_fine_masks_lends_only_its_fit(slides, tmp_path, options):
    result = wsiproc.run(slides[0], tmp_path / "x.zarr", **options)
    expected = wsiproc.tiles(slides[0], 64, fit=result.fit).table
    np.testing.assert_array_equal(wsiproc.tiles(slides[0], 64, result=result).table, expected)


def test_an_unfinished_result_is_refused(slide_path, result, tmp_path):
    attributes = shutil.copytree(result.path, tmp_path / "x.zarr") / ".zattrs"
    document = json.loads(attributes.read_text())
    document["wsiproc"]["finished"] = False
    attributes.write_text(json.dumps(document))
    with pytest.raises(wsiproc.FormatError, match="unfinished"):
        wsiproc.tiles(slide_path, result=attributes.parent)


def test_slides_at_20x_and_40x_are_not_mixed_unasked(small, tmp_path, caplog):
    save_image(tmp_path / "a.png", small)
    (listed := tmp_path / "list.csv").write_text(
        "path,name,source_mpp\na.png,a,0.25\na.png,b,0.504\n"
    )
    for call in (wsiproc.tiles, lambda slides: wsiproc.write_tiles(slides, tmp_path / "out")):
        with pytest.raises(wsiproc.UsageError, match=r"0\.25 µm/px.*--mpp 0\.504"):
            call(listed)
    assert not (tmp_path / "out").exists()
    assert set(wsiproc.tiles(listed, 64, mpp=0.504).table["mpp"]) == {np.float32(0.504)}
    by_level = wsiproc.tiles(listed, level=0)
    assert set(by_level.table["mpp"]) == {0.25, np.float32(0.504)} and "would mix" in caplog.text
    by_level.save_table(tmp_path / "tiles.csv")
    assert (tmp_path / "tiles.csv").read_text().splitlines()[-1].endswith(",0.504")


@pytest.mark.parametrize(("column", "labels"), [("slide", "0 1 2"), ("name", "a b B")])
def test_rows_that_match_no_slide_are_refused(small, tmp_path, column, labels):
    slides = [save_image(tmp_path / f"{n}.png", np.roll(small, ord(n), 0)) for n in "ab"]
    rows = "".join(f"{label},0,0\n" for label in labels.split())
    (tmp_path / "tiles.csv").write_text(f"{column},x,y\n{rows}")
    for call in (wsiproc.tiles, lambda *a, **k: wsiproc.write_tiles(*a, tmp_path / "out", **k)):
        with pytest.raises(wsiproc.FormatError, match=f"1 of its 3 rows.*'{labels[-1]}'"):
            call(slides, coords=tmp_path / "tiles.csv")


@pytest.mark.parametrize("given", [1, 2])
def test_a_table_of_more_slides_says_what_is_left_out(small, caplog, given):
    slides = [np.roll(small, 30 * index, 0) for index in range(3)]
    table = wsiproc.tiles(slides).table
    kept = wsiproc.tiles(slides[:given], coords=table)
    assert f"{len(table) - len(kept)} of its {len(table)} rows" in caplog.text
