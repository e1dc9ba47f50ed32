"""Whether normalising invents detail or colour, for every ordered pair of some H&E slides.

`python -m benchmarks.invention [FOLDER [SHEETS]]` takes the H&E slides of `hard/`, or those of a
folder. SHEETS is a folder for pictures of each, before and after, at full resolution.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import wsiproc
from benchmarks.common import data_folder, print_table
from benchmarks.stain_types import stated_type
from tests.measures.invented_detail import (
    LIMITS,
    MEASURES,
    METHODS,
    augmented,
    by_pair,
    hard_cases,
    open_case,
    to_builtin,
)


def draw_sheets(cases, folder, side=256, rows=4):
    """Each row: a place rich in nuclei, then sent to the built-in target and to three slides."""
    folder.mkdir(parents=True, exist_ok=True)
    strips = []
    for index, case in enumerate(cases):
        nuclei = case.fit.apply(case.rgb).concentrations[..., 0].mean(axis=(1, 2))
        x, y = case.corners[np.argsort(nuclei)[len(nuclei) * 4 // 5]]
        rgb = case.slide.read(x - side // 3, y - side // 3, side, side)
        targets = [None, *(cases[(index + step) % len(cases)].fit for step in (1, 3, 7))]
        strips.append(
            np.hstack([rgb, *(wsiproc.fit_normalizer(case.fit, t)(rgb) for t in targets)])
        )
    for start in range(0, len(cases), rows):
        Image.fromarray(np.vstack(strips[start : start + rows])).save(folder / f"{start:02}.png")


def main(folder=None, sheets=None):
    if folder is None:
        cases = hard_cases(data_folder())
    else:
        paths = sorted(Path(folder).glob("*.tiff"))
        cases = [open_case(path) for path in paths if stated_type(path) == "he"]
    if refused := [case.name for case in cases if case.fit.stain_type != "he"]:
        print("Not taken for H&E, and left out:", *refused)
        cases = [case for case in cases if case.name not in refused]
    found = {("augment", "draws"): augmented(cases)}
    for method in METHODS:
        found[method, "pairs"] = by_pair(cases, method)
        found[method, "built-in"] = to_builtin(cases, method)
    print_table(
        f"{len(cases)} slides: the worst of each measure, and how many pass each limit",
        ("method", "to", "cases", *MEASURES, "over the limits"),
        [
            (*key, len(rows), *map(float, rows.max(axis=0)), (rows > LIMITS).sum(axis=0).tolist())
            for key, rows in found.items()
        ],
    )
    if sheets is not None:
        draw_sheets(cases, Path(sheets))


if __name__ == "__main__":
    main(*sys.argv[1:])
