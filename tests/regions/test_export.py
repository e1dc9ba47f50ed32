"""Regions and stains for QuPath, against shapely's and scikit-image's view of the same masks."""

import json
import shutil
import tracemalloc

import numpy as np
import openslide
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import grid_points_in_poly

import wsiproc
from tests.builders import cli, cropped_by_qupath, save_image, write_sparse
from wsiproc.core.geometry import Box
from wsiproc.regions import tracing_grid as grid
from wsiproc.regions.outlines import outlines
from wsiproc.verbs.export import export

CLASSES = {"Tissue": 1, "Blood": 2, "Ink": 3}


def traced(mask, **options):
    whole = Box(0, 0, *mask.shape[::-1])
    polygons = []
    for polygon in outlines(lambda box: mask[box.within(whole)], whole, **options):
        shell, *holes = (np.concatenate(list(ring)) / 2 for ring in polygon)
        assert all((ring[0] == ring[-1]).all() for ring in (shell, *holes))
        polygons.append(shapely.Polygon(shell, holes))
    return shapely.MultiPolygon(polygons)


def rasterise(geometry, shape, step=1, corner=(0, 0)):
    """Which pixels have their centre in the geometry."""
    y, x = (np.indices(shape) + 0.5) * step
    shapely.prepare(geometry)
    return shapely.contains_xy(geometry, x + corner[0], y + corner[1])


def geometries(path):
    found = {}
    for feature in json.loads(path.read_text())["features"]:
        geometry = shapely.geometry.shape(feature["geometry"])
        assert geometry.is_valid, shapely.is_valid_reason(geometry)
        found[feature["properties"]["classification"]["name"]] = geometry
    return found


def jaccard(first, second):
    return np.sum(first & second) / np.sum(first | second)


@settings(max_examples=150)
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from([0, 0.2, 0.5, 0.6, 0.8, 0.97, 1]),
    st.integers(1, 45),
    st.integers(0, 2**16),
)
def test_outlines_are_valid_exact_and_uncut_for_any_block_size(shape, density, block, seed):
    mask = np.random.default_rng(seed).random(shape) < density
    regions = traced(mask, block=block)
    assert regions.is_valid
    np.testing.assert_array_equal(rasterise(regions, shape), mask)
    assert len(regions.geoms) == ndimage.label(mask)[1]
    # A hole is a piece of the background that cannot reach the outside, even across a corner.
    holes = ndimage.label(~np.pad(mask, 1), np.ones((3, 3)))[1] - 1
    assert sum(len(polygon.interiors) for polygon in regions.geoms) == holes
    assert regions.equals(traced(mask, block=64))


@pytest.mark.parametrize("block", [7, 100])
def test_a_minimum_area_drops_specks_and_fills_holes_with_what_they_hold(block):
    mask = np.zeros((60, 60), bool)
    mask[2:40, 2:58] = mask[50:53, 5:8] = True
    mask[5:10, 5:10] = mask[15:35, 20:50] = False
    mask[7, 7] = mask[20:30, 25:35] = True
    expected = mask.copy()
    expected[5:10, 5:10], expected[50:53] = True, False
    regions = traced(mask, block=block, min_area=30)
    assert regions.is_valid
    np.testing.assert_array_equal(rasterise(regions, mask.shape), expected)


def test_memory_does_not_grow_with_one_polygon():
    def sieve(box):
        y, x = np.ogrid[box.y : box.y + box.height, box.x : box.x + box.width]
        return (y % 8 != 4) | (x % 8 != 4)

    def peak(side):
        tracemalloc.start()
        polygons = outlines(sieve, Box(0, 0, side, side), block=256)
        rings = [sum(1 for ring in polygon if list(ring)) for polygon in polygons]
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert rings == [(side // 8) ** 2 + 1]
        return most

    assert peak(1280) < 1.2 * peak(512)


def test_features_are_as_qupath_reads_them(result, tmp_path):
    written = export(result.path, tmp_path / "a.geojson")
    document = json.loads(written.path.read_text())
    assert document["type"] == "FeatureCollection"
    for feature, name in zip(document["features"], CLASSES, strict=True):
        properties = feature["properties"]
        assert (feature["type"], properties["objectType"]) == ("Feature", "annotation")
        assert properties["classification"]["name"] == name
        assert [type(part) for part in properties["classification"]["color"]] == [int] * 3
        assert len(feature["geometry"]["coordinates"]) == written.polygons[name.lower()]


@pytest.mark.parametrize("level", [0, 2])
def test_a_level_is_traced_exactly_and_within_the_slide(result, tmp_path, level):
    written = export(result, tmp_path / "a.geojson", level=level)
    assert (written.level, written.downsample, written.mpp) == (level, 2**level, 2**level / 2)
    classes, slide = result.maps(level).classes.compute(), shapely.box(0, 0, 2401, 1699)
    for name, geometry in geometries(written.path).items():
        assert jaccard(rasterise(geometry, classes.shape, 2**level), classes == CLASSES[name]) == 1
        assert slide.covers(geometry)


def test_regions_end_where_the_image_does(section, tmp_path):
    result = wsiproc.run(section.rgb[1000:1261, 1500:2013], tmp_path / "a.zarr")
    found = geometries(export(result, tmp_path / "a.geojson", level=1).path)
    assert shapely.total_bounds([*found.values()]).tolist() == [0, 0, 513, 261]


@pytest.mark.parametrize("step", [1, 3, 8])
def test_an_mpp_takes_the_commonest_class(result, tmp_path, step):
    written = export(result, tmp_path / "a.geojson", mpp=step / 2)
    rows, columns = 1699 // step, 2401 // step
    classes = result.maps().classes.compute()[: rows * step, : columns * step]
    cells = classes.reshape(rows, step, columns, step)
    commonest = np.argmax([(cells == value).sum(axis=(1, 3)) for value in range(4)], axis=0)
    for name, geometry in geometries(written.path).items():
        found = rasterise(geometry, commonest.shape, step)
        assert jaccard(found, commonest == CLASSES[name]) > 0.97


def test_split_and_minimum_area(result, tmp_path):
    options = {"classes": "blood", "split": True, "level": 1}
    areas = []
    for name, least in ("all", 0), ("large", 500):
        written = export(result, tmp_path / f"{name}.geojson", min_area=least, **options)
        features = json.loads(written.path.read_text())["features"]
        assert len(features) == written.polygons["blood"]
        shells = [shapely.Polygon(feature["geometry"]["coordinates"][0]) for feature in features]
        areas.append(np.sort(shapely.area(shells)) * 0.5**2)
    assert 0 < len(areas[1]) < len(areas[0])
    np.testing.assert_array_equal(areas[1], areas[0][areas[0] >= 500])


def test_the_default_level_keeps_within_its_limits(result, tmp_path, monkeypatch):
    assert export(result, tmp_path / "a.geojson").level == 0
    monkeypatch.setattr(grid, "MAX_PIXELS", 2_000_000)
    assert export(result, tmp_path / "b.geojson").level == 1
    monkeypatch.setattr(grid, "MAX_EDGES", 3000)
    written = export(result, tmp_path / "c.geojson")
    assert written.level > 1
    assert shapely.get_num_coordinates([*geometries(written.path).values()]).sum() < 6000


@pytest.mark.parametrize("options", [{}, {"mpp": 1.7}])
@pytest.mark.parametrize("crops", [False, True])
def test_offset_bounds_and_the_round_trip_through_an_roi(section, tmp_path, options, crops):
    path = write_sparse(tmp_path / "a.tiff", section.rgb, lambda x, y: x >= 4 and y >= 2)
    with openslide.OpenSlide(path) as slide:
        corner = [int(slide.properties[f"openslide.bounds-{axis}"]) for axis in "xy"]
    assert corner == [1024, 512]
    # QuPath 0.7 has OpenSlide 4.0.0, which finds no bounds in a generic TIFF.
    path, corner = (cropped_by_qupath(path), corner) if crops else (path, [0, 0])
    options = {"source_mpp": 0.5, **options}
    result = wsiproc.run(path, tmp_path / "a.zarr", **options)
    cropped = export(result, tmp_path / "a.geojson", classes="blood", level=0).path
    whole = export(result, tmp_path / "b.geojson", classes="blood", level=0, uncropped=True).path
    blood, drawn = result.maps().blood.compute(), section.classes == 2
    in_qupath, in_openslide = geometries(cropped)["Blood"], geometries(whole)["Blood"]
    assert jaccard(rasterise(in_openslide, drawn.shape), drawn) > 0.8
    moved = shapely.transform(in_qupath, lambda points: points + corner)
    assert moved.equals_exact(in_openslide, 0.02)
    assert (
        jaccard(rasterise(in_openslide, blood.shape, result.downsample, result.origin), blood)
        > 0.99
    )
    again = wsiproc.run(path, tmp_path / "b.zarr", roi=cropped, fit=result.fit, **options)
    assert jaccard(again.maps().classes.compute() != 254, blood) > 0.99


def test_a_real_slide_matches_by_a_second_rasteriser(data, tmp_path):
    slide = data / "slides/CMU-1-Small-Region.svs"
    result = wsiproc.run(slide, tmp_path / "a.zarr", outputs="classes")
    classes = result.maps(2).classes.compute()
    for name, geometry in geometries(export(result, tmp_path / "a.geojson", level=2).path).items():
        inside = np.zeros(classes.shape, bool)
        for ring in shapely.get_rings(shapely.get_parts(geometry)):
            points = shapely.get_coordinates(ring)[:, ::-1] / 4 - 0.5
            top, left = corner = np.ceil(points.min(axis=0)).astype(int)
            window = inside[top : int(points[:, 0].max()) + 1, left : int(points[:, 1].max()) + 1]
            window ^= grid_points_in_poly(window.shape, points - corner)
        assert jaccard(inside, classes == CLASSES[name]) >= 0.95


def test_a_class_with_no_pixels_gets_no_feature(result, tmp_path):
    blank = wsiproc.run(np.full((99, 99, 3), 243, np.uint8), tmp_path / "a.zarr", fit=result.fit)
    written = export(blank, tmp_path / "a.geojson", classes="tissue,anomaly")
    assert written.polygons == {"tissue": 0, "anomaly": 0} and geometries(written.path) == {}


def test_stains_from_a_result_a_fit_and_a_saved_fit(result, small, tmp_path):
    result.fit.save(tmp_path / "fit.json")
    sources = result.path, result.fit, tmp_path / "fit.json"
    (text,) = {export(s, tmp_path / "a.json", overwrite=True).path.read_text() for s in sources}
    stains = json.loads(text)
    assert all(isinstance(value, str) for value in stains.values())
    assert (stains["Stain 1"], stains["Stain 2"]) == ("Hematoxylin", "Eosin")
    # QuPath's own arithmetic gives our concentrations, in base 10.
    rows = np.array([stains[f"Values {n}"].split() for n in (1, 2)], float)
    glass, rgb = np.array(stains["Background"].split(), float), small[200:300, 200:300]
    density = (-np.log10(rgb.clip(1) / glass)).clip(0)
    theirs = (density @ np.linalg.inv([*rows, np.cross(*rows)]))[..., :2] * np.log(10)
    assert np.abs(theirs - result.fit.apply(rgb).concentrations).mean() < 0.015
    dab = export(wsiproc.fit(small, stains="hdab"), tmp_path / "dab.json").path
    assert json.loads(dab.read_text())["Stain 2"] == "DAB"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.txt", {}, "must end in"),
        ("a.json", {"level": 1}, "stain vectors"),
        ("a.geojson", {"level": 9}, "no level 9"),
        ("a.geojson", {"level": 1, "mpp": 1}, "not both"),
        ("a.geojson", {"mpp": 0.2}, "enlarge"),
        ("a.geojson", {"mpp": 1e9}, "smaller than one pixel"),
        ("a.geojson", {"mpp": float("nan")}, "positive"),
        ("a.geojson", {"min_area": -1}, "min_area"),
        ("a.geojson", {"classes": "fat"}, "choose from"),
    ],
)
def test_impossible_options_are_refused(result, tmp_path, name, options, message):
    with pytest.raises(wsiproc.UsageError, match=message):
        export(result, tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


def test_what_a_result_lacks_is_named(small, tmp_path):
    image = save_image(tmp_path / "a.png", small)
    result = wsiproc.run(image, tmp_path / "a.zarr", outputs="anomaly")
    with pytest.raises(wsiproc.UsageError, match="holds no classes"):
        export(result, tmp_path / "a.geojson")
    with pytest.raises(wsiproc.UsageError, match="holds no regions"):
        export(result.fit, tmp_path / "a.geojson")
    with pytest.raises(wsiproc.UsageError, match="--source-mpp"):
        export(result, tmp_path / "a.geojson", classes="anomaly", mpp=2)
    written = export(result, tmp_path / "a.geojson", classes="anomaly", mpp=2, source_mpp=0.5)
    assert written.downsample == 4


def test_only_an_earlier_export_is_replaced_and_only_by_a_whole_one(result, tmp_path):
    ours, theirs, fit = tmp_path / "a.geojson", tmp_path / "b.geojson", tmp_path / "fit.json"
    theirs.write_text('{"type":"FeatureCollection","features":[]}')
    result.fit.save(fit)
    export(result, ours, level=3)
    export(result, ours, level=2, overwrite=True)
    damaged = shutil.copytree(result.path, tmp_path / "damaged.zarr")
    (damaged / "labels/classes/0/0/2/3").write_bytes(b"junk")
    before = {path: path.read_bytes() for path in (ours, theirs, fit)}
    with pytest.raises(wsiproc.OutputError, match="--overwrite"):
        export(result, ours)
    for source, output in (result, theirs), (fit, fit):
        with pytest.raises(wsiproc.OutputError, match="did not write it"):
            export(source, output, overwrite=True)
    with pytest.raises(wsiproc.FormatError, match="chunk"):
        export(damaged, ours, level=0, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path != damaged} == before


def test_the_command(result, tmp_path):
    options = ["--level", 1, "--min-area", 20, "--classes", "blood,ink", "--split", "--uncropped"]
    done = cli("export", result.path, "-o", tmp_path / "a.geojson", *options)
    assert (done.returncode, done.stderr) == (0, "") and "level 1" in done.stdout
    keywords = {"level": 1, "min_area": 20, "classes": ["blood", "ink"], "split": True}
    expected = export(result, tmp_path / "b.geojson", uncropped=True, **keywords).path
    assert (tmp_path / "a.geojson").read_bytes() == expected.read_bytes()
    refused = cli("export", tmp_path, "-o", tmp_path / "c.geojson")
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1
