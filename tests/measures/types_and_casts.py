"""Whether the stain type is recognised, and how a lamp's colour changes the classes."""

import numpy as np

import wsiproc

PUBLIC = {
    "other": "hard/pas.tiff hard/giemsa.tiff",
    "hdab": "hard/cytokeratin.tiff ihc/*.png ihc/ki67/*.jpg ihc/deepliif/* artifacts/*/*ihc.png",
    "he": "slides/* hard/* scanners/* he/[cs]*/* blood/*.png blood/pure/* blood/labelled/images/* "
    "bksvd_reference/*.jpg ink/pen_[gr]* ink/unlabelled/[dtw]* "
    "artifacts/[ft]*/* artifacts/*/*he.png",
}
CASTS = ((0.8, 1, 1), (1, 0.8, 1), (1, 1, 0.8), (1, 0.93, 0.82), (0.55, 0.55, 0.55))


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
