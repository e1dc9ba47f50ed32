"""Damage copies of small slides, stores and fits, and see that wsiproc stays polite and right.

    python -m benchmarks.damage [--copies 1000] [--seed 0]

Each copy is handled in a process of its own, under a cap on time and memory. The outcome must be a
result or a `WsiprocError`, and the direct path must accept no tile that OpenSlide rejects. A
store must read as it was written or raise, and one that lost a file must be repaired by a rerun.
"""

import argparse
import multiprocessing
import os
import re
import resource
import shutil
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import openslide
import tifffile

import wsiproc
from benchmarks.common import data_folder, print_table
from tests.builders import (
    APERIO,
    all_maps,
    files_of,
    halved,
    rectangle,
    save_image,
    whole,
    write_ome_zarr,
    write_roi,
    write_tiff,
)
from wsiproc.core.geometry import Box
from wsiproc.synthetic import draw_section

SECONDS, MEMORY = 30, 4 * 2**30
NUMBERS = [0, 1, 2, 3, 7, 16, 255, 4096, 65535, 2**24, 2**31 - 1]
VALUES = ["null", "-1", "0", "1e308", "1e-300", '"x"', "[]", "{}", "true", "99999999999"]
LOSSES = {"chunk lost": Path.unlink, "chunk emptied": lambda path: path.write_bytes(b"")}
STORES = {
    "maps.zarr": wsiproc.run,
    "sharded.zarr": partial(wsiproc.run, ngff="0.5"),
    "rgb.zarr": wsiproc.normalize,
}


def originals(folder):
    rgb = draw_section(640, 560).rgb
    levels, rgb_jpeg = (rgb, rgb[::2, ::2]), {"compressionargs": {"outcolorspace": "rgb"}}
    write_tiff(folder / "jpeg.tiff", *levels, tile=(128, 128), compression="jpeg")
    write_tiff(
        folder / "aperio.svs",
        *levels,
        tile=(240, 240),
        compression="jpeg",
        description=APERIO,
        **rgb_jpeg,
    )
    write_tiff(folder / "j2k.svs", *levels, tile=(256, 256), compression=33005, description=APERIO)
    for codec in ("zlib", "lzw", "zstd"):
        write_tiff(folder / f"{codec}.tiff", *levels, tile=(128, 128), compression=codec)
    tifffile.imwrite(folder / "strips.tiff", rgb, compression="lzw", rowsperstrip=32)
    save_image(folder / "image.png", rgb)
    save_image(folder / "image.jpg", rgb)
    shutil.copy(data_folder() / "formats/dicom/level.dcm", folder)
    for name in ("rgb.ome.tiff", "rgb.zarr", "normalizer.json"):
        wsiproc.normalize(rgb, folder / name)
    wsiproc.run(rgb, folder / "sharded.zarr", ngff="0.5")
    wsiproc.run(rgb, folder / "maps.zarr").fit.save(folder / "fit.json")
    write_ome_zarr(folder / "theirs.zarr", *halved(rgb, 2))
    write_roi(folder / "roi.geojson", [rectangle(100, 100, 500, 400)])
    return rgb, sorted(folder.iterdir())


def damage(path, rng):
    """Damage a file, or one file of a folder, and say how."""
    if path.is_dir() and rng.random() < 0.5:
        chunks = sorted(f for f in path.rglob("*") if f.is_file() and f.name.isdigit())
        chunk, how = chunks[rng.integers(len(chunks))], rng.choice(list(LOSSES))
        LOSSES[how](chunk)
        return str(how)
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        metadata = [file for file in files if not file.name.isdigit()]
        root = [file for file in metadata if file.parent == path and file.name != ".zgroup"]
        choices = (files, metadata, root)[rng.integers(3)]
        path = choices[rng.integers(len(choices))]
    content = bytearray(path.read_bytes())
    how = rng.choice(["cut short", "zeroed", "flipped", "field changed"])
    at = int(rng.integers(len(content)))
    if how == "cut short":
        del content[at:]
    elif how == "zeroed":
        size = min(int(2 ** rng.uniform(0, 12)), len(content) - at)
        content[at : at + size] = bytes(size)
    elif how == "flipped":
        for place in rng.integers(len(content), size=rng.integers(1, 9)):
            content[place] ^= 1 << int(rng.integers(8))
    elif content[:1] == b"{":
        fields = list(re.finditer(rb'-?\d[\d.e-]*|"[^"]*"(?![\w:])|true|false', content))
        content[slice(*fields[rng.integers(len(fields))].span())] = rng.choice(VALUES).encode()
    else:
        at = _header_field(path, rng, min(len(content), 400))
        content[at : at + 4] = int(rng.choice(NUMBERS)).to_bytes(4, "little")
    path.write_bytes(content)
    return str(how)


def _header_field(path, rng, header_size):
    if path.suffix not in (".tiff", ".svs"):
        return int(rng.integers(header_size))
    with tifffile.TiffFile(path) as tiff:
        tags = [tag for page in tiff.pages for tag in page.tags]
    tag = tags[rng.integers(len(tags))]
    return tag.valueoffset if rng.random() < 0.8 else tag.offset + 4


def use(path, original, rgb, out):
    """Do with the file what a user would."""
    if path.name in ("maps.zarr", "sharded.zarr"):
        result = wsiproc.open_result(path)
        assert all_maps(result) == all_maps(original)
        wsiproc.export(result, out / "regions.geojson")
    elif path.name == "fit.json":
        assert np.isfinite(wsiproc.load_fit(path).apply(rgb).concentrations).all()
        wsiproc.run(rgb, out / "a.zarr", fit=path)
        wsiproc.fit_normalizer(rgb, path)(rgb)
    elif path.name == "normalizer.json":
        wsiproc.load_normalizer(path)(rgb)
    elif path.name == "roi.geojson":
        wsiproc.run(rgb, out / "a.zarr", roi=path)
    else:
        if path.name == "rgb.zarr":
            assert np.array_equal(*(whole(wsiproc.open_slide(each)) for each in (path, original)))
        slide = wsiproc.open_slide(path, skip_bad_tiles=True)
        if slide.reader_name.startswith("direct"):
            compare_with_openslide(slide)
        wsiproc.run(slide, out / "skipping.zarr", workers=1)
        wsiproc.normalize(path, out / "a.tiff", workers=1)


def compare_with_openslide(slide):
    for index, level in enumerate(slide.levels):
        width, height = level.tile
        for y in range(0, level.height, height):
            for x in range(0, level.width, width):
                box, unreadable = Box(x, y, width, height) & level.box, []
                ours = slide.read_level(index, box, unreadable)
                if unreadable:
                    continue
                corner = round(x * level.downsample), round(y * level.downsample)
                # Raises if OpenSlide rejects the tile.
                theirs = np.asarray(
                    openslide.OpenSlide(slide.path).read_region(corner, index, box[2:])
                )
                if index == 0 and theirs[..., 3].all():
                    np.testing.assert_array_equal(ours, theirs[..., :3])


def compare_tissue(path, original):
    """Another program's store has no checksums. What reads as white in it must have been glass."""
    found, expected = (whole(wsiproc.open_slide(each)) for each in (path, original))
    assert (expected.min(axis=-1) < 190)[(found != expected).any(axis=-1)].sum() < 128**2 / 50


def repair(path, original, rgb):
    assert not wsiproc.check(path)[0].ok
    with suppress(wsiproc.WsiprocError):
        STORES[path.name](rgb, path, workers=1)
    assert files_of(path) == files_of(original)


def child(path, original, how, rgb, out):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    warnings.simplefilter("ignore")
    try:
        try:
            use(path, original, rgb, out)
            if how in LOSSES and path.name == "theirs.zarr":
                compare_tissue(path, original)
        finally:
            if how in LOSSES and path.name in STORES:
                repair(path, original, rgb)
    except wsiproc.WsiprocError:
        os._exit(10)
    except Exception:
        (out / "traceback").write_text(traceback.format_exc(-3))
        os._exit(11)
    os._exit(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    outcomes = Counter()
    # The children fork from a process that has loaded the kernels and has no threads.
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as scratch:
        good, out = Path(scratch, "good"), Path(scratch, "out")
        good.mkdir()
        rgb, files = originals(good)
        for copy in range(options.copies):
            original = files[copy % len(files)]
            out.mkdir()
            path = out / original.name
            (shutil.copytree if original.is_dir() else shutil.copyfile)(original, path)
            how = damage(path, np.random.default_rng((options.seed, copy)))
            process = context.Process(target=child, args=(path, original, how, rgb, out))
            process.start()
            process.join(SECONDS)
            names = {0: "result", 10: "named error", 11: "traceback", None: "hang"}
            outcome = names.get(process.exitcode, "crash")
            process.kill()
            outcomes[how, outcome] += 1
            if outcome not in ("result", "named error"):
                detail = (
                    (out / "traceback").read_text() if outcome == "traceback" else process.exitcode
                )
                print(f"copy {copy}, {original.name}, {how}: {outcome}\n{detail}", file=sys.stderr)
            shutil.rmtree(out)
    kinds = ["result", "named error", "traceback", "hang", "crash"]
    rows = [
        [how, *(outcomes[how, kind] for kind in kinds)] for how in sorted({h for h, _ in outcomes})
    ]
    print_table(f"{options.copies} damaged copies", ["damage", *kinds], rows)
    sys.exit(any(outcome in kinds[2:] for _, outcome in outcomes))


if __name__ == "__main__":
    main()
