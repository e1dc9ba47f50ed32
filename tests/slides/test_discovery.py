"""Folders and slide lists."""

import os
import shutil
import subprocess
from pathlib import Path

import openslide
import pydicom
import pytest

import wsiproc
from tests.builders import COMMAND, posix_only, save_image, write_tiff
from wsiproc.slides.discovery import find_slides


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_folder_gives_each_slide_once(tmp_path, result):
    touch(tmp_path, "A.SVS", "é 1.2.ome.tiff", "sub/A.ndpi", "notes.txt", "._A.SVS", ".git/x.png")
    touch(tmp_path, "m.mrxs", "m/Slidedat.ini", "m/Data0000.dat", "m/preview.jpg")
    touch(tmp_path, "v.vms", "v(0,1).jpg", "v_macro.jpg", "vein.jpg")
    touch(tmp_path, "rgb.zarr/.zgroup", "rgb.zarr/thumb.png", "out/old.tiff")
    shutil.copytree(result.path, tmp_path / "maps.zarr")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    entries = find_slides([tmp_path, tmp_path / "A.SVS"], exclude=tmp_path / "out")
    assert sorted(entry.name for entry in entries) == [
        "A",
        "m",
        "rgb",
        "sub/A",
        "v",
        "vein",
        "é 1.2",
    ]


def test_a_dicom_series_is_one_slide(tmp_path, data):
    (tmp_path / "case").mkdir()
    for name in ("1.dcm", "2.DCM"):
        shutil.copy(data / "formats/dicom/level.dcm", tmp_path / "case" / name)
    assert [entry.name for entry in find_slides(tmp_path)] == ["case"]
    assert wsiproc.open_slide(tmp_path / "case").levels[0].width == 1696


LISTS = {
    "plain": "path,name,source_mpp\na b.svs,é,0.25\nsub/c.svs,,\n",
    "Excel": "\ufeffPath;Name;Source MPP\r\na b.svs;é;0,25\r\n;;\r\nsub/c.svs;;\r\n\r\n",
    "tabs": "path\tname\tsource_mpp\na b.svs\té\t2.5E-01\nsub/c.svs\n",
    "titled": "sep=,\nCohort 3,,\n\nnote, NAME ,PATH,source_mpp,\n"
    '"x,y", é , "a b.svs",.25,\n,,sub/c.svs',
    "twice": "path,name,source_mpp\na b.svs,é,0.25\nsub/c.svs\n./sub/c.svs\n",
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_list_from_a_spreadsheet_gives_the_same_slides(tmp_path, kind):
    (tmp_path / "list.CSV").write_bytes(LISTS[kind].encode())
    found = [(e.source, e.name, e.source_mpp) for e in find_slides(tmp_path / "list.CSV")]
    assert found == [(tmp_path / "a b.svs", "é", 0.25), (tmp_path / "sub/c.svs", "c", None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"slide\na.svs\n", "no `path` column"),
        (b"path\n", "lists no slides"),
        (b"path,name\n,x\n", "line 2: the path is empty"),
        (b"path,source_mpp\na.svs,20x\n", "line 2: source_mpp is '20x'"),
        (b"path,source_mpp\na.svs,0,25\n", "line 2: has 3 cells for 2 columns"),
        (b"path,name\na.svs,../x\n", "would leave the output folder"),
        (b"path,name\na.svs,/tmp/x\n", "would leave the output folder"),
        (b"path,Path\na.svs,b.svs\n", "twice"),
        ("path\né.svs\n".encode("cp1252"), "not UTF-8"),
        ("path\na.svs\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_list_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(wsiproc.FormatError, match=cause):
        find_slides(tmp_path / "list.csv")


def test_files_past_their_limit_are_refused_unread(tmp_path, small):
    for name, call in {
        "list.csv": find_slides,
        "fit.json": wsiproc.load_fit,
        "roi.geojson": lambda path: wsiproc.fit(small, roi=path),
    }.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(2**30)
        with pytest.raises(wsiproc.FormatError, match="too large"):
            call(tmp_path / name)


def test_a_path_through_a_link_and_up_means_what_it_does_to_the_system(tmp_path, small):
    save_image(tmp_path / "real/slides/a.png", small)
    save_image(tmp_path / "slides/a.png", small[:50])
    touch(tmp_path, "real/lists/x")
    (tmp_path / "lists").symlink_to(tmp_path / "real/lists")
    (tmp_path / "lists/list.csv").write_text("path\n../slides/a.png\n")
    result = wsiproc.run(tmp_path / "lists/list.csv", tmp_path / "lists/../x::y.zarr")
    assert result.maps().classes.compute().shape == small.shape[:2]
    assert (tmp_path / "real/x::y.zarr").is_dir()


def test_odd_entries_do_not_stop_the_search(tmp_path):
    touch(tmp_path, "a.svs", "lost+found/b.svs", "@eaDir/a.svs/thumb.jpg")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "list.csv").write_text(
        f"path,name\na.svs,one\na.svs,two\n~nobody-here.svs\n{'x' * 999}"
    )
    assert [entry.name for entry in find_slides(tmp_path)] == ["a"]
    assert [e.name[:4] for e in find_slides(tmp_path / "list.csv")] == [
        "one",
        "two",
        "~nob",
        "xxxx",
    ]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("a.vsi", "bioformats2raw"),
        ("a.isyntax", "isyntax2raw"),
        ("a.KFB", "KFbioConverter"),
        ("a.qptiff", "bioformats2raw"),
        ("a.dzi", "tiled TIFF"),
    ],
)
def test_a_slide_that_is_not_read_fails_by_name_with_its_converter(small, tmp_path, name, remedy):
    touch(tmp_path, "in/_a_/stack1/frame_t.ets", "in/README", "in/a.xml")
    (tmp_path / "in" / name).write_bytes(b"junk")
    if name == "a.vsi":  # It is a TIFF, of previews.
        write_tiff(tmp_path / "in" / name, small)
    (record,) = wsiproc.fit_many(tmp_path / "in", tmp_path / "out")
    assert (record.name, record.status) == ("a", "failed")
    assert name in record.error and remedy in record.error


def test_slides_with_another_ending_or_none_are_read(small, tmp_path, data):
    (tmp_path / "in/case").mkdir(parents=True)
    for name in ("a.qptiff", "b", "c.scan"):
        write_tiff(tmp_path / "in" / name, small)
    for name in ("IM0001", "1.2.840.3", "DICOMDIR"):
        shutil.copy(data / "formats/dicom/level.dcm", tmp_path / "in/case" / name)
    records = wsiproc.fit_many(tmp_path / "in", tmp_path / "out")
    assert [(r.name, r.status) for r in records] == [
        (n, "done") for n in ("a", "b", "c.scan", "case")
    ]


def test_our_own_images_are_inputs_only_where_there_are_no_others(small, tmp_path, caplog):
    path = save_image(tmp_path / "a.png", small)
    wsiproc.write_tiles(path, tmp_path / "tiles", images="png")
    for kind in ("tiff", "ome.tiff", "zarr", "png", "jpg"):
        wsiproc.normalize(path, tmp_path / f"normalized/{kind}.{kind}")
    assert [entry.name for entry in find_slides(tmp_path)] == ["a"]
    assert "passed over what wsiproc wrote there: normalized/jpg and 5 more" in caplog.text
    assert len(find_slides(tmp_path / "normalized")) == 5
    assert len(find_slides(tmp_path / "tiles")) == len(list(tmp_path.glob("tiles/*/images/*")))


@posix_only
def test_a_named_pipe_holds_up_nothing(small, tmp_path, data):
    save_image(tmp_path / "in/a.png", small)
    shutil.copy(data / "formats/dicom/level.dcm", tmp_path / "in")
    for name in ("in/pipe", "in/pipe.svs", "in/pipe2.dcm"):
        os.mkfifo(tmp_path / name)
    done = subprocess.run(
        [*COMMAND, "fit", "in", "-o", "out"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.stdout.endswith("2 done, 2 failed\n") and "pipe.svs: it is a pipe" in done.stderr


@posix_only
def test_each_file_of_a_dicom_folder_is_parsed_a_fixed_number_of_times(tmp_path, data, monkeypatch):
    dataset = pydicom.dcmread(data / "formats/dicom/level.dcm")
    for series in range(6):
        dataset.SeriesInstanceUID = f"1.2.3.{series}"
        for part in range(2):
            dataset.save_as(tmp_path / f"{series}-{part}.dcm")
    seen, opener = [], openslide.OpenSlide.__init__

    def counting(self, path):
        seen.extend(Path(path).parent.iterdir())  # OpenSlide parses the whole folder.
        opener(self, path)

    monkeypatch.setattr(openslide.OpenSlide, "__init__", counting)
    slides = [wsiproc.open_slide(entry.source) for entry in find_slides(tmp_path)]
    assert (len(slides), len(seen)) == (6, 12)
    expected = wsiproc.open_slide(data / "formats/dicom").read(500, 500, 99, 99)
    assert (slides[-1].read(500, 500, 99, 99) == expected).all()
