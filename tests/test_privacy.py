"""No byte of any output says where a slide is kept, what it is called or what its scanner noted."""

import base64
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import PngImagePlugin

import wsiproc
from tests.builders import (
    cli,
    damage_tile,
    files_of,
    halved,
    rectangle,
    save_image,
    summary_rows,
    write_ome_zarr,
    write_roi,
    write_tiff,
)

MARK = "QZX7MARK"


@pytest.fixture(scope="module")
def listed(small, tmp_path_factory):
    """A list of slides, good and bad in every way, with the marker wherever it can be."""
    folder = tmp_path_factory.mktemp("private") / f"{MARK} (1950){'' if os.name == 'nt' else ':'} é"
    folder.mkdir()
    at = lambda name: folder / f"{MARK}_{name}"  # noqa: E731
    aperio = f"Aperio Image Library v12\n{MARK}|AppMag = 20|MPP = 0.5|Patient = {MARK}"
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", MARK)
    write_tiff(at("good.svs"), small, description=aperio, software=MARK, compression="jpeg")
    save_image(at("good.png"), small[::-1], pnginfo=text)
    write_ome_zarr(at("good.zarr"), small[:, ::-1], name=MARK)
    damage_tile(at("good.svs"), at("tile.svs"), 4, 4)
    at("cut.svs").write_bytes(at("good.svs").read_bytes()[:9000])
    at("junk.png").write_text(MARK)
    at("other.vsi").write_text(MARK)
    save_image(at("blank.png"), np.full_like(small, 240))
    with tifffile.TiffWriter(at("two.ome.tiff")) as writer:
        for number in (1, 2):
            writer.write(small, metadata={"Name": f"{MARK} ({number}): x"})
    (write_ome_zarr(at("lost.zarr"), *halved(small, 1)) / "0/1/2/2").unlink()
    attributes = write_ome_zarr(at("odd.zarr"), small) / ".zattrs"
    attributes.write_text(attributes.read_text().replace('"path": "0"', f'"path": "{MARK}"'))
    write_roi(at("far.geojson"), [rectangle(9000, 0, 9100, 99)])
    at("junk.geojson").write_text(f'{{"type": "Polygon", "coordinates": [[["{MARK}"]]]}}')
    rows = [(path.name, "") for path in sorted(folder.iterdir()) if path.suffix != ".geojson"]
    rows += [(f"{MARK}_absent.svs", ""), (f"../{folder.name}", ""), (f"memory://{MARK}/a.zarr", "")]
    rows += [(at("good.svs").name, f"{MARK}_{r}.geojson") for r in ("far", "junk", "absent")]
    lines = [f"{path},case-{index},{roi}" for index, (path, roi) in enumerate(rows)]
    at("list.csv").write_text("\n".join(["path,name,roi", *lines]), encoding="utf-8")
    return at("list.csv")


def assert_no_trace(folder):
    files = files_of(folder)
    assert files
    for name, content in files.items():
        embedded = map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content))
        for part in (name.encode(), content, *embedded):
            assert MARK.lower().encode() not in part.lower(), (name, content[:2000])


@pytest.mark.parametrize(
    "command",
    [
        ["run"],
        ["run", "--ngff", "0.5", "--skip-bad-tiles", "--level", "1"],
        ["fit"],
        ["tiles", "--images", "--target", f"{MARK}_good.png"],
        ["tiles", "--coords", f"{MARK}_coords"],
        *(
            ["normalize", "--format", kind, "--target", f"{MARK}_good.png"]
            for kind in ("tiff", "ome.tiff", "zarr", "png", "jpg")
        ),
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("relative", [False, True])
def test_no_output_holds_the_marker(listed, tmp_path, command, relative):
    out = listed.parent / f".out-{tmp_path.name}"  # So its own path has the marker too.
    if "--coords" in command:
        (listed.parent / command[-1]).mkdir(exist_ok=True)
        for index in range(9):
            (listed.parent / command[-1] / f"case-{index}.csv").write_text("x,y\n1,z\n")
    paths = [listed.name, "-o", out.name] if relative else [listed, "-o", out]
    done = cli(command[0], *paths, *command[1:], cwd=listed.parent)
    assert done.returncode == 1 and MARK in done.stderr and "Traceback" not in done.stderr
    rows = summary_rows(out).values()
    assert all(len(row["error"]) > 15 for row in rows if row["status"] == "failed")
    assert_no_trace(out)


def test_nor_does_anything_that_is_made_from_them(listed, tmp_path):
    out, good = listed.parent / ".results", listed.with_name(f"{MARK}_good.svs")
    records = wsiproc.run_many(listed, out)
    assert MARK in records[0].source and MARK in records[0].error
    wsiproc.run_many(listed, out, seed=1)
    stores = sorted(record.output for record in records if record.status == "done")
    wsiproc.report(stores[0], tmp_path / "slide.html", slides=listed)
    wsiproc.export(stores[0], tmp_path / "regions.geojson")
    wsiproc.export(stores[0], tmp_path / "stains.json")
    shutil.rmtree(Path(stores[1], "labels"))
    for name, results in {"folder": out, "records": records}.items():
        wsiproc.report(results, tmp_path / f"{name}.html", slides=listed)
    wsiproc.fit([good, listed.with_name(f"{MARK}_good.png")]).save(tmp_path / "pooled.json")
    wsiproc.fit_normalizer(good, good).save(tmp_path / "normalizer.json")
    (tmp_path / "one.csv").write_text(f"path,name\n{good},case\n", encoding="utf-8")
    wsiproc.tiles(tmp_path / "one.csv").save_table(tmp_path / "one.csv", overwrite=True)
    assert_no_trace(tmp_path)
    assert_no_trace(out)


def test_a_fault_of_our_own_leaks_nothing_either(listed, tmp_path, monkeypatch):
    monkeypatch.setattr("wsiproc.verbs.fit.fit_views", lambda *_: {}[f"a) {MARK}\n"])
    wsiproc.fit_many(listed, tmp_path)
    assert "KeyError" in (tmp_path / "summary.csv").read_text()
    assert_no_trace(tmp_path)


def test_without_a_name_only_the_files_own_is_kept(listed, tmp_path):
    shutil.copy(listed.with_name(f"{MARK}_junk.png"), listed.with_name(".junk.png"))
    wsiproc.run_many(listed.with_name(".junk.png"), tmp_path)
    assert summary_rows(tmp_path)[".junk"]["error"].startswith(".junk.png: not a slide")
    assert_no_trace(tmp_path)


@pytest.mark.parametrize("was_killed", [False, True])
def test_the_next_run_takes_the_paths_out_of_a_folder_of_format_1(small, tmp_path, was_killed):
    out = shutil.copytree(Path(__file__).parent / "formats/1/cohort", tmp_path / "out")
    assert b"ward-7/a.png" in (out / "summary.csv").read_bytes()
    for name in ("summary.csv", ".wsiproc-records/.begun") * was_killed:
        (out / name).unlink()
    wsiproc.write_tiles(small, out)
    assert not any(b"ward-7" in content for content in files_of(out).values())
    rows = summary_rows(out)
    assert (rows["one"]["tiles"], rows["bad"]["status"], len(rows)) == ("3", "failed", 3)
