"""`wsiproc tiles`."""

import csv
import sys

import numpy as np
import pytest
from PIL import Image

import wsiproc
from wsiproc.cli import main
from wsiproc.synthetic import write_slide


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, small):
    """Runs in a folder that holds `a.tiff`, and returns the exit code and all that was printed."""
    monkeypatch.chdir(tmp_path)
    write_slide("a.tiff", small)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["wsiproc", "tiles", "--size", "128", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_table_fit_and_images_are_the_dataset_s(command, tmp_path):
    assert command("a.tiff", "-o", "out", "--images", "--normalize", "--max-blood", "0.1")[0] == 0
    expected = wsiproc.tiles("a.tiff", 128, normalize=True, max_blood=0.1)
    folder = tmp_path / "out/a.tiles"
    rows = read_csv(folder / "tiles.csv")
    assert len(rows) == len(list(folder.glob("images/*"))) > 2
    for row, item in zip(rows, expected, strict=True):
        np.testing.assert_array_equal(Image.open(folder / row["image"]), item["rgb"])
    again = wsiproc.tiles("a.tiff", 128, fit="out", coords="out")
    np.testing.assert_array_equal(again.table, expected.table)
    assert again.fits == expected.fits


def test_one_bad_slide_does_not_stop_the_rest(command, tmp_path, small):
    (tmp_path / "bad.svs").write_bytes(b"not a slide")
    write_slide("=summary.tiff", small[::-1])
    write_slide("blank.tiff", np.full_like(small, 240))
    code, printed = command(".", "-o", "out")
    assert code == 1
    assert "Traceback" not in printed
    summary = {row["name"]: row for row in read_csv(tmp_path / "out/summary.csv")}
    statuses = {name: row["status"] for name, row in summary.items()}
    assert statuses == {"'=summary": "done", "a": "done", "bad": "failed", "blank": "done"}
    rows = read_csv(tmp_path / "out/=summary.tiles/tiles.csv")
    assert {row["name"] for row in rows} == {"'=summary"}
    assert (summary["'=summary"]["tiles"], summary["blank"]["tiles"]) == (str(len(rows)), "0")
    assert not list(tmp_path.glob("out/*/images"))


def test_running_again_skips_refuses_or_replaces(command, tmp_path):
    folder = tmp_path / "out/a.tiles"
    command("a.tiff", "-o", "out", "--images", "--format", "jpg")
    before = contents(folder)
    assert "already finished" in command("a.tiff", "-o", "out", "--images", "--format", "jpg")[1]
    code, printed = command("a.tiff", "-o", "out", "--stride", "64")
    assert (code, "--overwrite" in printed, contents(folder)) == (1, True, before)
    assert command("a.tiff", "-o", "out", "--stride", "64", "--overwrite")[0] == 0
    assert not (folder / "images").exists()
    assert any(int(row["x"]) % 128 for row in read_csv(folder / "tiles.csv"))


@pytest.mark.parametrize("theirs", ["notes.txt", "images/best.png", "tiles.csv", "everything"])
def test_nothing_of_a_user_s_is_overwritten(command, tmp_path, theirs):
    folder = tmp_path / "out/a.tiles"
    if theirs == "everything":
        folder.mkdir(parents=True)
    else:
        command("a.tiff", "-o", "out", "--images")
    (folder / theirs).write_text("mine")
    before = contents(folder)
    assert command("a.tiff", "-o", "out", "--overwrite")[0] == 1
    assert contents(folder) == before


def test_a_full_disk_leaves_no_output_and_keeps_the_old_one(command, tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    command("a.tiff", "-o", "old")
    before = contents(tmp_path / "old/a.tiles")
    monkeypatch.setattr(Image.Image, "save", full)
    for output in ("new", "old"):
        code, printed = command("a.tiff", "-o", output, "--images", "--overwrite")
        assert (code, "No space left" in printed) == (1, True)
    assert {path.name for path in tmp_path.glob("new/*")} == {"summary.csv", ".wsiproc-records"}
    assert contents(tmp_path / "old/a.tiles") == before


def test_a_dry_run_writes_nothing_and_shards_share_the_slides(command, tmp_path, small):
    write_slide("b.tiff", small[::-1])
    code, printed = command(".", "-o", "out", "--images", "--dry-run")
    assert (code, "2 planned" in printed, (tmp_path / "out").exists()) == (0, True, False)
    command(".", "-o", "out", "--shard", "2/2")
    assert [row["status"] for row in read_csv(tmp_path / "out/summary.csv")] == ["pending", "done"]


@pytest.mark.parametrize(
    "wrong", [["--stride", "0"], ["--format", "jpg"], ["--normalize"], ["--max-blood", "25"]]
)
def test_wrong_usage_is_one_line_before_any_work(command, tmp_path, wrong):
    code, printed = command("a.tiff", "-o", "out", *wrong)
    assert (code, len(printed.splitlines()), (tmp_path / "out").exists()) == (2, 1, False)
