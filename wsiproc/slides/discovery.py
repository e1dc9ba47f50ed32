"""From what a user names (files, folders, CSV lists) to one entry for each slide."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from wsiproc.core.errors import FormatError, SlideError, UsageError
from wsiproc.core.files import PathLike, absolute, is_url, read_text
from wsiproc.core.tables import csv_rows
from wsiproc.slides.search import is_searched, search, stem
from wsiproc.slides.slide import SlideLike

#: Slides, images, arrays, folders (searched recursively) and CSV lists: one, or several.
type Slides = SlideLike | Iterable[SlideLike]
MAX_LIST_MB = 64
_COLUMNS = ("path", "name", "source_mpp", "roi", "series")


@dataclass(frozen=True)
class Entry:
    """One input of a cohort."""

    source: SlideLike
    name: str  #: Its output's name, without an ending. From a folder, it has the subfolders in it.
    source_mpp: float | None = None
    roi: str | None = None
    is_named: bool = False  #: A list gave it its name.
    series: int | None = None

    @property
    def path(self) -> str | None:
        """The path as it was given, or None for an array."""
        if isinstance(self.source, str | os.PathLike):
            return os.fspath(self.source)
        return getattr(self.source, "path", None)


def find_slides(
    sources: Slides | Iterable[Entry], *, exclude: PathLike | None = None
) -> list[Entry]:
    """Expand one source or several. A slide named twice is found once.

    Args:
        sources: Slides, images, arrays, folders (searched recursively) and CSV lists.
        exclude: An output, which is not searched even if it lies in one of the folders.
    """
    several = isinstance(sources, Iterable) and not (
        isinstance(sources, str) or hasattr(sources, "shape")
    )
    skipped = None if exclude is None or is_url(exclude) else os.path.realpath(absolute(exclude))
    found: dict[object, Entry] = {}
    for index, source in enumerate(cast(Iterable[SlideLike], sources if several else [sources])):
        for entry in _expand(source, index, skipped):
            place = os.path.realpath(entry.path) if entry.path else index
            series = getattr(entry.source, "series", entry.series)
            found.setdefault(
                (place, series, entry.roi, entry.source_mpp, entry.is_named and entry.name), entry
            )
    if not found:
        raise UsageError("no slides were given")
    return list(found.values())


def _expand(source: SlideLike | Entry, index: int, skipped: str | None) -> list[Entry]:
    if isinstance(source, Entry):
        return [source]
    if not isinstance(source, str | os.PathLike):
        path = getattr(source, "path", None)
        return [Entry(source, stem(path) if path else f"image_{index}")]
    path = Path(source)
    if path.suffix.lower() == ".csv":
        return _read_list(path)
    if not is_searched(source):
        return [Entry(source, stem(source))]
    entries = [Entry(found.path, found.name) for found in search(path, skipped)]
    if not entries:
        raise SlideError(f"{source}: no slides or images in this folder")
    return entries


def _on_disk(text: str) -> str:
    """A list's text as a file name. A locale that cannot spell it gets the bytes of its UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text


def _read_list(path: Path) -> list[Entry]:
    """A CSV file with a `path` column. Relative paths start at the file's own folder."""
    text = read_text(path, "a slide list", MAX_LIST_MB)
    entries = []
    for where, cells in csv_rows(text, path, ["path"], _COLUMNS, ragged=True):
        slide, name, mpp, roi, series = (_on_disk(cells.get(column, "")) for column in _COLUMNS)
        if "\0" in slide + name + roi:
            raise FormatError(f"{where}: holds a null character; save the list again")
        if not slide:
            raise FormatError(f"{where}: the path is empty")
        if name and (Path(name).anchor or {"", ".", ".."} & set(re.split(r"[/\\]", name))):
            raise FormatError(f"{where}: the name {name!r} would leave the output folder")
        source = slide if is_url(slide) else path.parent / os.path.expanduser(slide)
        region = str(path.parent / os.path.expanduser(roi)) if roi else None
        if not re.fullmatch(r"([0-9]{1,6}([.,]0+)?)?", series):
            raise FormatError(f"{where}: series is {series!r}; give a whole number, from 0")
        number = int(re.split(r"[.,]", series)[0]) if series else None
        entries.append(
            Entry(source, name or stem(source), _list_mpp(mpp, where), region, bool(name), number)
        )
    if not entries:
        raise FormatError(f"{path}: lists no slides")
    return entries


def _list_mpp(cell: str, where: str) -> float | None:
    """No resolution has a thousands separator, so a comma is the decimal mark."""
    if not cell:
        return None
    if not re.fullmatch(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell):
        raise FormatError(f"{where}: source_mpp is {cell!r}; give a number such as 0.25")
    return float(cell.replace(",", "."))
