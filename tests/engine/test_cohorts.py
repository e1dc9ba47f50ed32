"""Many slides into one folder."""

import csv
import subprocess

import numpy as np
import pytest

import wsiproc
from tests.builders import COMMAND, files_of, rectangle, save_image, write_roi


@pytest.fixture
def folder(small, tmp_path):
    for index, name in enumerate(["a.png", "=b.PNG", "sub/a.png"]):
        save_image(tmp_path / "in" / name, np.roll(small, 50 * index, axis=0), compress_level=0)
    return tmp_path / "in"


def table(output):
    with (output / "summary.csv").open(encoding="utf-8", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def test_one_bad_slide_does_not_stop_the_rest(folder, small, tmp_path):
    (folder / "broken.svs").write_bytes(b"II*\0junk")
    save_image(folder / "blank.png", np.full_like(small, 240))
    records = {r.name: r for r in wsiproc.run_many(folder, tmp_path / "out", source_mpp=0.5)}
    statuses = {"=b": "done", "a": "done", "blank": "failed", "broken": "failed", "sub/a": "done"}
    assert {name: record.status for name, record in records.items()} == statuses
    rows, alone = (
        table(tmp_path / "out"),
        wsiproc.run(folder / "a.png", tmp_path / "a.zarr", source_mpp=0.5),
    )
    assert files_of(tmp_path / "out/a.zarr") == files_of(alone.path)
    assert [row["status"] for row in rows.values()] == list(statuses.values())
    assert "no tissue" in rows["blank"]["error"] and "broken.svs" in rows["broken"]["error"]
    assert float(rows["a"]["blood_mm2"]) == pytest.approx(
        alone.summary["area_mm2"]["blood"], rel=1e-5
    )
    assert float(rows["a"]["stain_2_green"]) == pytest.approx(
        alone.fit.stain_matrix[1, 1], rel=1e-5
    )
    assert "'=b" in rows, "a spreadsheet must not run a file's name"


@pytest.mark.parametrize("call", [wsiproc.run_many, wsiproc.normalize_many, wsiproc.fit_many])
def test_a_rerun_skips_what_is_finished_and_keeps_its_figures(folder, small, call):
    output = folder / "out"
    call(folder, output)
    before = table(output)
    save_image(folder / "new.png", small)
    assert [r.status for r in call(folder, output)] == ["skipped", "skipped", "done", "skipped"]
    assert table(output)["a"] == before["a"] | {"status": "skipped"}
    assert before["a"]["stain_1"] == "hematoxylin"


def test_clashing_names_are_refused_before_any_work(folder, small, tmp_path):
    with pytest.raises(wsiproc.OutputError, match="would both be written"):
        wsiproc.run_many([folder / "a.png", folder / "sub/a.png"], tmp_path / "out")
    save_image(folder / "A.jpg", small)
    with pytest.raises(wsiproc.OutputError, match="would both be written"):
        wsiproc.run_many(folder, tmp_path / "out")
    with pytest.raises(wsiproc.UsageError, match="give a folder"):
        wsiproc.run_many(folder, tmp_path / "out.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_users_own_summary_is_not_replaced(folder):
    (folder / "summary.csv").write_text("my notes")
    with pytest.raises(wsiproc.OutputError, match=r"summary\.csv"):
        wsiproc.run_many(folder / "a.png", folder, overwrite=True)
    assert (folder / "summary.csv").read_text() == "my notes"


def test_a_list_gives_each_slide_its_name_resolution_and_roi(folder, tmp_path):
    write_roi(folder / "left.geojson", [rectangle(0, 0, 320, 560)])
    (folder / "list.csv").write_text(
        "path,name,source_mpp,roi\na.png,one,0.25,left.geojson\nsub/a.png,two,,\n"
    )
    one, two = wsiproc.run_many(folder / "list.csv", tmp_path / "out", source_mpp=0.5)
    assert (one.summary["mpp"], one.summary["pixels"]["outside"]) == (0.25, 320 * 560)
    assert (two.summary["mpp"], two.summary["pixels"]["outside"]) == (0.5, 0)
    assert wsiproc.open_result(tmp_path / "out/two.zarr").mpp == 0.5


def test_a_dry_run_writes_nothing_and_estimates_the_size(result, slide_path, tmp_path):
    (record,) = wsiproc.run_many(slide_path, tmp_path / "out", dry_run=True)
    assert (record.status, record.summary["mpp"]) == ("planned", 0.5)
    assert record.output == f"{tmp_path}/out/section.zarr" and not list(tmp_path.iterdir())
    assert 0.5 < record.estimated_bytes / sum(map(len, files_of(result.path).values())) < 4


@pytest.mark.parametrize("first", [0, 1])
def test_shards_split_the_cohort_counting_from_0_or_1(folder, tmp_path, first):
    plans = [wsiproc.fit_many(folder, tmp_path, shard=(first + i, 2), dry_run=True) for i in (0, 1)]
    assert sorted(record.name for plan in plans for record in plan) == ["=b", "a", "sub/a"]
    with pytest.raises(wsiproc.UsageError, match="I/N"):
        wsiproc.fit_many(folder, tmp_path, shard="3/2")


def test_shards_share_a_folder_and_leave_one_complete_summary(folder, tmp_path):
    wsiproc.run_many(folder, tmp_path / "out", shard="1/4")
    assert [row["status"] for row in table(tmp_path / "out").values()] == [
        "done",
        "pending",
        "pending",
    ]
    command = [*COMMAND, "run", folder, "-o", tmp_path / "out", "--shard"]
    processes = [subprocess.Popen([*command, f"{index}/4"]) for index in (2, 3, 4)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert [row["status"] for row in table(tmp_path / "out").values()] == ["done"] * 3


def test_a_folder_of_photos_is_normalised_in_the_format_asked_for(folder, small, tmp_path):
    records = wsiproc.normalize_many(
        folder, tmp_path / "out", small, method="linpict", format="png"
    )
    assert [record.status for record in records] == ["done"] * 3
    source = wsiproc.open_slide(folder / "sub/a.png").thumbnail()
    expected = wsiproc.fit_normalizer(source, small, method="linpict")(source)
    np.testing.assert_array_equal(
        wsiproc.open_slide(tmp_path / "out/sub/a.png").thumbnail(), expected
    )


def test_a_refused_run_and_another_command_lose_no_figures(folder, tmp_path):
    wsiproc.normalize_many(folder, tmp_path / "out")
    before = table(tmp_path / "out")
    for dry_run in (True, False):
        refused = wsiproc.normalize_many(folder, tmp_path / "out", seed=1, dry_run=dry_run)
        again = wsiproc.normalize_many(folder, tmp_path / "out", dry_run=dry_run)
        assert [{r.status for r in records} for records in (refused, again)] == [
            {"failed"},
            {"skipped"},
        ]
    wsiproc.fit_many(folder, tmp_path / "out")
    assert table(tmp_path / "out")["a"] == before["a"] | {"status": "skipped"}
    assert len((tmp_path / "out/summary.csv").read_text().splitlines()) == 7


def test_an_empty_output_is_not_the_root_folder(folder):
    with pytest.raises(wsiproc.UsageError, match="empty"):
        wsiproc.run_many(folder, "", dry_run=True)
