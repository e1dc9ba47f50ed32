"""Slides that are made of several files: MIRAX, Hamamatsu VMS and VMU, and DICOM."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from wsiproc.core.files import FileState

_SERIES_UID = 0x0020000E


def parts_of(path: str) -> list[str]:
    """The other files that hold the pixels of the slide that this file opens."""
    file = Path(path)
    if file.suffix.lower() == ".mrxs":
        parts: Iterable[Path] = file.with_suffix("").glob("*")
    elif file.suffix.lower() in (".vms", ".vmu"):
        parts = (other for other in file.parent.iterdir() if vms_stem(other) == file.stem)
    elif series := dicom_series(path):
        listed = _folder_index(file.parent).get(series, ())
        parts = (other for other in listed if dicom_series(str(other)) == series)
    else:
        return []
    return sorted(str(p) for p in parts if p != file and p.is_file() and p.name[0] != ".")


def by_series(paths: Iterable[Path]) -> dict[str | None, list[Path]]:
    """Group files by their DICOM series. Files that are not DICOM come under None."""
    found: dict[str | None, list[Path]] = {}
    for path in paths:
        found.setdefault(dicom_series(str(path)), []).append(path)
    return found


def _folder_index(folder: Path) -> dict[str | None, list[Path]]:
    state = FileState.of(folder)
    return (_index if state.is_settled else _index.__wrapped__)(folder, state)


@lru_cache(maxsize=16)
def _index(folder: Path, state: FileState) -> dict[str | None, list[Path]]:
    return by_series(folder.iterdir())


def vms_stem(path: Path) -> str | None:
    """The name of the VMS or VMU slide whose pixels such a file would hold."""
    is_pixels = path.suffix.lower() in (".jpg", ".ngr")
    return re.sub(r"(\(.*\)|_macro|_map\d*)$", "", path.stem) if is_pixels else None


def first_bytes(path: str) -> bytes:
    """A file's first 132 bytes, which tell its format. Empty for a pipe, which could block."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(132)
    return b""


def dicom_series(path: str) -> str | None:
    """The series that a DICOM file belongs to, whatever its name. None for any other file."""
    try:
        return _read_series(path, FileState.of(path))
    except OSError:
        return None


@lru_cache(maxsize=2**17)
def _read_series(path: str, state: FileState) -> str | None:
    if first_bytes(path)[128:] != b"DICM":
        return None
    from pydicom.filereader import read_partial

    # A damaged file counts as a series of its own, so that its error names that file.
    with suppress(Exception), open(path, "rb") as file:
        header = read_partial(file, stop_when=lambda tag, *_: tag > _SERIES_UID)
        return repr(header.get_item(_SERIES_UID).value)
    return path


class Alone:
    """The path by which OpenSlide sees a DICOM file with its series and nothing else.

    OpenSlide parses every file in the folder, which for a folder of many series would take time in
    the square of their number. So the series is linked into a temporary folder.
    """

    def __init__(self, path: str) -> None:
        self.path, files = path, [path, *parts_of(path)]
        if len(_folder_index(Path(path).parent)) > 1:
            with suppress(OSError):  # Windows allows links only to some users.
                folder = tempfile.mkdtemp(prefix="wsiproc-")
                weakref.finalize(self, _remove_own, folder, os.getpid())
                for number, file in enumerate(files):
                    Path(folder, f"{number}.dcm").symlink_to(file)
                self.path = str(Path(folder, "0.dcm"))


def _remove_own(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child drops its copies of the parent's readers.
        shutil.rmtree(folder, ignore_errors=True)
