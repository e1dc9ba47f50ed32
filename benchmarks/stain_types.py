"""How often a slide's stain type is told, and how little a lamp's colour changes its classes.

`python -m benchmarks.stain_types [FOLDER]` takes the public data, or a folder of Pathology Atlas
slides that are named `CASE_IMAGE.tiff`: the image's name gives the stain.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.common import data_folder, print_table
from tests.measures.types_and_casts import (
    CASTS,
    PUBLIC,
    agreement,
    mistaken,
    overview,
    public_types,
)

#: The atlas's names for immunostains with DAB.
MARKERS = {"CD20", "CD34", "CHR", "CMV", "HBsAg", "OSKARCK", "SYN", "cerbB2", "trypsin"}
#: Green and black, so model-labelled as a silver stain whatever their names say.
MISNAMED = {"EAS28_HE1", "EAS28_HE2"}


def stated_type(path):
    if path.stem in MISNAMED:
        return "other"
    image = path.stem.rpartition("_")[2]
    return "he" if image.startswith(("HE", "case")) else "hdab" if image in MARKERS else "other"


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
