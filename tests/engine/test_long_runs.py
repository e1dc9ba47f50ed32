"""Interruptions, full disks, rivals, and outputs that already exist."""

import errno
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import wsiproc
from tests.builders import (
    COMMAND,
    Stop,
    assert_same_values,
    cli,
    damage_tile,
    files_of,
    rectangle,
    save_image,
    stop_after,
    wait_for,
    write_roi,
    write_tiff,
)
from wsiproc.core.files import swap_in
from wsiproc.core.folder import DiskFolder
from wsiproc.verbs import layer_job
from wsiproc.verbs.run import MapOperation

SMALL_BLOCKS = {"block_size": 1, "workers": 1}


def interrupt(call, slide, output, blocks=3, **options):
    with pytest.raises(Stop):
        call(slide, output, progress=stop_after(blocks), **SMALL_BLOCKS, **options)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("blocks", [1, 7, 17])
def test_a_resumed_run_does_only_the_rest_and_equals_a_clean_one(
    result, slide_path, tmp_path, monkeypatch, blocks
):
    interrupt(wsiproc.run, slide_path, tmp_path / "a.zarr", blocks)
    with pytest.raises(wsiproc.FormatError, match="unfinished"):
        wsiproc.open_result(tmp_path / "a.zarr")
    assert b"multiscales" not in (tmp_path / "a.zarr/.zattrs").read_bytes()
    chunks, kernel = [], MapOperation.__call__
    monkeypatch.setattr(MapOperation, "__call__", lambda *given: chunks.append(1) or kernel(*given))
    monkeypatch.setattr(layer_job, "fit_views", None)
    wsiproc.run(shutil.copy(slide_path, tmp_path / "moved.tiff"), tmp_path / "a.zarr", workers=2)
    assert files_of(tmp_path / "a.zarr") == files_of(result.path)
    assert len(chunks) < sum(name.startswith("0/0/") for name in files_of(result.path))


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_normalising_to_zarr_resumes(slide_path, tmp_path, ngff):
    interrupt(wsiproc.normalize, slide_path, tmp_path / "a.zarr", ngff=ngff)
    with pytest.raises(wsiproc.SlideError, match="unfinished"):
        wsiproc.open_slide(tmp_path / "a.zarr")
    for name in ("a.zarr", "b.zarr"):
        wsiproc.normalize(slide_path, tmp_path / name, ngff=ngff)
    assert_same_values(tmp_path / "a.zarr", tmp_path / "b.zarr")


@pytest.mark.parametrize(("command", "name"), [("run", "a.zarr"), ("normalize", "a.tiff")])
def test_after_sigkill_the_same_command_leaves_a_clean_result(section, tmp_path, command, name):
    slide = write_tiff(
        tmp_path / "big.tif", np.tile(section.rgb[600:, 1100:], (4, 4, 1)), tile=(256, 256)
    )
    killed, clean = tmp_path / "killed", tmp_path / "clean"
    arguments = [command, str(slide), "--block-size", "1", "--workers", "1", "-o"]
    with subprocess.Popen([*COMMAND, *arguments, killed / name]) as process:
        wait_for(lambda: any(killed.glob("*/.journal*/0.*")))
        process.kill()
    assert not (killed / name).is_file()
    assert [cli(*arguments, folder / name).returncode for folder in (killed, clean)] == [0, 0]
    assert files_of(killed) == files_of(clean)


@pytest.mark.parametrize("finished", [False, True])
def test_other_settings_or_another_slide_are_refused(slide_path, tmp_path, finished):
    output = tmp_path / "a.zarr"
    wsiproc.run(slide_path, output) if finished else interrupt(wsiproc.run, slide_path, output)
    before = files_of(output)
    for options in (
        {"seed": 1},
        {"level": 1},
        {"outputs": "classes"},
        {"ngff": "0.5"},
        {"source_mpp": 1},
    ):
        with pytest.raises(wsiproc.OutputError, match=r"other settings.*--overwrite"):
            wsiproc.run(slide_path, output, **options)
    with pytest.raises(wsiproc.OutputError, match="another slide"):
        wsiproc.run(damage_tile(slide_path, tmp_path / "other.tif", 0, 0), output)
    assert files_of(output) == before


@pytest.mark.parametrize(
    ("call", "name"),
    [(wsiproc.run_many, "a.zarr"), (wsiproc.fit_many, "a.json")]
    + [
        (wsiproc.normalize_many, f"a.{e}")
        for e in ("zarr", "tiff", "ome.tiff", "png", "jpg", "json")
    ],
)
def test_our_own_output_is_skipped_refused_or_replaced(small, tmp_path, call, name):
    def status(**options):
        (record,) = call(small, tmp_path / name, **options)
        return record.status

    assert (status(), status()) == ("done", "skipped")
    before = files_of(tmp_path)
    assert status(seed=1) == "failed" and files_of(tmp_path) == before
    assert (status(seed=1, overwrite=True), status(seed=1)) == ("done", "skipped")
    assert files_of(tmp_path) != before and names(tmp_path) == [name]


def test_what_is_not_ours_is_never_replaced(result, small, tmp_path):
    source, target = (save_image(tmp_path / name, small) for name in ("in.png", "target.png"))
    write_tiff(tmp_path / "theirs.tiff", small)
    save_image(tmp_path / "theirs.zarr/photo.png", small)
    save_image(tmp_path / "folder.tiff/photo.png", small)
    (tmp_path / "theirs.json").write_text("{}")
    (tmp_path / "file.zarr").write_text("notes")
    (tmp_path / "link.png").symlink_to(source)
    shutil.copytree(result.path, tmp_path / "maps.zarr")
    before = files_of(tmp_path)
    for name in names(tmp_path):
        with pytest.raises(wsiproc.OutputError):
            wsiproc.normalize(source, tmp_path / name, target, overwrite=True)
    for name in ("theirs.zarr", "file.zarr"):
        with pytest.raises(wsiproc.OutputError, match="not this command's kind"):
            wsiproc.run(source, tmp_path / name, overwrite=True)
    assert files_of(tmp_path) == before


def test_our_own_output_is_not_replaced_while_it_is_the_input(small, tmp_path):
    wsiproc.normalize(small, tmp_path / "a.tiff")
    with pytest.raises(wsiproc.OutputError, match="also an input"):
        wsiproc.normalize(tmp_path / "a.tiff", tmp_path / "a.tiff", overwrite=True)


@pytest.mark.parametrize(("call", "name"), [(wsiproc.run, "a.zarr"), (wsiproc.normalize, "a.tiff")])
def test_the_old_output_stays_until_its_replacement_is_whole(slide_path, tmp_path, call, name):
    output, clean = tmp_path / "out" / name, tmp_path / "clean" / name
    call(slide_path, output)
    before = files_of(output.parent)
    interrupt(call, slide_path, output, seed=1, overwrite=True)
    assert before.items() <= files_of(output.parent).items()
    call(slide_path, output, seed=1, overwrite=True, **SMALL_BLOCKS)
    call(slide_path, clean, seed=1, **SMALL_BLOCKS)
    assert files_of(output.parent) == files_of(clean.parent) != before


def test_a_replacement_cut_off_between_its_two_renames_is_completed(
    result, slide_path, tmp_path, monkeypatch
):
    output, rename = tmp_path / "a.zarr", os.replace
    wsiproc.run(slide_path, output, seed=1)

    def fail_on_last(path, target):
        if target == output:
            raise Stop
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(os, "replace", fail_on_last)
        wsiproc.run(slide_path, output, overwrite=True)
    monkeypatch.setattr("wsiproc.core.files.SWAP_SECONDS", 0)  # A minute later.
    wsiproc.run(slide_path, output, overwrite=True)
    assert files_of(output) == files_of(result.path) and names(tmp_path) == ["a.zarr"]


@pytest.mark.parametrize("room", [0, 1, 30, 110, -8, -2])
def test_a_full_disk_finishes_nothing_and_can_be_resumed(
    result, slide_path, tmp_path, monkeypatch, room
):
    write, written = DiskFolder.write, []

    def fill(*arguments):
        if len(written) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(write(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(DiskFolder, "write", fill)
        if room < 0:  # Count from the end, where the metadata is written.
            short, room = room, 10**6
            wsiproc.run(slide_path, tmp_path / "counted.zarr", workers=1)
            room = len(written) + short
            written.clear()
        with pytest.raises(wsiproc.OutputError, match="No space left"):
            wsiproc.run(slide_path, tmp_path / "a.zarr", workers=1)
    with pytest.raises(wsiproc.FormatError):
        wsiproc.open_result(tmp_path / "a.zarr")
    assert files_of(wsiproc.run(slide_path, tmp_path / "a.zarr").path) == files_of(result.path)


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
def test_a_file_that_cannot_grow_leaves_nothing(slide_path, tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))

    options = ["--compression", "lossless", "-o", tmp_path / "a.tiff"]
    done = cli("normalize", slide_path, *options, preexec_fn=limit)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "cannot write" in done.stderr
    assert names(tmp_path) == []


def test_twin_runs_on_one_output_all_end_with_the_right_store(result, slide_path, tmp_path):
    def run(block_size):
        return wsiproc.run(slide_path, tmp_path / "a.zarr", block_size=block_size).summary

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(run, [1, 1024, 1])) == [result.summary] * 3
    assert files_of(tmp_path / "a.zarr") == files_of(result.path) and names(tmp_path) == ["a.zarr"]


def test_a_run_whose_store_was_replaced_under_it_can_write_no_more(result, slide_path, tmp_path):
    def rival(name, done, total):
        wsiproc.run(slide_path, tmp_path / "a.zarr", overwrite=True)

    with pytest.raises(wsiproc.OutputError, match="another run"):
        wsiproc.run(slide_path, tmp_path / "a.zarr", seed=1, progress=rival, **SMALL_BLOCKS)
    assert files_of(tmp_path / "a.zarr") == files_of(result.path)


def test_a_slide_that_changes_during_the_run_is_not_finished(slide_path, tmp_path):
    path = shutil.copy(slide_path, tmp_path / "a.tiff")
    with pytest.raises(wsiproc.SlideError, match="changed"):
        wsiproc.run(path, tmp_path / "a.zarr", progress=lambda *_: os.utime(path, (1, 1)))
    with pytest.raises(wsiproc.FormatError, match="unfinished"):
        wsiproc.open_result(tmp_path / "a.zarr")


def test_overwrite_spares_what_a_user_put_into_a_store(small, tmp_path):
    store = Path(wsiproc.run(small, tmp_path / "a.zarr").path)
    roi = write_roi(store / "labels/mine.geojson", [rectangle(0, 0, 400, 400)])
    for options, cause in (({"roi": roi}, "holds one"), ({"seed": 1}, "added.*labels/mine")):
        with pytest.raises(wsiproc.OutputError, match=cause):
            wsiproc.run(small, store, overwrite=True, **options)
    assert roi.exists()


@pytest.mark.parametrize("name", ["a.tiff", "a.png", "a.jpg"])
def test_an_output_that_was_cut_short_is_not_taken_for_finished(small, tmp_path, name):
    wsiproc.normalize(small, tmp_path / name, workers=1)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[:-999])
    assert wsiproc.check(tmp_path)[0].notes == ("it is cut short",)
    wsiproc.normalize(small, tmp_path / name, workers=1)
    assert (tmp_path / name).read_bytes() == content


def test_the_slower_of_two_twins_on_one_file_ends_well(slide_path, tmp_path):
    def twin(name, done, total):
        wsiproc.normalize(slide_path, tmp_path / "a.tiff")

    (record,) = wsiproc.normalize_many(
        slide_path, tmp_path / "a.tiff", progress=twin, **SMALL_BLOCKS
    )
    assert record.status == "skipped" and names(tmp_path) == ["a.tiff"]


def test_the_slower_of_twins_that_replace_one_store_leaves_it_alone(small, tmp_path, monkeypatch):
    store, moved = tmp_path / "a.zarr", []
    expected = files_of(wsiproc.run(small, store).path)

    def second(new, target):
        """It has passed every check by the time that the first swaps their shared folder in."""
        swap_in(new, target)
        monkeypatch.setattr("wsiproc.core.files.move", lambda a, b: (moved.append(a), a.replace(b)))
        swap_in(new, target)

    monkeypatch.setattr("wsiproc.outputs.store.swap_in", second)
    wsiproc.run(small, store, overwrite=True)
    assert store not in moved and files_of(store) == expected and names(tmp_path) == ["a.zarr"]


def test_a_run_that_only_skips_does_not_stop_a_replacement(result, slide_path, tmp_path):
    store = tmp_path / "a.zarr"
    wsiproc.run(slide_path, store, seed=1)

    def skip(name, done, total):
        assert wsiproc.run_many(slide_path, store, seed=1)[0].status == "skipped"

    wsiproc.run(slide_path, store, overwrite=True, progress=skip, **SMALL_BLOCKS)
    assert files_of(store) == files_of(result.path)
