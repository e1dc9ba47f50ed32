"""Slides that are edited or replaced, before a run, during one, or under a dataset."""

import os
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import wsiproc
from tests.builders import (
    edit_in_place,
    files_of,
    halved,
    save_image,
    summary_rows,
    whole,
    write_ome_zarr,
    write_tiff,
)

SMALL_BLOCKS = {"block_size": 1, "workers": 1}


@pytest.fixture
def large(tmp_path):
    """39 MB, of which the fingerprints of format 1 took samples; and a byte between two."""
    rgb = (np.arange(3600 * 3600 * 3, dtype=np.uint32) % 251).astype(np.uint8)
    Image.fromarray(rgb.reshape(3600, 3600, 3)).save(tmp_path / "a.bmp")
    return tmp_path / "a.bmp", 2**16 + 99


def test_any_byte_of_a_large_slide_counts_but_not_its_name_or_time(large, tmp_path, monkeypatch):
    path, unsampled = large
    monkeypatch.setattr("wsiproc.core.files.SETTLED_NS", 0)
    before = wsiproc.open_slide(path).fingerprint
    assert wsiproc.open_slide(shutil.copy(path, tmp_path / "b.bmp")).fingerprint == before
    with monkeypatch.context() as patch:  # An untouched file is not read in full again.
        patch.setattr("wsiproc.slides.identity._hash_file", None)
        assert wsiproc.open_slide(path).fingerprint == before
    edit_in_place(path, unsampled, b"\xff")
    assert wsiproc.open_slide(path).fingerprint != before


def test_a_large_slide_edited_in_place_is_another_slide(section, tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.tile(section.rgb, (2, 2, 1)), tile=(256, 256))
    wsiproc.run(path, tmp_path / "a.zarr", outputs="classes")
    edit_in_place(path, 2**16 + 99, b"\0")
    with pytest.raises(wsiproc.OutputError, match="another slide"):
        wsiproc.run(path, tmp_path / "a.zarr", outputs="classes")


def test_a_large_slide_is_still_known_by_its_fingerprint_of_format_1(large):
    old = "86463833a53fef2e8ad901d809453d6f5c28491e2ebf12ed55fcd0784537c891"
    table = {"x": [5], "y": [7], "fingerprint": [f"s{old[:12]}"]}
    assert wsiproc.open_slide(large[0]).is_known_as(old)
    assert wsiproc.tiles(large[0], coords=table)[0]["x"] == 5


def test_each_chunk_of_a_zarr_and_each_file_of_a_series_counts(small, tmp_path, data):
    store = write_ome_zarr(tmp_path / "a.zarr", small, compressors=None)
    (tmp_path / "series").mkdir()
    for name in ("1.dcm", "2.dcm"):
        shutil.copyfile(data / "formats/dicom/level.dcm", tmp_path / "series" / name)
    for slide, part, at in ((store, "0/1/0/3", 99), (tmp_path / "series", "2.dcm", 10**6)):
        before = wsiproc.open_slide(slide).fingerprint
        edit_in_place(slide / part, at, b"\1\2\3")
        assert wsiproc.open_slide(slide).fingerprint != before


@pytest.mark.parametrize("kind", ["replaced", "in place", "zarr"])
def test_no_block_of_a_slide_that_changed_survives_the_rerun(section, tmp_path, kind):
    ours, theirs = section.rgb, section.rgb[::-1, ::-1]
    if kind == "zarr":
        path = write_ome_zarr(tmp_path / "in.zarr", *halved(ours, 2), chunk=512)
        other = write_ome_zarr(tmp_path / "other.zarr", theirs, chunk=512)
    else:
        path, other = (write_tiff(tmp_path / n, rgb) for n, rgb in (("a", ours), ("b", theirs)))
    first = files_of(path / "0") if kind == "zarr" else path.read_bytes()

    def become(content):
        if kind == "zarr":
            for name, chunk in content.items():
                (path / "0" / name).write_bytes(chunk)
        elif kind == "in place":
            edit_in_place(path, 0, content)
        else:
            (tmp_path / "new").write_bytes(content)
            (tmp_path / "new").replace(path)

    second = files_of(other / "0") if kind == "zarr" else other.read_bytes()
    with pytest.raises(wsiproc.SlideError, match="changed"):
        wsiproc.run(path, tmp_path / "a.zarr", progress=lambda *_: become(second), **SMALL_BLOCKS)
    become(first)
    clean = wsiproc.run(path, tmp_path / "b.zarr")
    assert files_of(wsiproc.run(path, tmp_path / "a.zarr").path) == files_of(clean.path)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.zarr"])
def test_a_dataset_stops_at_a_file_that_was_replaced(small, tmp_path, name):
    write = {"a.tif": write_tiff, "a.png": save_image, "a.zarr": write_ome_zarr}[name]
    tiles = wsiproc.tiles(write(tmp_path / name, small), size=100)
    lazy, copy = tiles.slides[0].to_dask(), pickle.loads(pickle.dumps(tiles))
    tiles[0]
    write(tmp_path / name, small[::-1])
    for read in (lambda: tiles[0], lambda: copy[1], lazy.compute):
        with pytest.raises(wsiproc.SlideError, match=f"{name}: changed"):
            read()
    np.testing.assert_array_equal(whole(wsiproc.open_slide(tmp_path / name)), small[::-1])


def test_new_permissions_or_a_backups_link_change_no_slide(small, tmp_path):
    tiles = wsiproc.tiles(write_tiff(tmp_path / "a.tif", small), size=100)
    first = tiles[0]["rgb"]
    (tmp_path / "a.tif").chmod(0o444)
    os.link(tmp_path / "a.tif", tmp_path / "backup")
    np.testing.assert_array_equal(tiles[0]["rgb"], first)


@pytest.mark.parametrize("change", ["other", "broken", "blank"])
def test_a_result_whose_slide_changed_and_failed_is_not_reported_as_current(
    small, tmp_path, change
):
    slides, out = tmp_path / "in", tmp_path / "out"
    for index, name in enumerate(("a.png", "b.png", "sub/c.png")):
        save_image(slides / name, np.roll(small, 40 * index, axis=0))
    wsiproc.run_many(slides, out)
    original = (slides / "sub/c.png").read_bytes()
    save_image(slides / "sub/c.png", small[::-1] if change == "other" else np.full_like(small, 240))
    if change == "broken":
        (slides / "sub/c.png").write_text("junk")
    records = wsiproc.run_many(slides, out, overwrite=change == "blank")
    assert summary_rows(out)["sub/c"]["status"] == "failed"

    def page(results):
        return wsiproc.report(results, tmp_path / "a.html", overwrite=True).read_text()

    for results in (out, records, sorted(out.rglob("*.zarr"))):
        assert "c</b>: its result is out of date" in page(results)
    (slides / "sub/c.png").write_bytes(original)
    wsiproc.run_many(slides, out)
    assert "out of date" not in page(out) and summary_rows(out)["sub/c"]["tissue_pixels"]
