"""From what a user names (files, folders, CSV lists) to one entry for each slide."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openslide

from wsiproc.errors import FormatError, SlideError, UsageError
from wsiproc.files import PathLike, absolute, is_url, read_text
from wsiproc.slides.formats import is_zarr
from wsiproc.tables import csv_rows

MAX_LIST_MB = 64
_SLIDE_ENDING = re.compile(
    r"(\.ome)?\.(svs|tiff?|btf|tf2|tf8|ndpi|vms|vmu|scn|mrxs|svslide|bif|czi|avs|dcm|zarr"
    r"|png|jpe?g|jp2|webp|bmp)$",
    re.IGNORECASE,
)
#: What operating systems and file servers leave in a folder.
_NOT_SLIDES = re.compile(r"\.|lost\+found$|\$RECYCLE|System Volume|@eaDir$|__MACOSX$")
_COLUMNS = ("path", "name", "source_mpp", "roi")


@dataclass(frozen=True)
class Entry:
    """One input of a cohort."""

    source: Any  #: What `open_slide` takes.
    name: str  #: Its output's name, without an ending. From a folder, it has the subfolders in it.
    source_mpp: float | None = None
    roi: str | None = None
    is_named: bool = False  #: A list gave it its name.

    @property
    def path(self) -> str | None:
        """The path as it was given, or None for an array."""
        if isinstance(self.source, str | os.PathLike):
            return os.fspath(self.source)
        return getattr(self.source, "path", None)


def find_slides(sources: Any, *, exclude: PathLike | None = None) -> list[Entry]:
    """Expand one source or several. A slide named twice is found once.

    Args:
        sources: Slides, images, arrays, folders (searched recursively) and CSV lists.
        exclude: An output, which is not searched even if it lies in one of the folders.
    """
    several = isinstance(sources, Iterable) and not (
        isinstance(sources, str) or hasattr(sources, "shape")
    )
    skipped = None if exclude is None or is_url(exclude) else os.path.realpath(exclude)
    found: dict[Any, Entry] = {}
    for index, source in enumerate(sources if several else [sources]):
        for entry in _expand(source, index, skipped):
            place = os.path.realpath(entry.path) if entry.path else index
            found.setdefault(
                (place, entry.roi, entry.source_mpp, entry.is_named and entry.name), entry
            )
    if not found:
        raise UsageError("no slides were given")
    return list(found.values())


def resolve_folder(path: PathLike) -> PathLike:
    """The file that opens a folder holding one slide, such as a DICOM series; else `path`."""
    if is_url(path) or not os.path.isdir(path) or is_zarr(Path(path)):
        return path
    entries = list(_walk(Path(path), Path(path), None))
    if len(entries) != 1:
        raise SlideError(f"{path}: a folder with {len(entries)} slides in it; name one of them")
    return entries[0].source


def _expand(source: Any, index: int, skipped: str | None) -> list[Entry]:
    if isinstance(source, Entry):
        return [source]
    if not isinstance(source, str | os.PathLike):
        path = getattr(source, "path", None)
        return [Entry(source, _stem(path) if path else f"image_{index}")]
    path = Path(source)
    if path.suffix.lower() == ".csv":
        return _read_list(path)
    if is_url(source) or not os.path.isdir(path) or is_zarr(path):
        return [Entry(source, _stem(source))]
    entries = list(_walk(path, path, skipped))
    if not entries:
        raise SlideError(f"{source}: no slides or images in this folder")
    return entries


def _stem(path: PathLike) -> str:
    name = Path(os.path.normpath(absolute(path))).name
    return _SLIDE_ENDING.sub("", name) or name


def _walk(
    folder: Path, root: Path, skipped: str | None, seen: tuple[str, ...] = ()
) -> Iterator[Entry]:
    """The slides under a folder, without the files that are only parts of one."""
    try:
        paths = sorted(path for path in folder.iterdir() if not _NOT_SLIDES.match(path.name))
    except OSError as error:
        if folder == root:
            raise SlideError(f"{folder}: cannot be searched: {error.strerror}") from error
        yield Entry(folder, folder.relative_to(root).as_posix())  # To fail alone, by name.
        return
    seen = (*seen, os.path.realpath(folder))  # Links may lead back up.
    mirax = {path.stem for path in paths if path.suffix.lower() == ".mrxs"}
    parts = _dicom_parts(paths) | _companions(paths)
    for path in paths:
        if path in parts or os.path.realpath(path) in (skipped, *seen):
            continue
        if os.path.isdir(path) and not is_zarr(path):
            if path.name not in mirax:
                yield from _walk(path, root, skipped, seen)
        elif _SLIDE_ENDING.search(path.name) and not _is_result(path):
            name = path.relative_to(root).with_name(_stem(path))
            if path.suffix.lower() == ".dcm" and sum(map(_is_dicom, paths)) == len(parts) + 1 > 1:
                # A series alone in its folder has the folder's name: its files are just numbered.
                name = Path(_stem(folder)) if folder == root else name.parent
            yield Entry(path, name.as_posix())


def _is_result(path: Path) -> bool:
    """Whether `path` is a store of maps, which users keep beside their slides."""
    headers = [path / name for name in (".zattrs", "zarr.json") if os.path.isfile(path / name)]
    return any(b'"content": "maps"' in header.read_bytes() for header in headers)


def _is_dicom(path: Path) -> bool:
    return path.suffix.lower() == ".dcm"


def _dicom_parts(paths: list[Path]) -> set[Path]:
    """Every DICOM file after the first of its series, any of which opens the whole slide."""
    series: set[str] = set()
    parts = set()
    for path in filter(_is_dicom, paths):
        try:
            with openslide.OpenSlide(path) as slide:
                uid = slide.properties.get("dicom.SeriesInstanceUID", str(path))
        except openslide.OpenSlideError:
            continue  # It stays an input of its own, and is reported as one.
        if uid in series:
            parts.add(path)
        series.add(uid)
    return parts


def _companions(paths: list[Path]) -> set[Path]:
    """The JPEG files in which Hamamatsu's VMS and VMU slides keep their pixels."""
    stems = {path.stem for path in paths if path.suffix.lower() in (".vms", ".vmu")}
    jpegs = (path for path in paths if path.suffix.lower() == ".jpg")
    return {path for path in jpegs if re.sub(r"(\(.*\)|_macro|_map\d*)$", "", path.stem) in stems}


def _read_list(path: Path) -> list[Entry]:
    """A CSV file with a `path` column. Relative paths start at the file's own folder."""
    text = read_text(path, "a slide list", MAX_LIST_MB)
    entries = []
    for where, cells in csv_rows(text, path, ["path"], _COLUMNS, ragged=True):
        slide, name, mpp, roi = (cells.get(column, "") for column in _COLUMNS)
        if "\0" in slide + name + roi:
            raise FormatError(f"{where}: holds a null character; save the list again")
        if not slide:
            raise FormatError(f"{where}: the path is empty")
        if name and (Path(name).is_absolute() or {"", ".", ".."} & set(re.split(r"[/\\]", name))):
            raise FormatError(f"{where}: the name {name!r} would leave the output folder")
        source = slide if is_url(slide) else path.parent / os.path.expanduser(slide)
        region = str(path.parent / os.path.expanduser(roi)) if roi else None
        entries.append(
            Entry(source, name or _stem(source), _list_mpp(mpp, where), region, bool(name))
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
