"""What Windows does to open files, by errors that are injected here."""

import errno
import os
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

import wsiproc
from tests.builders import files_of, posix_only, summary_rows
from wsiproc.engine.pool import Pool


def in_use(path):
    error = PermissionError(errno.EACCES, "The process cannot access the file", str(path))
    error.winerror = 32
    return error


def deny(monkeypatch, is_denied):
    """Renames as on Windows, which also never puts a folder in another's place."""
    replace = os.replace

    def rename(source, target):
        if is_denied(Path(target)) or os.path.isdir(target):
            raise in_use(target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", rename)
    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr("time.sleep", lambda seconds: None)


@pytest.mark.parametrize(
    "call", [wsiproc.run_many, wsiproc.fit_many, wsiproc.normalize_many, wsiproc.write_tiles]
)
def test_a_virus_scanner_that_holds_each_file_for_a_moment_stops_nothing(
    small, tmp_path, monkeypatch, call
):
    call(small, tmp_path / "clean", workers=1)
    tries = Counter()

    def twice_in_three(target):
        tries[target] += 1
        return tries[target] % 3

    deny(monkeypatch, twice_in_three)
    for options in ({"seed": 1}, {"overwrite": True}):
        assert call(small, tmp_path / "out", workers=1, **options)[0].status == "done"
    (name,) = (path.name for path in (tmp_path / "clean").glob("image_0*"))
    clean, out = (
        {key: data for key, data in files_of(tmp_path / folder).items() if key.startswith(name)}
        for folder in ("clean", "out")
    )
    assert out == clean and not list(tmp_path.glob("out/*.partial"))


def test_an_empty_folder_can_become_a_store(small, tmp_path, monkeypatch):
    (tmp_path / "a.zarr").mkdir()
    deny(monkeypatch, lambda target: False)
    assert wsiproc.run(small, tmp_path / "a.zarr").summary["pixels"]["tissue"]


@pytest.mark.parametrize("name", ["a.zarr", "a.tiff"])
def test_an_output_that_a_viewer_holds_open_stays_whole(small, tmp_path, monkeypatch, name):
    output = tmp_path / name
    wsiproc.normalize(small, output)
    before, attempts = files_of(tmp_path), Counter()

    def until_it_gives_up(target):
        attempts[target] += 1
        return target == output and attempts[target] < 10

    with (
        monkeypatch.context() as patch,
        pytest.raises(wsiproc.OutputError, match="open in another"),
    ):
        deny(patch, until_it_gives_up)
        wsiproc.normalize(small, output, seed=1, overwrite=True)
    assert before.items() <= files_of(tmp_path).items()
    wsiproc.normalize(small, output, seed=1, overwrite=True)
    assert list(tmp_path.iterdir()) == [output]


def test_a_summary_that_is_open_in_excel_costs_no_work(small, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(wsiproc.OutputError, match=r"summary\.csv"):
        deny(patch, lambda target: target.name == "summary.csv")
        wsiproc.run_many([small, small[::-1]], tmp_path)
    assert {r.status for r in wsiproc.run_many([small, small[::-1]], tmp_path)} == {"skipped"}
    assert len(summary_rows(tmp_path)) == 2


@posix_only
def test_ctrl_c_gets_through_while_slides_are_awaited():
    """As on Windows, the signal here wakes no thread that waits: it goes to another."""
    noticed = threading.Event()

    def slide(index):
        if index == 0:
            noticed.wait(0.3)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        late.append(not noticed.wait(5))

    def interrupt(*arguments):
        noticed.set()
        raise KeyboardInterrupt

    late, before = [], signal.signal(signal.SIGINT, interrupt)
    try:
        with Pool(2) as pool, pytest.raises(KeyboardInterrupt):
            pool.each_slide(slide, [0, 1])
    finally:
        signal.signal(signal.SIGINT, before)
    assert late == [False, False]
