"""Time, size and memory of `report` and `export`, and how well exports match their masks.

python -m benchmarks.reports [real] [gigapixel] [cohort]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely

import wsiproc
from benchmarks.big_slides import RECIPES, build_slide
from benchmarks.common import data_folder, print_table
from benchmarks.processes import WSIPROC, measure

COSTS = ["seconds", "peak memory, MB", "file, MB"]
COHORT = 1000


def costs(command, source, output, *options):
    """Of a whole process, start-up included."""
    arguments = command, source, "-o", output, "--overwrite", *options
    seconds, peak = measure(*WSIPROC, *arguments)
    return [seconds, round(peak), output.stat().st_size / 1e6]


def agreement(result, path):
    """The lowest Jaccard of any class, by GEOS's test of each pixel's centre; and the points."""
    document = json.loads(path.read_text())
    maps, step = result.maps(document["wsiproc"]["level"]), document["wsiproc"]["downsample"]
    lowest, points = 1.0, 0
    for feature in document["features"]:
        geometry = shapely.geometry.shape(feature["geometry"])
        assert geometry.is_valid
        mask = getattr(maps, feature["properties"]["classification"]["name"].lower()).compute()
        y, x = (np.indices(mask.shape) + 0.5) * step
        shapely.prepare(geometry)
        inside = shapely.contains_xy(geometry, x, y)
        lowest = min(lowest, np.sum(inside & mask) / np.sum(inside | mask))
        points += shapely.get_num_coordinates(geometry)
    return [document["wsiproc"]["level"], f"{points:,}", f"{lowest:.4f}"]


def real_results(folder):
    records = wsiproc.run_many(data_folder() / "slides", folder / "real")
    return [(record, wsiproc.open_result(record.output)) for record in records]


def real(folder):
    reports, exports = [], []
    for record, result in real_results(folder):
        page, regions = folder / "report.html", folder / "regions.geojson"
        alone = costs("report", result.path, page)
        with_slide = costs("report", result.path, page, "--slides", record.source)
        reports.append([record.name, *alone, with_slide[0], with_slide[2]])
        exported = costs("export", result.path, regions)
        exports.append([record.name, *exported, *agreement(result, regions)])
    print_table("Report", ["slide", *COSTS, "seconds with --slides", "its file, MB"], reports)
    print_table("Export", ["slide", *COSTS, "level", "points", "lowest Jaccard"], exports)


def gigapixel(folder):
    """Congested spleen from edge to edge: the most intricate masks among the real slides."""
    rows = []
    for gigapixels in (0.25, 1):
        slide, store = folder / "big.tiff", folder / "big.zarr"
        pixels = build_slide(slide, RECIPES["all tissue"], gigapixels)
        wsiproc.run(slide, store, overwrite=True)
        for command, name, *options in [
            ("report", "report.html"),
            ("report", "report.html", "--slides", slide),
            ("export", "regions.geojson"),
            ("export", "regions.geojson", "--mpp", "8", "--min-area", "1000"),
            ("export", "regions.geojson", "--level", "3"),
        ]:
            title = " ".join([command, *(part for part in options if part != slide)])
            rows.append([pixels / 1e9, title, *costs(command, store, folder / name, *options)])
    print_table("Large results", ["gigapixels", "command", *COSTS], rows)


def cohort(folder):
    """Stores whose contents are links to those of the real slides' results."""
    stores = [Path(result.path) for _, result in real_results(folder)]
    for index in range(COHORT):
        (copy := folder / f"cohort/slide_{index}.zarr").mkdir(parents=True)
        for part in stores[index % len(stores)].iterdir():
            (copy / part.name).symlink_to(part)
    row = [COHORT, *costs("report", folder / "cohort", folder / "cohort.html")]
    print_table("Cohort report", ["slides", *COSTS], [row])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (real, gigapixel, cohort)}
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
