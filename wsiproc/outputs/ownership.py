"""How wsiproc knows its own outputs: by a stamp in a file, a folder of tiles or a store."""

import json
import os
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image
from tifffile import TiffFile

from wsiproc.fitting.documents import read_document

#: A stamp is this and a hash of the settings.
PREFIX = "wsiproc "
#: Holds the stamp of a folder of tiles.
STAMP_FILE = ".wsiproc-stamp"


def read_stamp(path: Path) -> str | None:
    """The stamp of a fit, a normaliser or a normalised image. None for anything else."""
    stamp, ending = "", path.suffix.lower()
    with suppress(Exception):  # Whatever cannot be read is not ours.
        if not os.path.isfile(path):
            return None
        if ending == ".json":
            document = read_document(path, "fit")
            if document["format"] in ("wsiproc-fit", "wsiproc-normalizer"):
                stamp = str(document.get("stamp", PREFIX))
        elif ending in (".tif", ".tiff"):
            with TiffFile(path) as tiff:
                stamp = tiff.pages.first.software
        elif ending in (".png", ".jpg", ".jpeg"):
            with Image.open(path, formats=("PNG", "JPEG")) as image:
                exif = Image.Exif()  # `getexif` would decode a whole PNG in search of it.
                exif.load(image.info["exif"])
                stamp = str(exif[ExifTags.Base.Software])
    return stamp if stamp.startswith(PREFIX) else None


def store_content(path: Path) -> str | None:
    """`maps` or `rgb` for a store of wsiproc's."""
    for name in (".zattrs", "zarr.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            document = json.loads((path / name).read_bytes())
            return str(document.get("attributes", document)["wsiproc"]["content"])
    return None


def is_tile_folder(path: Path) -> bool:
    return os.path.isfile(path / STAMP_FILE)
