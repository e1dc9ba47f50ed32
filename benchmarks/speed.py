"""Time every public entry point, beside its yardstick and its floor.

    python -m benchmarks.speed [PART ...] [--gigapixels 1.6] [--repeats 3] [--squidpy PYTHON]

It needs 10 GB in the temporary folder, and a machine that is doing nothing else. The part `tiles`
needs the peers of requirements-peers.txt.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import entry_points
from benchmarks.big_slides import RECIPES
from benchmarks.clusters import clusters
from benchmarks.functions import functions
from benchmarks.tiles import main as tile_datasets
from benchmarks.whole_slides import beside_squidpy, whole_slides

PARTS = ["slides", "commands", "numpy", "calls", "functions", "cluster", "tiles"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--gigapixels", type=float, default=1.6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--slide", action="append", choices=RECIPES, help="only this kind of slide")
    parser.add_argument("--squidpy", metavar="PYTHON", help="an interpreter that has Squidpy")
    options = parser.parse_args()
    parts = set(options.parts or ([] if options.squidpy else PARTS))
    if parts - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "slides" in parts:
            whole_slides(folder, options.gigapixels, options.repeats, options.slide)
        if options.squidpy:
            beside_squidpy(folder, options.gigapixels, options.squidpy)
        if "functions" in parts:
            functions(folder, options.gigapixels, options.repeats)
        if "cluster" in parts:
            clusters(folder, options.gigapixels, options.repeats)
        if parts & {"commands", "numpy", "calls"}:
            slides = entry_points.inputs(folder, options.gigapixels)
        if "commands" in parts:
            entry_points.commands(folder, slides)
        if "numpy" in parts:
            entry_points.numpy_calls(slides)
        if "calls" in parts:
            entry_points.slide_calls(folder, slides)
    if "tiles" in parts:
        tile_datasets(["items", "start"])


if __name__ == "__main__":
    main()
