"""Every public slide and format file."""

import numpy as np
import openslide
import pytest
import tifffile

import wsiproc
from tests.builders import openslide_pixels, whole

SLIDES = [
    "CMU-1-Small-Region.svs",
    "TCGA-CR-7395-01A-01-TS1.svs",
    "bowel.tiff",
    "spleen.tiff",
    "stomach.tiff",
]


@pytest.mark.parametrize(
    "name",
    [
        SLIDES[0],
        SLIDES[1],
        "spleen.tiff",
        "../formats/wrong-resolution.tiff",
        "../formats/dicom/level.dcm",
    ],
)
def test_level_0_equals_openslide(data, name):
    path = data / "slides" / name
    slide = wsiproc.open_slide(path)
    assert slide.reader_name.startswith("OpenSlide" if "dicom" in name else "direct")
    np.testing.assert_array_equal(whole(slide), openslide_pixels(path))


@pytest.mark.parametrize("name", SLIDES)
def test_run_equals_apply_on_openslides_pixels_and_skips_no_tissue(data, tmp_path, name):
    path = data / "slides" / name
    result = wsiproc.run(path, tmp_path / "a.zarr")
    height, width = result.shapes[0]
    x, y = width // 32 * 16, height // 32 * 16
    with openslide.OpenSlide(path) as slide:
        expected = result.fit.apply(slide.read_region((x, y), 0, (800, 800)))
    window, maps = np.s_[y : y + 800, x : x + 800], result.maps()
    np.testing.assert_array_equal(maps.classes[window], expected.classes)
    np.testing.assert_allclose(maps.concentrations[window], expected.concentrations, atol=0.004)
    everything = wsiproc.run(
        path, tmp_path / "b.zarr", fit=result.fit, keep_glass=True, outputs="classes"
    )
    assert result.summary["pixels"]["tissue"] > 0.999 * everything.summary["pixels"]["tissue"]
    assert result.fit.stain_matrix[0, 0] > result.fit.stain_matrix[0, 1], "hematoxylin is the bluer"


@pytest.mark.parametrize("name", ["jpeg2000.tiff", "wrong-resolution.tiff"])
def test_conversions_of_a_slide_give_its_result_without_their_wrong_resolution(
    data, tmp_path, name
):
    original = wsiproc.open_slide(data / "slides" / SLIDES[0])
    converted = wsiproc.open_slide(data / "formats" / name)
    assert converted.mpp is None
    assert np.abs(whole(converted) - whole(original).astype(int)).mean() < 5
    first, second = (
        wsiproc.run(s, tmp_path / f"{i}.zarr").summary for i, s in enumerate((original, converted))
    )
    assert second["pixels"]["tissue"] == pytest.approx(first["pixels"]["tissue"], rel=0.05)


def test_dicom_runs_at_its_stated_resolution(data, tmp_path):
    result = wsiproc.run(data / "formats/dicom", tmp_path / "a.zarr")
    assert result.mpp == pytest.approx(28.969)
    assert 0.15 < result.maps().tissue.mean().compute() < 0.35


def test_a_test_pattern_in_an_ome_tiff_is_read_but_holds_no_tissue(data):
    path = data / "formats/pyramid.ome.tiff"
    np.testing.assert_array_equal(whole(wsiproc.open_slide(path)), tifffile.imread(path))
    with pytest.raises(wsiproc.NoTissueError, match="only ink and glass"):
        wsiproc.fit(path)


def test_fluorescence_is_refused_by_name(data, tmp_path):
    path = data / "formats/fluorescence.ndpi"
    for call in (
        lambda: wsiproc.fit(path),
        lambda: wsiproc.run(path, tmp_path / "a.zarr"),
        lambda: wsiproc.normalize(path, tmp_path / "a.tiff"),
        lambda: wsiproc.tiles(path),
    ):
        with pytest.raises(wsiproc.WsiprocError, match=r"fluorescence\.ndpi: .*brightfield"):
            call()
    assert not list(tmp_path.iterdir())
