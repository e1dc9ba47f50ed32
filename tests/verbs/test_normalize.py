"""`normalize`: every output format, as other readers see it."""

import os
import shutil
import subprocess

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import wsiproc
from tests.builders import noise, openslide_pixels, require, save_image, whole, write_sparse
from wsiproc.outputs import tiff


@pytest.fixture(scope="module")
def normalized(slide_path):
    return wsiproc.fit_normalizer(slide_path)(openslide_pixels(slide_path))


@pytest.mark.parametrize("name", ["a.tiff", "a.TIF", "a.ome.tiff", "a.zarr", "a.png"])
def test_lossless_output_equals_the_normaliser_and_is_a_valid_input(
    slide_path, normalized, tmp_path, name
):
    wsiproc.normalize(slide_path, tmp_path / name, compression="lossless")
    again = wsiproc.open_slide(tmp_path / name)
    np.testing.assert_array_equal(whole(again), normalized)
    assert again.mpp == pytest.approx(0.5, rel=1e-5)
    assert len(again.levels) == (1 if name == "a.png" else 4)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["a.tiff", "a.ome.tiff", "a.jpg"])
def test_jpeg_output_is_close_and_keeps_a_fine_resolution(slide_path, normalized, tmp_path, name):
    wsiproc.normalize(slide_path, tmp_path / name, source_mpp=0.25)
    again = wsiproc.open_slide(tmp_path / name)
    assert again.mpp == pytest.approx(0.25, rel=1e-5)
    assert np.abs(whole(again) - normalized.astype(int)).mean() < 1.5


@pytest.mark.parametrize("big", [False, True])
@pytest.mark.parametrize(("compression", "tolerance"), [("jpeg", 3), ("lossless", 0.3)])
def test_openslide_sees_every_level_and_the_resolution(
    slide_path, normalized, tmp_path, monkeypatch, big, compression, tolerance
):
    if big:
        monkeypatch.setattr(tiff, "WORST_BYTES_PER_PIXEL", 2000)
    path = tmp_path / "a.tiff"
    wsiproc.normalize(slide_path, path, compression=compression)
    with openslide.OpenSlide(path) as slide, tifffile.TiffFile(path) as file:
        assert slide.level_dimensions == ((2401, 1699), (1201, 850), (601, 425), (301, 213))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.5)
        assert file.is_bigtiff == big
    for level in range(4):
        expected = np.asarray(Image.fromarray(normalized).reduce(2**level), int)
        assert np.abs(openslide_pixels(path, level) - expected).mean() < tolerance


@pytest.mark.parametrize(("compression", "tolerance"), [("jpeg", 3), ("lossless", 0.3)])
def test_bioformats_reads_the_ome_tiff_pyramid(
    slide_path, normalized, tmp_path, compression, tolerance
):
    jar = require(
        shutil.which("java") and os.environ.get("BIOFORMATS_JAR"), "java and BIOFORMATS_JAR"
    )
    wsiproc.normalize(slide_path, tmp_path / "a.ome.tiff", compression=compression)

    def tool(name, *arguments):
        command = ["java", "-cp", jar, f"loci.formats.tools.{name}", "-no-upgrade", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    facts = tool("ImageInfo", "-nopix", "-noflat", "-omexml", "-novalid", "a.ome.tiff")
    assert "Resolutions = 4" in facts and 'PhysicalSizeX="0.5"' in facts and "RGB = true" in facts
    tool(
        "ImageConverter", "-series", "2", "-compression", "Uncompressed", "a.ome.tiff", "level.tif"
    )
    level = tifffile.imread(tmp_path / "level.tif")
    level = level if level.shape[-1] == 3 else np.moveaxis(level, 0, -1)
    assert np.abs(level - np.asarray(Image.fromarray(normalized).reduce(4), int)).mean() < tolerance


def test_block_size_and_workers_change_no_pixel_of_a_jpeg_pyramid(slide_path, tmp_path):
    wsiproc.normalize(slide_path, tmp_path / "a.tiff", block_size=1, workers=3)
    wsiproc.normalize(slide_path, tmp_path / "b.tiff", block_size=4096, workers=1)
    for level in range(4):
        first, second = (tifffile.imread(tmp_path / n, key=level) for n in ("a.tiff", "b.tiff"))
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("method", ["macenko", "vahadane", "ruifrok", "reinhard", "linpict"])
def test_each_method_writes_what_its_normaliser_gives(slide_path, small, tmp_path, method):
    wsiproc.normalize(slide_path, tmp_path / "a.png", small, method=method)
    expected = wsiproc.fit_normalizer(slide_path, small, method=method)(
        openslide_pixels(slide_path)
    )
    np.testing.assert_array_equal(whole(wsiproc.open_slide(tmp_path / "a.png")), expected)


@pytest.mark.parametrize("method", ["bksvd", "reinhard"])
def test_source_and_target_may_each_be_pixels_a_file_or_a_fit(
    result, slide_path, small, tmp_path, method
):
    target = (small * [0.95, 0.9, 1]).astype(np.uint8)
    wsiproc.fit(target).save(tmp_path / "target.json")
    expected = wsiproc.fit_normalizer(slide_path, target, method=method)(small)
    assert np.abs(expected - small.astype(int)).mean() > 3
    for other in (tmp_path / "target.json", save_image(tmp_path / "t.png", target), [target]):
        np.testing.assert_array_equal(
            wsiproc.fit_normalizer(result.fit, other, method=method)(small), expected
        )


def test_a_saved_normaliser_is_applied_whole(slide_path, small, tmp_path):
    wsiproc.normalize(slide_path, tmp_path / "n.json", method="reinhard")
    wsiproc.normalize(small, tmp_path / "a.png", fit=tmp_path / "n.json")
    expected = wsiproc.load_normalizer(tmp_path / "n.json")(small)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(tmp_path / "a.png")), expected)
    with pytest.raises(wsiproc.UsageError, match="leave out target"):
        wsiproc.normalize(small, tmp_path / "b.png", small, fit=tmp_path / "n.json")


def test_the_output_keeps_the_slides_coordinates(section, tmp_path):
    path = write_sparse(tmp_path / "a.tif", section.rgb, lambda x, y: x > 3 and y > 1)
    wsiproc.normalize(path, tmp_path / "b.png")
    expected = wsiproc.fit_normalizer(path)(openslide_pixels(path))
    np.testing.assert_array_equal(whole(wsiproc.open_slide(tmp_path / "b.png")), expected)


@pytest.mark.parametrize(
    ("name", "shape"), [("a.png", (14000, 14000, 3)), ("a.jpg", (10, 66000, 3))]
)
def test_a_format_that_cannot_hold_the_image_is_refused_first(tmp_path, name, shape):
    with pytest.raises(wsiproc.OutputError, match=r"too many.*write \.tiff"):
        wsiproc.normalize(np.broadcast_to(noise(1, 1), shape), tmp_path / name)
    assert not list(tmp_path.iterdir())
