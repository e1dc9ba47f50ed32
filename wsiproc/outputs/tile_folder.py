"""One slide's folder of tiles: it appears whole, and replaces nothing of a user's.

Its stamp file has a line for the stamp, one for the table's SHA-256, and one with the checksum, the
size and the name of each file. Folders of release 0.1 have only the first two.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wsiproc.core.errors import OutputError
from wsiproc.core.files import LITTER, move, scratch_folder, swap_in, sweep, writing
from wsiproc.core.folder import DiskFolder
from wsiproc.outputs.image import JpegSink, PngSink
from wsiproc.outputs.ownership import STAMP_FILE, is_kept
from wsiproc.outputs.stored_array import file_checksum

#: The folder's ending, and what it holds.
ENDING, TABLE_FILE, FIT_FILE, IMAGES = "tiles", "tiles.csv", "fit.json", "images"
_USUAL = rf"{IMAGES}/x\d+_y\d+\.(png|jpg)|{re.escape(FIT_FILE)}"
_ENDS = {
    "png": (b"\x89PNG", PngSink.last_bytes),
    "jpg": (b"\xff\xd8", JpegSink.last_bytes),
    "json": (b"{", b"\n}"),
}
_STAMP = re.compile(r"wsiproc .*\n(?P<table>\w{64})(?P<others>(\n\w{16} \d+ .+)*\n?)")


def image_path(x: int, y: int, kind: str) -> str:
    return f"{IMAGES}/x{x}_y{y}.{kind}"


class TileFolder:
    """Compares the files in a folder of tiles with the list in its stamp file."""

    def __init__(self, path: Path) -> None:
        self._folder = DiskFolder(str(path))
        text = (path / STAMP_FILE).read_text("ascii", "replace")
        if (found := _STAMP.fullmatch(text)) is None:
            raise OutputError(f"{path}: its {STAMP_FILE} is damaged; remove the folder")
        others = [line.split(" ", 2) for line in found["others"].splitlines()[1:]]
        self.has_checksums = bool(found["others"])
        self._written = {name: hash for hash, _, name in others} | {TABLE_FILE: found["table"]}
        self._written_sizes = {name: int(size) for _, size, name in others}
        self._sizes = {name: file.size for name, file in self._folder.files().items()}

    def lost(self) -> list[str]:
        """The files that are missing, empty or cut short, as by a broken copy."""
        return [name for name in self._written if not self._sizes.get(name) or self._is_cut(name)]

    def _is_cut(self, name: str) -> bool:
        """Whether a file is shorter than it was, and has its format's start but not its end."""
        if self._sizes[name] >= self._written_sizes.get(name, 0):
            return False
        content = self._folder.read(name) or b""
        if name == TABLE_FILE:
            header, *rows = content.split(b"\n")
            is_torn = not rows or (bool(rows[-1]) and rows[-1].count(b",") < header.count(b","))
            return header.startswith(b"slide,") and is_torn
        start, end = _ENDS[name.rpartition(".")[2]]
        return content.startswith(start) and not content.rstrip().endswith(end)

    def edited(self) -> list[str]:
        there = self._written.keys() - set(self.lost())
        return sorted(name for name in there if _hash(self._folder, name) != self._written[name])

    def added(self) -> list[str]:
        names = self._sizes.keys() - {STAMP_FILE, *self._written}
        ours = LITTER if self.has_checksums else f"{LITTER}|{_USUAL}"
        return sorted(name for name in names if not re.fullmatch(ours, name))


def is_written(path: Path, stamp: str, overwrite: bool) -> bool:
    """Whether the folder is there, whole, and is to stay. Refuses one that may not be replaced."""
    with writing(path):
        stays = is_kept(path, "tiles", stamp, overwrite)
        if not path.exists():
            return False
        folder = TileFolder(path)
        if stays and not folder.lost():
            return True
        edited = folder.edited()
        if stays and TABLE_FILE in edited:  # A user has removed tiles, with their rows.
            return True
        if edited:
            raise OutputError(
                f"{path}: {edited[0]} has been edited or damaged; "
                "move it out, or choose another output"
            )
        if added := folder.added():
            raise OutputError(
                f"{path}: wsiproc did not write all of it ({added[0]}); move that out"
            )
    return False


@contextmanager
def whole_folder(path: Path, stamp: str, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden folder, and move it into place if the block succeeds."""
    scratch = scratch_folder(path)
    with writing(path):
        (new := scratch / "new").mkdir(parents=True)
        try:
            yield new
            folder = DiskFolder(str(new))
            others = sorted(folder.files().items())
            lines = [stamp, _hash(folder, TABLE_FILE)]
            lines += [f"{file_checksum(folder.read(n) or b'')} {f.size} {n}" for n, f in others]
            folder.write(STAMP_FILE, "\n".join([*lines, ""]).encode())
            folder.sync()
            if not is_written(path, stamp, overwrite):  # Another run may have got there first.
                swap_in(new, path)
        finally:
            with suppress(OSError):  # Rename it first: threads may still be writing images.
                move(new, scratch / "abandoned")
            shutil.rmtree(scratch, ignore_errors=True)
    sweep(path)


def _hash(folder: DiskFolder, name: str) -> str:
    content = folder.read(name) or b""
    return hashlib.sha256(content).hexdigest() if name == TABLE_FILE else file_checksum(content)
