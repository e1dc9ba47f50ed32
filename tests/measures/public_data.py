"""Readers of the public images that `WSIPROC_DATA` holds."""

import numpy as np
from PIL import Image


def read_rgb(path):
    with Image.open(path) as image:
        return np.array(image.convert("RGB"))


def read_mask(path):
    return read_rgb(path).any(axis=-1)


def read_target(data):
    """The tissue half of the composite."""
    return read_rgb(data / "blood/authors_composite.png")[:, :500].copy()


def read_clean(data):
    """The clean images, and the mask of each one's nuclei."""
    paths = sorted((data / "he/clean").glob("*.png"))
    nuclei = [read_rgb(data / "he/nuclei" / path.name).any(axis=-1) for path in paths]
    return [read_rgb(path) for path in paths], nuclei


def read_smears(data):
    paths = (sorted((data / "smears" / name).glob("*.jpg")) for name in ("bccd", "chula"))
    return [read_rgb(path) for group in paths for path in group]
