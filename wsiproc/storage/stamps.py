"""Single-file outputs carry a hash of their settings, which tells ours from a user's own files."""

import os
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from tifffile import TiffFile

from wsiproc.errors import OutputError, SlideError
from wsiproc.files import PathLike, refuse_existing, writing
from wsiproc.model.documents import read_document
from wsiproc.slides.formats import open_reader
from wsiproc.storage.header import digest

_PREFIX = "wsiproc "
_LAST_BYTES = {".png": b"IEND\xaeB`\x82", ".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9"}


def stamp_of(settings: dict[str, Any]) -> str:
    return _PREFIX + digest(settings)


def is_done(path: PathLike, stamp: str | None, overwrite: bool) -> bool:
    """Whether the file is there with this stamp. Refuses one that may not be replaced."""
    with writing(path):
        refuse_existing(path, overwrite=True)
        if not Path(path).exists():
            return False
    found = _read_stamp(Path(path))
    if not found.startswith(_PREFIX):
        raise OutputError(f"{path}: exists, and wsiproc did not write it; choose another output")
    is_same = found == stamp and _is_whole(Path(path))
    if not (is_same or overwrite):
        cause = (
            "but is cut short"
            if found == stamp
            else "made from another slide or with other settings"
        )
        raise OutputError(f"{path}: already exists, {cause}; pass --overwrite to replace it")
    return is_same


def _is_whole(path: Path) -> bool:
    """Whether a copy of the file was not broken off."""
    if (ending := _LAST_BYTES.get(path.suffix.lower())) is not None:
        with path.open("rb") as file:
            file.seek(-len(ending), os.SEEK_END)
            return file.read() == ending
    try:
        return path.suffix.lower() == ".json" or bool(open_reader(str(path), allow_cut_short=False))
    except SlideError:
        return False


def _read_stamp(path: Path) -> str:
    try:
        if path.suffix.lower() == ".json":
            document = read_document(path, "fit")
            ours = document["format"] in ("wsiproc-fit", "wsiproc-normalizer")
            return str(document.get("stamp", _PREFIX)) if ours else ""
        if path.suffix.lower() in (".tif", ".tiff"):
            with TiffFile(path) as tiff:
                return tiff.pages.first.software
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            return str(image.getexif().get(ExifTags.Base.Software))
    except Exception:  # Whatever cannot be read is not ours to replace.
        return ""
