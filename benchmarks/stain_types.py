"""How often a slide's stain type is told, and how little a lamp's colour changes its classes.

`python -m benchmarks.stain_types [FOLDER]` takes the public data, or a folder of Pathology Atlas
slides that are named `CASE_IMAGE.tiff`: the image's name gives the stain.
"""

import sys
from pathlib import Path

import numpy as np

import wsiproc
from benchmarks.common import data_folder, print_table

#: The atlas's names for immunostains with DAB.
MARKERS = {"CD20", "CD34", "CHR", "CMV", "HBsAg", "OSKARCK", "SYN", "cerbB2", "trypsin"}
#: Green and black, so model-labelled as a silver stain whatever their names say.
MISNAMED = {"EAS28_HE1", "EAS28_HE2"}
PUBLIC = {
    "other": "hard/pas.tiff hard/giemsa.tiff",
    "hdab": "hard/cytokeratin.tiff ihc/*.png ihc/ki67/*.jpg ihc/deepliif/* artifacts/*/*ihc.png",
    "he": "slides/* hard/* scanners/* he/[cs]*/* blood/*.png blood/pure/* blood/labelled/images/* "
    "bksvd_reference/*.jpg ink/pen_[gr]* ink/unlabelled/[dtw]* "
    "artifacts/[ft]*/* artifacts/*/*he.png",
}
CASTS = ((0.8, 1, 1), (1, 0.8, 1), (1, 1, 0.8), (1, 0.93, 0.82), (0.55, 0.55, 0.55))


def stated_type(path):
    if path.stem in MISNAMED:
        return "other"
    image = path.stem.rpartition("_")[2]
    return "he" if image.startswith(("HE", "case")) else "hdab" if image in MARKERS else "other"


def public_types(data):
    """The stain type of each public image of a section, but for the tiles that pen covers."""
    types = {}
    for kind, patterns in PUBLIC.items():
        for path in (path for pattern in patterns.split() for path in sorted(data.glob(pattern))):
            if "mask" not in path.name and path.suffix != ".txt":
                types.setdefault(path, kind)
    return types


def mistaken(types):
    # The type does not depend on the estimator, and this one takes no time.
    found = {path: wsiproc.fit(path, method="ruifrok").stain_type for path in types}
    return {path.name: kind for path, kind in found.items() if kind != types[path]}


def agreement(rgb):
    """Under each of `CASTS`, the percentage of pixels that keep their class."""
    images = (np.rint(rgb * np.float32(cast)).astype(np.uint8) for cast in ((1, 1, 1), *CASTS))
    plain, *cast = (wsiproc.fit(image, method="ruifrok").apply(image).classes for image in images)
    return [100 * float(np.mean(classes == plain)) for classes in cast]


def overview(path, most=20e6):
    """The finest level of at most this many pixels."""
    slide = wsiproc.open_slide(path)
    level = next((i for i, level in enumerate(slide.levels) if level.box.area <= most), -1)
    return np.asarray(slide.to_dask(level % len(slide.levels)))


def main(folder=None):
    if folder is None:
        types = public_types(data_folder())
    else:
        types = {path: stated_type(path) for path in sorted(Path(folder).glob("*.tiff"))}
    kinds, wrong = list(types.values()), mistaken(types)
    counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in PUBLIC)
    print(f"{len(types) - len(wrong)} of {len(types)} right ({counts}). Mistaken: {wrong}")
    slides = [path for path in types if path.suffix in (".tiff", ".svs")]
    shares = np.array([agreement(overview(path)) for path in slides])
    print_table(
        f"Percent of classes that equal the plain image's, on {len(slides)} slides",
        ("", *map(str, CASTS)),
        [("median", *np.median(shares, axis=0)), ("worst", *shares.min(axis=0))],
    )
    print(
        "Under 95:", *(path.name for path, row in zip(slides, shares, strict=True) if min(row) < 95)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
