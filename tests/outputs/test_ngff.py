"""The store, as validators and other people's readers see it."""

import json
import shutil
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaozarrs
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader

import wsiproc
from tests.builders import files_of, write_sparse
from wsiproc.core.layers import LAYERS

CHOICES = [choice for count in range(1, 5) for choice in combinations(LAYERS, count)]


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_any_choice_of_outputs_is_valid_and_reads_back(result, small, tmp_path, ngff):
    expected = result.fit.apply(small)
    for index, outputs in enumerate(CHOICES):
        options = {"fit": result.fit, "outputs": outputs, "ngff": ngff, "keep_glass": True}
        chosen = wsiproc.run(small, tmp_path / f"{index}.zarr", **options)
        yaozarrs.validate_zarr_store(chosen.path)
        maps = chosen.maps()
        for name in LAYERS:
            if name not in outputs:
                assert getattr(maps, name) is None
                continue
            tolerance = result.fit.threshold / 250 if name == "score" else 0.004
            np.testing.assert_allclose(
                getattr(maps, name).compute(), getattr(expected, name), atol=tolerance
            )


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_ome_zarr_opens_it_with_its_labels(result, slide_path, tmp_path, ngff):
    path = wsiproc.run(slide_path, tmp_path / "a.zarr", ngff=ngff).path
    image, _, classes, anomaly = Reader(parse_url(path))()
    assert image.metadata["channel_names"] == ["hematoxylin", "eosin", "anomaly score"]
    assert len(image.data) == len(classes.data) == len(anomaly.data) == 4
    maps = result.maps(1)
    np.testing.assert_array_equal(image.data[1][1] / 128, maps.concentrations[..., 1])
    np.testing.assert_array_equal(classes.data[1][0], maps.classes)
    np.testing.assert_array_equal(anomaly.data[1][0], maps.anomaly)


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_normalised_colours_are_valid_too(small, tmp_path, ngff):
    wsiproc.normalize(small, tmp_path / "a.zarr", ngff=ngff)
    yaozarrs.validate_zarr_store(str(tmp_path / "a.zarr"))
    (image,) = Reader(parse_url(tmp_path / "a.zarr"))()
    assert image.metadata["channel_names"] == ["Red", "Green", "Blue"]
    np.testing.assert_array_equal(
        np.moveaxis(image.data[0], 0, -1), wsiproc.fit_normalizer(small)(small)
    )


def test_the_default_is_the_form_that_qupath_reads(result):
    files = files_of(result.path)
    for array in (json.loads(text) for name, text in files.items() if name.endswith(".zarray")):
        assert (array["zarr_format"], array["dimension_separator"]) == (2, "/")
        assert array["compressor"]["id"] == "blosc" and array["compressor"]["shuffle"] >= 0
        assert array["dtype"] in ("<i2", "|u1")
    pixels = ElementTree.fromstring(files["OME/METADATA.ome.xml"]).find(".//{*}Pixels")
    assert [pixels.get(key) for key in ("SizeX", "SizeC", "PhysicalSizeX", "Type")] == [
        "2401",
        "3",
        "0.5",
        "int16",
    ]


def test_pixel_centres_are_placed_in_the_slides_microns(section, tmp_path):
    resolution = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    path = write_sparse(tmp_path / "a.tif", section.rgb, lambda x, y: x > 3 and y > 1, **resolution)
    store = Path(wsiproc.run(path, tmp_path / "a.zarr").path)
    datasets = json.loads((store / ".zattrs").read_text())["multiscales"][0]["datasets"]
    scale, shift = datasets[1]["coordinateTransformations"]
    assert scale["scale"] == [1, 1, 1] and shift["translation"] == [0, 256.25, 512.25]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (".zattrs", lambda text: text[:100], "damaged"),
        (".zattrs", lambda text: b"{}", "not a result"),
        (".zattrs", lambda text: text.replace(b'"version": 2', b'"version": 99', 1), "newer"),
        (".zattrs", lambda text: text.replace(b'"chunk"', b'"chink"'), "missing.*chunk"),
        (".zattrs", lambda text: text.replace(b"0.0078125", b"0.0078126"), "not as written"),
        ("0/.zarray", lambda text: text[:10], "array 0 is missing or damaged"),
        ("0/.zarray", lambda text: text.replace(b"2401", b"2400"), "does not match"),
        ("0/2/2/3", lambda text: text[:-50], "chunk cannot be read"),
    ],
)
def test_a_damaged_store_is_refused_with_the_cause(result, tmp_path, name, change, cause):
    store = Path(shutil.copytree(result.path, tmp_path / "a.zarr"))
    (store / name).write_bytes(change((store / name).read_bytes()))
    with pytest.raises(wsiproc.FormatError, match=cause):
        wsiproc.open_result(store).maps().score.compute()
