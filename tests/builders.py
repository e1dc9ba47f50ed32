"""Small files of the kinds that users bring, and ways to compare outputs."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
import zarr
from PIL import Image

import wsiproc

APERIO = "Aperio Image Library v12\ntest|AppMag = 20|MPP = 0.5|Patient = Jane Roe"
COMMAND = [sys.executable, "-m", "wsiproc"]
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, pipes or names")


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write_tiff(path, *levels, tile=(64, 64), **options):
    """Levels in the main chain of directories, as OpenSlide wants them."""
    options = {"photometric": "rgb", "metadata": None, **options}
    with tifffile.TiffWriter(path) as writer:
        for index, level in enumerate(levels):
            reduced = index > 0 and "description" not in options
            writer.write(level, tile=tile, subfiletype=int(reduced), **options)
    return path


def write_sparse(path, rgb, keep, tile=256, **options):
    """A TIFF in which the tiles for which `keep(column, row)` is false have no bytes."""
    write_tiff(path, rgb, tile=(tile, tile), **options)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages.first
        kept = [keep(column, row) for row, column in np.ndindex(page.chunked[:2])]
        for tag in (page.tags["TileOffsets"], page.tags["TileByteCounts"]):
            tag.overwrite(np.multiply(tag.value, kept).tolist())
    return path


def cropped_by_qupath(path):
    """A sparse TIFF as if it were MIRAX or Leica, from whose scanned bounds QuPath counts."""
    slide = wsiproc.open_slide(path)
    slide.qupath_origin = slide.bounds[:2]
    return slide


def damage_tile(source, path, column, row, how="zero"):
    """Copy a TIFF with one tile of level 0 zeroed, or cut to half its bytes."""
    shutil.copy(source, path)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages.first
        index, sizes = row * page.chunked[1] + column, list(page.databytecounts)
        if how == "zero":
            tiff.filehandle.seek(page.dataoffsets[index])
            tiff.filehandle.write(bytes(sizes[index]))
        else:
            sizes[index] //= 2
            page.tags["TileByteCounts"].overwrite(sizes)
    return path


def write_roi(path, *polygons):
    """Each polygon is a list of rings."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[*r, r[0]] for r in rings]},
            "properties": {"objectType": "annotation"},
        }
        for rings in polygons
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def rectangle(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def save_image(path, rgb, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path, **options)
    return path


def whole(slide, level=0):
    info = slide.levels[level]
    return slide.read(0, 0, info.width, info.height, level)


def openslide_pixels(path, level=0):
    with openslide.OpenSlide(path) as slide:
        image = slide.read_region((0, 0), level, slide.level_dimensions[level])
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def files_of(folder):
    """Every file's bytes by its relative name."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def assert_same_values(first, second):
    """Two stores hold the same arrays, as zarr reads them, in whatever format."""

    def arrays(path):
        root = zarr.open_group(str(path), mode="r")
        datasets = root.attrs.get("ome", root.attrs)["multiscales"][0]["datasets"]
        groups = ["", *(f"labels/{n}/" for n in ("classes", "anomaly") if f"labels/{n}" in root)]
        return {key: root[key][:] for key in (g + d["path"] for g in groups for d in datasets)}

    ours, theirs = arrays(first), arrays(second)
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_array_equal(ours[key], theirs[key], err_msg=key)


class Stop(BaseException):
    """Ends a run as Ctrl-C does."""


def stop_after(blocks):
    """A progress callback that interrupts a run."""
    seen = []

    def progress(name, done, total):
        seen.append(done)
        if len(seen) >= blocks:
            raise Stop

    return progress


def cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require(found, what):
    """Skip a test whose outside tool is missing, except in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


def write_ome_zarr(path, *levels, chunk=128, fill=0, version=2, name=None, steps=None, **options):
    """A `cyx` image as zarr writes it: chunks of nothing but the fill value are left out."""
    group = zarr.open_group(str(path), mode="w", zarr_format=version)
    datasets = []
    for index, level in enumerate(levels):
        data, chunks = np.moveaxis(level, -1, 0), (1, chunk, chunk)
        keys = {"name": "v2" if version == 2 else "default", "separator": "/"}
        group.create_array(
            str(index),
            data=data,
            chunks=chunks,
            fill_value=fill,
            chunk_key_encoding=keys,
            **options,
        )
        size = 0.5 * (steps[index] if steps else 2**index)
        scale = [{"type": "scale", "scale": [1, size, size]}]
        datasets.append({"path": str(index), "coordinateTransformations": scale})
    axes = [{"name": "c"}, *({"name": axis, "unit": "micrometer"} for axis in "yx")]
    ome = {"multiscales": [{"name": name, "axes": axes, "datasets": datasets}]}
    group.attrs.update(ome if version == 2 else {"ome": ome})
    return path


def halved(rgb, times):
    """The image and so many levels above it."""
    return [np.asarray(Image.fromarray(rgb).reduce(2**level)) for level in range(times + 1)]


def summary_rows(folder):
    with (folder / "summary.csv").open(encoding="utf-8", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def all_maps(result):
    """Every map of every level, as wsiproc reads them."""
    result = wsiproc.open_result(result)
    levels = (vars(result.maps(level)).values() for level in range(len(result.shapes)))
    return [m.compute(scheduler="sync").tobytes() for maps in levels for m in maps if m is not None]


def edit_in_place(path, at, content):
    """Change some bytes, and put the file's times back."""
    before = os.stat(path)  # noqa: PTH116
    time.sleep(0.02)  # Past a tick of the file system's clock.
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
