"""Damaged output never reads as whole, `check` names the damage, and a rerun repairs it."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import wsiproc
from tests.builders import (
    Stop,
    all_maps,
    cli,
    damage_tile,
    files_of,
    stop_after,
    whole,
    write_tiff,
)
from wsiproc.slides.tiff_reader import TiffReader

SMALL_BLOCKS = {"block_size": 1024, "workers": 1}
FORMATS = Path(__file__).parents[1] / "formats"
#: What a broken copy or a power cut makes of a file.
DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "one bit": lambda path: path.write_bytes(flipped(path.read_bytes())),
}


def flipped(content):
    at = min(len(content) // 2, 600)
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize(
    ("ngff", "file"),
    [
        ("0.4", "0/1/0/0"),
        ("0.4", "labels/classes/1/0/0/0"),
        ("0.4", "0/checksums"),
        ("0.5", "0/c/0/0/0"),
    ],
)
def test_a_damaged_file_raises_by_name_and_is_repaired(small, tmp_path, ngff, file, how):
    store = Path(wsiproc.run(small, tmp_path / "a.zarr", ngff=ngff).path)
    (store / "0/notes.txt").write_text("mine")
    before = files_of(store)
    DAMAGE[how](store / file)
    with pytest.raises(wsiproc.FormatError, match=rf"a\.zarr: .*{file} is .*again"):
        all_maps(store)
    (checked,) = wsiproc.check(store)
    assert checked.status == "damaged" and [file in note for note in checked.notes] == [True]
    assert [r.status for r in wsiproc.run_many(small, store, ngff=ngff)] == ["done"]
    assert files_of(store) == before and wsiproc.check(store)[0].status == "whole"


@pytest.mark.parametrize(
    "file", ["OME/METADATA.ome.xml", "labels/.zattrs", "labels/anomaly/.zgroup", "1/.zarray"]
)
def test_lost_metadata_is_found_and_repaired(small, tmp_path, file):
    store = Path(wsiproc.run(small, tmp_path / "a.zarr").path)
    before = files_of(store)
    (store / file).unlink()
    assert wsiproc.check(store)[0].status == "damaged"
    assert files_of(wsiproc.run(small, store).path) == before


def test_a_chunk_that_was_never_written_is_not_passed_on_to_viewers(result, slide_path, tmp_path):
    store = Path(shutil.copytree(result.path, tmp_path / "a.zarr"))
    (store / "0/0/0").mkdir(exist_ok=True)
    shutil.copy(store / "0/0/2/3", store / "0/0/0/0")
    assert "0/0/0/0 is not one that was written" in wsiproc.check(store)[0].notes[0]
    assert files_of(wsiproc.run(slide_path, store).path) == files_of(result.path)


def test_every_reader_of_a_result_notices_a_lost_chunk(result, slide_path, tmp_path):
    store = Path(shutil.copytree(result.path, tmp_path / "a.zarr"))
    (store / "labels/classes/0/0/2/3").unlink()
    for use in (
        lambda: wsiproc.export(store, tmp_path / "a.geojson", level=0),
        lambda: wsiproc.report(store, tmp_path / "a.html"),
        lambda: wsiproc.tiles(slide_path, result=store),
    ):
        with pytest.raises(wsiproc.FormatError, match="0/0/2/3 is missing"):
            use()


def test_a_normalised_store_with_a_lost_chunk_is_refused_as_an_input(small, tmp_path):
    wsiproc.normalize(small, store := tmp_path / "a.zarr")
    pixels = whole(wsiproc.open_slide(store))
    for file in store.glob("?/?/0/0"):
        file.unlink()
    with pytest.raises(wsiproc.TileError, match="0/0/0/0 is missing"):
        whole(wsiproc.open_slide(store))
    wsiproc.normalize(small, store)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(store)), pixels)


@pytest.fixture(scope="module")
def sharded(slide_path, tmp_path_factory):
    return wsiproc.run(slide_path, tmp_path_factory.mktemp("sharded") / "a.zarr", ngff="0.5")


def indexes(size):
    return st.slices(size) | st.integers(-size, size - 1)


@given(rows=indexes(850), columns=indexes(1201))
def test_any_window_equals_what_zarr_reads(result, sharded, rows, columns):
    for stored in (result, sharded):
        expected = zarr.open_array(f"{stored.path}/1", mode="r")[:2] / np.float32(128)
        found = stored.maps(1).concentrations[rows, columns].compute(scheduler="sync")
        np.testing.assert_array_equal(found, np.moveaxis(expected, 0, -1)[rows, columns])


def test_opening_a_result_reads_only_its_attributes(result, tmp_path):
    (tmp_path / "a.zarr").mkdir()
    shutil.copy(f"{result.path}/.zattrs", tmp_path / "a.zarr")
    assert wsiproc.open_result(tmp_path / "a.zarr").summary == result.summary


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
@pytest.mark.parametrize("how", ["deleted", "emptied", "zeroed"])
@pytest.mark.parametrize("lost", ["0/*/*/*", ".journal*/*"])
def test_after_a_power_cut_a_resumed_run_equals_a_clean_one(slide_path, tmp_path, ngff, how, lost):
    """Nothing was synced yet, so a block's record may have reached the disk without its chunks."""
    options, store = {"ngff": ngff, **SMALL_BLOCKS}, tmp_path / "a.zarr"
    with pytest.raises(Stop):
        wsiproc.run(slide_path, store, progress=stop_after(3), **options)
    files = sorted(filter(Path.is_file, [*store.glob(lost), *store.glob(f"{lost}/*")]))
    assert files
    for file in files[::2]:
        DAMAGE[how](file)
    clean = wsiproc.run(slide_path, tmp_path / "b.zarr", **options)
    assert files_of(wsiproc.run(slide_path, store, **options).path) == files_of(clean.path)


@pytest.mark.parametrize("name", ["a.zarr", "a.tiff", "a.json", "tiles"])
def test_all_is_on_the_disk_before_an_output_counts_as_finished(small, tmp_path, monkeypatch, name):
    """Where one call cannot sync a whole file system, each file shows its own."""
    synced, unsynced, fsync, replace = set(), [], os.fsync, os.replace

    def watch(source, target):
        is_last = b'"finished": true' in Path(source).read_bytes() if os.path.isfile(source) else 0
        if is_last or (Path(target).name in (name, "image_0.tiles") and name != "a.zarr"):
            files = [
                Path(source),
                *Path(target).parent.glob("[0-9]/*/*/*"),
                *Path(source).rglob("*"),
            ]
            unsynced.append([file for file in files if file.stat().st_ino not in synced])
        replace(source, target)

    call = wsiproc.write_tiles if name == "tiles" else wsiproc.normalize
    call(small, tmp_path / "warm" / name)
    monkeypatch.setattr("wsiproc.core.files.sys", type("System", (), {"platform": "darwin"}))
    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.add(os.fstat(file).st_ino)))
    monkeypatch.setattr(os, "replace", watch)
    call(small, tmp_path / name)
    assert unsynced == [[]]


def test_a_chunk_that_is_lost_during_the_run_keeps_it_unfinished(slide_path, result, tmp_path):
    store = tmp_path / "a.zarr"

    def purge(name, done, total):
        (store / "0/0/2/3").unlink(missing_ok=True)

    with pytest.raises(wsiproc.OutputError, match="0/0/2/3 was lost"):
        wsiproc.run(slide_path, store, progress=purge, **SMALL_BLOCKS)
    assert files_of(wsiproc.run(slide_path, store).path) == files_of(result.path)


def test_a_whole_store_is_read_again_only_once_it_is_touched(small, tmp_path, monkeypatch):
    monkeypatch.setattr("wsiproc.core.remembered.WORTH_BYTES", 0)
    store = Path(wsiproc.run(small, tmp_path / "a.zarr").path)
    before = files_of(store)
    with monkeypatch.context() as patch:
        patch.setattr("wsiproc.outputs.integrity.find_damage", None)
        assert wsiproc.run_many(small, store)[0].status == "skipped"
    DAMAGE["one bit"](store / "0/0/0/0")
    assert files_of(wsiproc.run(small, store).path) == before


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (wsiproc.run_many, "a.zarr"),
        (wsiproc.fit_many, "a.json"),
        (wsiproc.normalize_many, "a.tiff"),
        (wsiproc.write_tiles, "tiles"),
    ],
)
def test_overwrite_always_redoes(small, tmp_path, call, name):
    statuses = [call(small, tmp_path / name, overwrite=True)[0].status for _ in range(2)]
    assert statuses == ["done", "done"]


def test_a_redo_that_fails_is_not_taken_for_done(small, tmp_path, monkeypatch):
    wsiproc.run(small, tmp_path / "a.zarr")
    before = files_of(tmp_path / "a.zarr")

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("wsiproc.core.folder.DiskFolder.sync", full)
    with pytest.raises(wsiproc.OutputError, match="No space"):
        wsiproc.run(small, tmp_path / "a.zarr", overwrite=True)
    assert files_of(tmp_path / "a.zarr") == before


@pytest.mark.parametrize(
    ("call", "name"),
    [(wsiproc.run_many, "a.zarr"), (wsiproc.normalize_many, "a.tiff"), (wsiproc.write_tiles, "a")],
)
def test_skipped_tiles_do_not_stay_skipped_without_the_option(slide_path, tmp_path, call, name):
    bad, output = damage_tile(slide_path, tmp_path / "bad.tif", 6, 4), tmp_path / name
    assert call(bad, output, skip_bad_tiles=True)[0].status == "done"
    (record,) = call(bad, output)
    assert record.status == "failed" and "column 6, row 4" in record.error
    assert call(bad, output, skip_bad_tiles=True)[0].status == "skipped"


@pytest.mark.parametrize("blocks", [4, 99])
def test_tiles_that_can_be_read_again_are(result, slide_path, tmp_path, monkeypatch, blocks):
    decode, store = TiffReader.decode, tmp_path / "a.zarr"
    path = shutil.copy(slide_path, tmp_path / "a.tiff")

    def flaky(self, level, column, row):
        return 1 / 0 if (level, column, row) == (0, 6, 3) else decode(self, level, column, row)

    with monkeypatch.context() as patch:
        patch.setattr(TiffReader, "decode", flaky)
        try:
            wsiproc.run(
                path, store, skip_bad_tiles=True, progress=stop_after(blocks), **SMALL_BLOCKS
            )
        except Stop:
            assert blocks == 4
    assert files_of(wsiproc.run(path, store).path) == files_of(result.path)


def test_a_store_that_other_code_of_the_same_version_began_is_not_resumed(
    result, slide_path, tmp_path
):
    other, store = tmp_path / "other/wsiproc", tmp_path / "a.zarr"
    shutil.copytree(Path(wsiproc.__file__).parent, other)
    with (other / "engine/kernels.py").open("a") as file:
        file.write("# Another commit.\n")
    stopped = "progress=lambda *_: exit(), block_size=1024, workers=1"
    script = f"import sys, wsiproc; wsiproc.run(*sys.argv[1:], {stopped})"
    subprocess.run(
        [sys.executable, "-P", "-c", script, slide_path, store],
        env=os.environ | {"PYTHONPATH": str(other.parent)},
        check=True,
    )
    assert list(store.glob(".journal*/1.*"))
    with pytest.raises(wsiproc.OutputError, match="another wsiproc version"):
        wsiproc.run(slide_path, store)
    assert files_of(wsiproc.run(slide_path, store, overwrite=True).path) == files_of(result.path)


def test_a_folder_of_tiles_that_lost_a_file_is_repaired(small, tmp_path):
    wsiproc.write_tiles(small, tmp_path, images="png", size=128)
    folder = tmp_path / "image_0.tiles"
    before = files_of(folder)
    files = [min(folder.glob("images/*")), folder / "tiles.csv", folder / "fit.json"]
    for how, file in product(("deleted", "emptied", "halved"), files):
        content = file.read_bytes()
        DAMAGE[how](file) if how in DAMAGE else file.write_bytes(content[: len(content) // 2])
        assert file.name in wsiproc.check(tmp_path)[0].notes[0]
        wsiproc.write_tiles(small, tmp_path, images="png", size=128)
        assert files_of(folder) == before


def test_the_command_checks_all_in_a_folder(small, slide_path, tmp_path):
    out, path = tmp_path / "out", write_tiff(tmp_path / "a.tif", small)
    for call in (wsiproc.run_many, wsiproc.fit_many, wsiproc.normalize_many, wsiproc.write_tiles):
        call(path, out)
    (out / "notes.txt").write_text("mine")
    done = cli("check", out)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "2 unverified, 2 whole")
    (out / "a.zarr/0/0/0/0").unlink()
    (out / "a.json").unlink()
    damage_tile(shutil.copy(out / "a.tiff", path), out / "a.tiff", 1, 1)
    with pytest.raises(Stop):
        wsiproc.run(slide_path, out / "sub/b.zarr", progress=stop_after(1))
    before, done = files_of(out), cli("check", out)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        1,
        "3 damaged, 1 unfinished, 1 whole",
    )
    assert "0/0/0/0 is missing" in done.stdout and files_of(out) == before
    assert cli("check", tmp_path / "absent.zarr").returncode == 1


@pytest.mark.parametrize("name", ["maps-0.4.zarr", "maps-0.5.zarr", "rgb.zarr"])
def test_check_says_what_it_cannot_know_of_format_1(tmp_path, name):
    (checked,) = wsiproc.check(FORMATS / "1" / name)
    assert checked.ok and checked.status == "unverified" and "lost chunk" in checked.notes[0]
    assert wsiproc.check(FORMATS / "2" / name)[0].status == "whole"
    store = Path(shutil.copytree(FORMATS / "1" / name, tmp_path / name))
    DAMAGE["emptied"](next(filter(Path.is_file, store.glob("0/?/**/0"))))
    assert wsiproc.check(store)[0].status == "damaged"


@pytest.mark.parametrize("how", ["deleted", "emptied"])
@pytest.mark.parametrize("finished", [False, True])
def test_a_store_without_its_attributes_is_found_and_repaired(
    result, slide_path, tmp_path, how, finished
):
    store = tmp_path / "a.zarr"
    with suppress(Stop):
        wsiproc.run(slide_path, store, progress=stop_after(99 if finished else 2), **SMALL_BLOCKS)
    shutil.copytree(result.path, tmp_path / "b.zarr")
    DAMAGE[how](store / ".zattrs")
    assert [checked.status for checked in wsiproc.check(tmp_path)] == ["damaged", "whole"]
    assert "<b>a</b>: its attributes" in wsiproc.report(tmp_path, tmp_path / "a.html").read_text()
    assert files_of(wsiproc.run(slide_path, store).path) == files_of(result.path)
