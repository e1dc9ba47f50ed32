"""One slide's folder of tiles: it appears whole, and replaces nothing of a user's."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wsiproc.errors import OutputError
from wsiproc.files import scratch_folder, sweep, writing

#: The folder's ending, and what it holds.
ENDING, TABLE_FILE, FIT_FILE, IMAGES = "tiles", "tiles.csv", "fit.json", "images"
#: A hash of the settings and one of the table. They tell our folder from a user's own.
STAMP_FILE = ".wsiproc-stamp"
_IMAGE = re.compile(rf"{IMAGES}/x\d+_y\d+\.(png|jpg)")


def image_path(x: int, y: int, kind: str) -> str:
    return f"{IMAGES}/x{x}_y{y}.{kind}"


def is_written(folder: Path, stamp: str, overwrite: bool) -> bool:
    """Whether the folder is there with this stamp. Refuses one that may not be replaced."""
    with writing(folder):
        if not (folder.exists() or folder.is_symlink()):
            return False
        if folder.is_symlink() or not (folder / STAMP_FILE).is_file():
            raise OutputError(
                f"{folder}: exists, and wsiproc did not write it; choose another output"
            )
        found, _, table = (folder / STAMP_FILE).read_text("ascii", "replace").partition("\n")
        has_table = (folder / TABLE_FILE).is_file()
        if has_table and found == stamp:
            return True
        if not overwrite:
            state = "made from another slide or with other settings" if has_table else "in part"
            raise OutputError(f"{folder}: already exists, {state}; pass --overwrite to replace it")
        if has_table and table != _table_hash(folder):
            raise OutputError(
                f"{folder / TABLE_FILE}: has been edited; move it out, or choose another output"
            )
        for path in folder.rglob("*"):
            name = path.relative_to(folder).as_posix()
            if name not in (STAMP_FILE, TABLE_FILE, FIT_FILE, IMAGES) and not _IMAGE.fullmatch(
                name
            ):
                raise OutputError(f"{path}: wsiproc did not write this; move it out first")
    return False


@contextmanager
def whole_folder(folder: Path, stamp: str, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden folder, and move it into place if the block succeeds."""
    scratch = scratch_folder(folder)
    with writing(folder):
        (new := scratch / "new").mkdir(parents=True)
        try:
            yield new
            (new / STAMP_FILE).write_text(f"{stamp}\n{_table_hash(new)}", "ascii")
            if not is_written(folder, stamp, overwrite):  # Another run may have got there first.
                if folder.exists():
                    folder.rename(scratch / "old")
                new.rename(folder)
        finally:
            with suppress(OSError):  # Out of the reach of threads that are still writing images.
                new.rename(scratch / "abandoned")
            shutil.rmtree(scratch, ignore_errors=True)
    sweep(folder)


def _table_hash(folder: Path) -> str:
    return hashlib.sha256((folder / TABLE_FILE).read_bytes()).hexdigest()
