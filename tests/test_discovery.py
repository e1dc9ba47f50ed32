"""Folders and slide lists."""

import shutil

import pytest

import wsiproc
from tests.builders import save_image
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
