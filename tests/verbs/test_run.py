"""`run`: the stored values, the pyramid and the summary."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import wsiproc
from tests.builders import (
    APERIO,
    assert_same_values,
    damage_tile,
    files_of,
    openslide_pixels,
    whole,
    write_sparse,
    write_tiff,
)
from wsiproc.engine.pool import Pool
from wsiproc.sampling.draw import draw_sample
from wsiproc.slides.tiff_reader import TiffReader
from wsiproc.stains.vectors import angles
from wsiproc.synthetic import BACKGROUND, STAIN_MATRIX


def assert_stored(result, rgb, where=np.s_[:, :]):
    """The store equals `fit.apply` within the storage steps."""
    stored, expected = result.maps(), result.fit.apply(rgb)
    step = result.fit.threshold / 128
    for name, limit, tolerance in [
        ("concentrations", None, 0.004),
        ("score", 32767 * step, step * 0.51),
    ]:
        found, wanted = getattr(stored, name).compute(), getattr(expected, name)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found[where], wanted.clip(None, limit)[where], atol=tolerance)
    for name in ("classes", "anomaly"):
        found = getattr(stored, name).compute()
        np.testing.assert_array_equal(found[where], getattr(expected, name)[where], strict=True)


def test_the_store_equals_apply_and_glass_is_left_out(result, slide_path, section):
    assert_stored(result, openslide_pixels(slide_path), np.s_[512:, 1024:])
    assert not (Path(result.path) / "0/0/0/0").exists()
    assert not result.maps().concentrations[:512, :512].any()
    assert (result.maps().classes.compute()[section.classes > 0] > 0).mean() > 0.99


def test_the_known_stains_glass_and_classes_come_back(result, section):
    assert angles(result.fit.stain_matrix, STAIN_MATRIX).max() < 2
    np.testing.assert_allclose(result.fit.background, BACKGROUND, atol=1)
    classes = result.maps().classes.compute()
    for value in (1, 2, 3):
        found, drawn = classes == value, section.classes == value
        assert (found & drawn).sum() / (found | drawn).sum() > 0.8


def test_run_uses_the_fit_that_fit_gives(result, slide_path):
    assert result.fit == wsiproc.fit(slide_path, workers=1) != wsiproc.fit(slide_path, seed=1)


def test_the_summary_counts_the_stored_masks(result):
    maps, summary = result.maps(), result.summary
    counts = np.bincount(maps.classes.compute().ravel(), minlength=4)
    assert [summary["pixels"][name] for name in ("glass", "tissue", "blood", "ink")] == list(counts)
    assert summary["pixels"]["anomaly"] == maps.anomaly.sum().compute()
    assert summary["area_mm2"]["blood"] == pytest.approx(counts[2] * 0.0005**2)
    assert summary["blood_share"] == pytest.approx(counts[2] / (counts[1] + counts[2]))
    assert summary["warnings"] == []


def test_each_level_halves_the_one_below(result):
    root = zarr.open_group(result.path, mode="r")
    assert result.shapes == [(1699, 2401), (850, 1201), (425, 601), (213, 301)]
    for level in range(1, 4):
        fine = root[str(level - 1)][:]
        fine = np.pad(fine, [(0, 0), (0, fine.shape[1] % 2), (0, fine.shape[2] % 2)], "edge")
        means = fine.reshape(3, fine.shape[1] // 2, 2, -1, 2).mean(axis=(2, 4))
        np.testing.assert_array_equal(root[str(level)][:], np.rint(means))
        for mask in ("labels/classes", "labels/anomaly"):
            expected = root[f"{mask}/{level - 1}"][:, ::2, ::2]
            np.testing.assert_array_equal(root[f"{mask}/{level}"][:], expected)


@pytest.mark.parametrize(("block_size", "workers"), [(1, 3), (1024, 1), (2048, 2), (65536, 2)])
def test_block_size_and_workers_change_no_byte(result, slide_path, tmp_path, block_size, workers):
    options = {"block_size": block_size, "workers": workers}
    assert files_of(wsiproc.run(slide_path, tmp_path / "a.zarr", **options).path) == files_of(
        result.path
    )
    sharded = wsiproc.run(slide_path, tmp_path / "b.zarr", ngff="0.5", **options)
    assert_same_values(sharded.path, result.path)
    assert sharded.summary == result.summary


@settings(max_examples=12)
@given(
    width=st.integers(1, 1301),
    height=st.integers(1, 1099),
    tile=st.sampled_from([48, 240, 256, 400, 1024]),
    block_size=st.sampled_from([1, 1024]),
)
def test_any_size_and_tiling_equals_apply(
    result, section, tmp_path_factory, width, height, tile, block_size
):
    rgb, folder = section.rgb[-height:, -width:], tmp_path_factory.mktemp("sizes")
    path = write_tiff(folder / "a.tif", rgb, tile=(tile, tile))
    options = {"fit": result.fit, "keep_glass": True, "block_size": block_size}
    assert_stored(wsiproc.run(path, folder / "a.zarr", **options), rgb)


@pytest.mark.parametrize(("options", "downsample"), [({"level": 1}, 3.9963), ({"mpp": 0.8}, 1.6)])
def test_other_resolutions(slide_path, tmp_path, options, downsample):
    result = wsiproc.run(slide_path, tmp_path / "a.zarr", keep_glass=True, **options)
    assert result.downsample == pytest.approx(downsample, abs=1e-3)
    assert result.mpp == result.fit.mpp == pytest.approx(downsample / 2, abs=1e-3)
    assert_stored(result, wsiproc.open_slide(slide_path).to_dask(**options).compute())


def test_each_tile_is_decoded_once_and_glass_never(result, section, tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "a.tif", section.rgb, section.rgb[::4, ::4], tile=(240, 240))
    slide, decoded, decode = wsiproc.open_slide(path), Counter(), TiffReader.decode

    def counting(self, level, column, row):
        decoded[column, row] += level == 0
        return decode(self, level, column, row)

    monkeypatch.setattr(TiffReader, "decode", counting)
    wsiproc.run(slide, tmp_path / "a.zarr", fit=result.fit, workers=1)
    assert max(decoded.values()) == decoded[7, 5] == 1 and decoded[0, 0] == 0


def test_a_faint_speck_far_from_the_tissue_is_not_skipped(section, tmp_path):
    rgb = section.rgb.copy()
    rgb[100:112, 100:112] = (225, 200, 225)
    assert wsiproc.run(rgb, tmp_path / "a.zarr").maps().tissue[106, 106].compute()


def test_the_sample_is_uniform_over_the_tissue():
    """A solid area and a sparse one get their shares by pixels, not by tiles."""
    rgb = np.full((4096, 4096, 3), 240, np.uint8)
    rgb[:1024, :1024] = (200, 100, 150)
    rgb[2048::4, :2048] = (100, 100, 150)
    with Pool() as pool:
        sample = draw_sample(wsiproc.open_slide(rgb).view(), pool, 0, None)
    red = sample.rgb[..., 0]
    assert (red == 200).sum() / (red == 100).sum() == pytest.approx(1, abs=0.15)
    assert sample.background == (240, 240, 240)


def test_a_given_fit_is_applied_whole_and_warns_of_another_slide(result, small, tmp_path):
    darker = wsiproc.open_slide((small * 0.88).astype(np.uint8), source_mpp=0.25)
    other = wsiproc.run(darker, tmp_path / "a.zarr", fit=result.fit)
    assert other.fit == result.fit
    glass, resolution = other.summary["warnings"]
    assert "glass" in glass and "0.25 µm/px" in resolution
    with pytest.raises(wsiproc.UsageError, match="applied whole; leave out seed"):
        wsiproc.run(small, tmp_path / "b.zarr", fit=result.fit, seed=1)


def test_a_pool_weighs_slides_equally_and_names_a_blank_one(slide_path, small, tmp_path):
    darker = (small * 0.88).astype(np.uint8)
    pooled = wsiproc.fit([slide_path, darker])
    np.testing.assert_allclose(pooled.background, np.multiply(BACKGROUND, 0.94), atol=1.5)
    assert angles(pooled.stain_matrix, STAIN_MATRIX).max() < 2
    blank = write_tiff(tmp_path / "blank.tif", np.full((99, 99, 3), 240, np.uint8))
    with pytest.raises(wsiproc.NoTissueError, match=r"blank\.tif"):
        wsiproc.fit([slide_path, blank])


@pytest.mark.parametrize("side", [100, 1500])
@pytest.mark.parametrize("grey", [0, 128, 240, 255])
def test_a_blank_slide_is_refused_and_leaves_nothing(tmp_path, side, grey):
    with pytest.raises(wsiproc.NoTissueError, match="no tissue"):
        wsiproc.run(np.full((side, side, 3), grey, np.uint8), tmp_path / "a.zarr")
    assert not list(tmp_path.iterdir())


def test_a_blank_slide_under_a_given_fit_is_all_glass(result, tmp_path):
    blank = wsiproc.run(
        np.full((1500, 1500, 3), 242, np.uint8), tmp_path / "a.zarr", fit=result.fit
    )
    assert blank.summary["warnings"] == ["no tissue found"]
    assert not blank.maps().classes.any() and blank.summary["pixels"]["glass"] == 1500**2


def test_unscanned_areas_are_glass_and_the_origin_is_stored(section, tmp_path):
    path = write_sparse(tmp_path / "a.tif", section.rgb, lambda x, y: x > 2 and y > 0 and x + y > 6)
    result = wsiproc.run(path, tmp_path / "a.zarr", keep_glass=True)
    assert result.origin == (768, 256)
    np.testing.assert_allclose(result.fit.background, BACKGROUND, atol=1)
    assert not result.maps().classes[:256, :512].any()
    assert_stored(result, openslide_pixels(path)[256:, 768:])


@pytest.mark.parametrize("options", [{}, {"mpp": 0.8}])
def test_a_bad_tile_stops_the_run_or_is_class_255(result, slide_path, tmp_path, options):
    bad, output = damage_tile(slide_path, tmp_path / "bad.tif", 6, 4, "cut"), tmp_path / "a.zarr"
    options = {"fit": result.fit, **options}
    with pytest.raises(wsiproc.TileError, match="column 6, row 4"):
        wsiproc.run(bad, output, **options)
    with pytest.raises(wsiproc.FormatError, match="unfinished"):
        wsiproc.open_result(output)
    skipped = wsiproc.run(bad, output, skip_bad_tiles=True, **options)
    good = wsiproc.run(slide_path, tmp_path / "b.zarr", **options).maps()
    tile = tuple(
        slice(round(a / skipped.downsample), round((a + 256) / skipped.downsample))
        for a in (1024, 1536)
    )
    classes, concentrations = good.classes.compute(), good.concentrations.compute()
    classes[tile], concentrations[tile] = 255, 0
    np.testing.assert_array_equal(skipped.maps().classes, classes)
    np.testing.assert_array_equal(skipped.maps().concentrations, concentrations)
    assert "could not be read" in skipped.summary["warnings"][-1]


def test_the_store_names_no_patient_and_no_path(small, tmp_path):
    path = write_tiff(tmp_path / "Roe-Jane.svs", small, description=APERIO)
    stores = [tmp_path / "maps.zarr", tmp_path / "rgb.zarr"]
    wsiproc.run(path, stores[0])
    wsiproc.normalize(path, stores[1], path)
    wsiproc.normalize(path, tmp_path / "rgb.ome.tiff", path)
    contents = [*files_of(stores[0]).values(), *files_of(stores[1]).values()]
    for content in (*contents, (tmp_path / "rgb.ome.tiff").read_bytes()):
        assert not any(word in content for word in (b"Jane", b"Aperio", tmp_path.name.encode()))


def test_the_callers_array_is_left_alone(small, tmp_path):
    strided = np.asfortranarray(small)[::-1]
    before = strided.copy()
    assert_stored(wsiproc.run(strided, tmp_path / "a.zarr", keep_glass=True), before)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(strided)), before)
