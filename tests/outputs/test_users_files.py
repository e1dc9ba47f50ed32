"""Nothing that a user made is deleted, and a failed run takes nothing from a finished one."""

import csv
import signal
import subprocess
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr

import wsiproc
from tests.builders import (
    COMMAND,
    all_maps,
    files_of,
    posix_only,
    save_image,
    summary_rows,
    wait_for,
)


@pytest.fixture
def slides(small, tmp_path):
    for index, name in enumerate(["a.png", "=b.png"]):
        save_image(tmp_path / "in" / name, np.roll(small, 50 * index, axis=0), compress_level=0)
    return tmp_path / "in"


@pytest.mark.parametrize("name", ["case[1]", "case?", "case*"])
def test_a_name_is_no_pattern_on_an_object_store(small, name):
    root, files = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    neighbour = wsiproc.run(small, f"{root}/case1.zarr").path
    before = {key: files.cat_file(key) for key in files.find(neighbour)}
    wsiproc.run(np.tile(small, (2, 2, 1)), f"{root}/{name}.zarr", seed=1)
    replaced = wsiproc.run(small, f"{root}/{name}.zarr", overwrite=True)
    assert {key: files.cat_file(key) for key in files.find(neighbour)} == before
    assert all_maps(replaced) == all_maps(neighbour)
    assert len(files.find(root)) == 2 * len(before)


@pytest.mark.parametrize("scheme", ["", "memory:/"])
@pytest.mark.parametrize(
    "name",
    [
        *(f"{folder}notes.txt" for folder in ("", "0/", "0/0/0/", "OME/", "labels/classes/")),
        *(".notes", "2024", "7/0/0/0", "labels/nuclei/0/0/0/0"),
    ],
)
def test_overwrite_spares_a_users_file_anywhere_in_a_store(small, tmp_path, scheme, name):
    store = wsiproc.run(small[:300, :300], f"{scheme}{tmp_path}/a.zarr").path
    with fsspec.open(f"{store}/{name}", "w", auto_mkdir=True) as file:
        file.write("mine")
    with pytest.raises(wsiproc.OutputError, match=f"added.*{name}"):
        wsiproc.run(small, store, overwrite=True)
    with fsspec.open(f"{store}/{name}", "r") as file:
        assert file.read() == "mine"
    assert wsiproc.open_result(store).shapes[0] == (300, 300)


def test_a_file_managers_litter_does_not_stand_in_the_way(small, tmp_path):
    wsiproc.run(small, tmp_path / "a.zarr")
    wsiproc.write_tiles(small, tmp_path, images="png")
    for name in ("a.zarr/0/.DS_Store", "a.zarr/._0", "image_0.tiles/images/Thumbs.db"):
        (tmp_path / name).write_text("litter")
    assert wsiproc.run_many(small, tmp_path / "a.zarr", overwrite=True)[0].status == "done"
    assert wsiproc.write_tiles(small, tmp_path, overwrite=True)[0].status == "done"


@pytest.mark.parametrize("name", ["a.zarr", "a.tiff"])
def test_a_file_that_turns_up_during_the_run_is_not_replaced(small, tmp_path, name):
    wsiproc.normalize(small, tmp_path / name)
    mine = tmp_path / name / "0/notes.txt" if name == "a.zarr" else tmp_path / name
    with pytest.raises(wsiproc.OutputError):
        wsiproc.normalize(
            small, tmp_path / name, seed=1, overwrite=True, progress=lambda *_: mine.write_text("x")
        )
    assert mine.read_text() == "x"


@pytest.mark.parametrize("name", ["fit.json", "images/x256_y256.png", "images/x1_y1.png"])
def test_overwrite_spares_edits_in_a_folder_of_tiles(small, tmp_path, name):
    wsiproc.write_tiles(small, tmp_path, images="png")
    (tmp_path / "image_0.tiles" / name).write_text("mine")
    (record,) = wsiproc.write_tiles(small, tmp_path, size=128, overwrite=True)
    assert name in record.error and (tmp_path / "image_0.tiles" / name).read_text() == "mine"


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig")])
def test_a_column_that_a_user_added_to_the_summary_stays(
    slides, small, tmp_path, delimiter, encoding
):
    out = tmp_path / "out"
    wsiproc.fit_many(slides, out)
    rows = [
        {"Diagnóstico": f"{name}; grade 2", "Source": "-1.5", **row}
        for name, row in summary_rows(out).items()
    ]
    with (out / "summary.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows[::-1])
    edited = (out / "summary.csv").read_bytes()
    save_image(slides / "new.png", small)
    for _ in range(2):
        wsiproc.fit_many(slides, out)
        found = {name: (r["Diagnóstico"], r["Source"]) for name, r in summary_rows(out).items()}
        assert found == {
            "'=b": ("'=b; grade 2", "-1.5"),
            "a": ("a; grade 2", "-1.5"),
            "new": ("", ""),
        }
        assert [path.read_bytes() for path in out.glob("summary.*.csv")] == [edited]


def test_any_other_edit_of_the_summary_is_kept_beside_it(slides, tmp_path, caplog):
    wsiproc.fit_many(slides, tmp_path / "out")
    edits = [(tmp_path / "out/summary.csv").read_bytes() + b"a note\r\n", "é".encode("utf-16")]
    for edited in edits:
        (tmp_path / "out/summary.csv").write_bytes(edited)
        wsiproc.fit_many(slides, tmp_path / "out")
    assert [path.read_bytes() for path in sorted(tmp_path.glob("out/summary.*.csv"))] == edits
    assert len(summary_rows(tmp_path / "out")) == 2 and "summary.edited-2.csv" in caplog.text


@pytest.mark.parametrize("call", [wsiproc.run_many, wsiproc.normalize_many, wsiproc.write_tiles])
@pytest.mark.parametrize(
    "wrong", [{"seed": 1}, {"level": 7}, {"roi": "absent.geojson"}, {"series": 3}]
)
def test_a_refused_run_leaves_the_done_rows(slides, tmp_path, call, wrong):
    call(slides, tmp_path / "out")
    before = files_of(tmp_path / "out")
    assert {record.status for record in call(slides, tmp_path / "out", **wrong)} == {"failed"}
    assert files_of(tmp_path / "out") == before


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
@posix_only
def test_a_job_that_is_ended_leaves_a_summary(slide_path, tmp_path, ending):
    rows = "".join(f"{slide_path},{index:02}\n" for index in range(60))
    (tmp_path / "list.csv").write_text(f"path,name\n{rows}")
    out = tmp_path / "out"
    command = [*COMMAND, "run", tmp_path / "list.csv", "-o", out, "--outputs", "classes"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        wait_for((out / "05.zarr").exists)
        process.send_signal(getattr(signal, ending))
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    statuses = [row["status"] for row in summary_rows(out).values()]
    assert len(statuses) == 60 and statuses[-1] == "pending" and "failed" not in statuses
    if ending == "SIGTERM":
        assert process.returncode == 143 and "done" in statuses


def test_a_slide_that_is_out_of_reach_leaves_its_row(slides, tmp_path):
    wsiproc.run_many(slides, tmp_path / "out")
    before = summary_rows(tmp_path / "out")
    assert wsiproc.run_many(tmp_path / "unmounted/a.png", tmp_path / "out")[0].status == "failed"
    assert summary_rows(tmp_path / "out") == before


def test_a_row_is_not_done_once_its_output_is_useless(slides, tmp_path):
    wsiproc.normalize_many(slides, tmp_path / "out")
    (tmp_path / "out/a.tiff").write_bytes(b"")
    for overwrite, status in ((False, "failed"), (True, "done")):
        wsiproc.normalize_many(slides, tmp_path / "out", overwrite=overwrite)
        assert summary_rows(tmp_path / "out")["a"]["status"] == status


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_a_users_attributes_and_labels_outlast_a_repair(small, tmp_path, ngff):
    store = tmp_path / "a.zarr"
    wsiproc.run(small, store, ngff=ngff)
    zarr.open_group(store).attrs["study"] = "A"
    assert wsiproc.run(small, store, ngff=ngff, overwrite=True)
    labels = zarr.open_group(store / "labels")
    labels.create_array("mine", data=np.ones(3))
    labels.attrs["added"] = ["mine"]
    next(filter(Path.is_file, store.glob("0/?/**/0"))).unlink()
    assert wsiproc.run_many(small, store, ngff=ngff)[0].status == "done"
    root = zarr.open_group(store)
    assert (root.attrs["study"], root["labels"].attrs["added"]) == ("A", ["mine"])
    assert root["labels/mine"][:].all() and wsiproc.check(store)[0].ok
