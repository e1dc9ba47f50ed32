"""Regions of interest, against shapely's own point test."""

import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import wsiproc
from tests.builders import cropped_by_qupath, rectangle, write_roi, write_sparse
from wsiproc.slides.roi import load_roi
from wsiproc.stains.vectors import angles

TRIANGLE = [[1200.3, 700.1], [2300.7, 900.2], [1500.1, 1600.9]]


def centres_in(shape, width, height, step=1):
    y, x = (np.mgrid[:height, :width] + 0.5) * step
    return shapely.contains_xy(shape, x, y)


@given(seed=st.integers(0, 10**6), step=st.sampled_from([1, 2.5, 16]))
def test_overlapping_polygons_with_holes_fill_their_union(tmp_path_factory, seed, step):
    rng = np.random.default_rng(seed)
    discs = [shapely.Point(rng.uniform(-10, 70, 2)).buffer(rng.uniform(3, 30), 3) for _ in range(3)]
    shapes = [disc - disc.centroid.buffer(2) for disc in discs]
    polygons = [[list(ring.coords) for ring in shapely.get_rings(shape)] for shape in shapes]
    roi = load_roi(write_roi(tmp_path_factory.mktemp("roi") / "a.geojson", *polygons))
    union = shapely.union_all(shapes)
    np.testing.assert_array_equal(roi.mask(0, 0, step, (30, 40)), centres_in(union, 40, 30, step))
    y, x = np.mgrid[:30, :40] * step
    touched = shapely.intersects(union, shapely.box(x, y, x + step, y + step))
    np.testing.assert_array_equal(roi.touches(0, 0, step, (30, 40)), touched)


@pytest.mark.parametrize("mpp", [None, 1.0])
def test_outside_is_class_254_and_inside_is_unchanged(result, slide_path, tmp_path, mpp):
    rings = [TRIANGLE, rectangle(1500, 900, 1600, 1000)]
    roi = write_roi(tmp_path / "a.geojson", rings, [rectangle(10, 10, 700, 300)])
    limited = wsiproc.run(slide_path, tmp_path / "a.zarr", fit=result.fit, roi=roi, mpp=mpp)
    free = wsiproc.run(slide_path, tmp_path / "b.zarr", fit=result.fit, mpp=mpp).maps()
    shape = shapely.Polygon(rings[0], rings[1:]) | shapely.box(10, 10, 700, 300)
    inside = centres_in(shape, *limited.shapes[0][::-1], limited.downsample)
    maps = limited.maps()
    np.testing.assert_array_equal(maps.classes, np.where(inside, free.classes, 254))
    np.testing.assert_array_equal(maps.score, np.where(inside, free.score, 0))
    assert limited.summary["pixels"]["outside"] == (~inside).sum()


def test_the_fit_sees_only_the_roi(section, tmp_path):
    tissue = section.rgb[600:, 1100:]
    rgb = np.hstack([tissue, tissue[..., [2, 1, 0]]])
    roi = write_roi(tmp_path / "a.geojson", [rectangle(0, 0, 1301, 1099)])
    alone = wsiproc.fit(tissue).stain_matrix
    assert angles(wsiproc.fit(rgb, roi=roi).stain_matrix, alone).max() < 1
    assert angles(wsiproc.fit(rgb).stain_matrix, alone).max() > 3


@pytest.mark.parametrize("crops", [False, True])
def test_coordinates_count_as_in_qupath(result, section, tmp_path, crops):
    path = write_sparse(tmp_path / "a.tif", section.rgb, lambda x, y: x > 3 and y > 1)
    path, x, y = (cropped_by_qupath(path), 0, 0) if crops else (path, 1024, 512)
    roi = write_roi(tmp_path / "a.geojson", [rectangle(x + 300, y + 400, x + 700, y + 600)])
    limited = wsiproc.run(path, tmp_path / "a.zarr", fit=result.fit, roi=roi)
    rows, columns = np.nonzero(limited.maps().classes.compute() != 254)
    assert limited.origin == (1024, 512)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (300, 400, 699, 599)


def test_each_form_that_qupath_exports_gives_the_same_region(tmp_path):
    path = write_roi(tmp_path / "a.geojson", [TRIANGLE])
    expected, (feature,) = load_roi(path), json.loads(path.read_text())["features"]
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}}
    multi = {"type": "MultiPolygon", "coordinates": [feature["geometry"]["coordinates"]]}
    for document in (feature, [feature, point, {"type": "Feature", "geometry": None}], multi):
        path.write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
        assert load_roi(path) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not GeoJSON"),
        ('{"name": 1}', "not GeoJSON"),
        ('{"type": "Polygon", "coordinates": [[1, 2]]}', "not GeoJSON"),
        ('{"type": "Polygon", "coordinates": [[[0,0], [1e300,0], [0,1]]]}', "far outside"),
        ('{"type": "Point", "coordinates": [1, 2]}', "no polygon"),
        (
            json.dumps({"type": "Polygon", "coordinates": [rectangle(9000, 0, 9100, 99)]}),
            "no tissue.*ROI",
        ),
    ],
)
def test_a_useless_roi_is_refused_with_the_cause(slide_path, tmp_path, text, cause):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(wsiproc.WsiprocError, match=cause):
        wsiproc.fit(slide_path, roi=tmp_path / "a.geojson")


@pytest.mark.parametrize(
    "kind",
    ["Ignore*", {"name": "Ignore*"}, {"names": ["Tumor", "Ignore*"]}, {"name": "a: Ignore*"}],
)
@pytest.mark.parametrize("others", [[], [[rectangle(0, 0, 400, 500)]]])
def test_qupaths_ignored_regions_are_cut_out(small, tmp_path, kind, others):
    roi = write_roi(tmp_path / "a.geojson", [rectangle(100, 200, 500, 300)], *others)
    document = json.loads(roi.read_text())
    for feature, name in zip(document["features"], (kind, {"name": "Region*"}), strict=False):
        feature["properties"]["classification"] = name
    roi.write_text(json.dumps(document))
    expected = np.zeros(small.shape[:2], bool)
    expected[np.s_[:500, :400] if others else np.s_[:]] = True
    expected[200:300, 100:500] = False
    classes = wsiproc.run(small, tmp_path / "a.zarr", roi=roi).maps().classes
    np.testing.assert_array_equal(classes != 254, expected)
