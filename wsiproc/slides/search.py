"""The slides in a folder."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wsiproc.core.errors import SlideError
from wsiproc.core.files import PathLike, absolute, is_url, reason
from wsiproc.outputs.ownership import kind_of
from wsiproc.slides.opening import CONVERTERS, TIFF_MAGIC, is_zarr
from wsiproc.slides.parts import by_series, first_bytes, vms_stem

_SLIDE_ENDING = re.compile(
    r"(\.ome)?(\.(svs|tiff?|qptiff|btf|tf2|tf8|ndpi|vms|vmu|scn|mrxs|svslide|bif|czi|avs|dcm|zarr"
    rf"|png|jpe?g|jp2|j2k|jxr|webp|bmp)|{'|'.join(map(re.escape, CONVERTERS))})$",
    re.IGNORECASE,
)
#: What operating systems, file servers and DICOM media leave in a folder.
_NOT_SLIDES = re.compile(r"\.|lost\+found$|\$RECYCLE|System Volume|@eaDir$|__MACOSX$|DICOMDIR$")
#: The folder in which a slide with such an ending keeps its pixels.
_DATA_FOLDERS = {".mrxs": "{}", ".vsi": "_{}_", ".dzi": "{}_files"}


class Found(NamedTuple):
    path: Path
    name: str  #: Without an ending, and with the subfolders.
    kind: str | None = None  #: If wsiproc wrote it, what `kind_of` says.


def stem(path: PathLike) -> str:
    """A slide's name: that of its file, less the ending."""
    file = Path(os.path.normpath(absolute(path)))
    if file.name.isdigit() and file.parent.suffix.lower() == ".zarr":  # One series of several.
        return f"{stem(file.parent)}_{file.name}"
    return _SLIDE_ENDING.sub("", file.name) or file.name


def search(root: Path, skipped: str | None = None) -> list[Found]:
    """Each slide under a folder, once. wsiproc's own images count only where there are no others.

    Args:
        skipped: The real path of an output, which is not searched.
    """
    found = list(_walk(root, root, skipped, ()))
    if others := [each for each in found if not each.kind]:
        if ours := [each.name for each in found if each.kind]:
            logging.getLogger("wsiproc").warning(
                "%s: passed over what wsiproc wrote there: %s%s; name it to use it",
                root,
                ours[0],
                f" and {len(ours) - 1:,} more" * (len(ours) > 1),
            )
        return others
    return [
        inner
        for each in found
        for inner in (_walk(each.path, root, skipped, ()) if each.kind == "tiles" else [each])
    ]


def resolve_folder(path: PathLike) -> PathLike:
    """The file that opens a folder holding one slide, such as a DICOM series; else `path`."""
    if not is_searched(path):
        return path
    entries = search(Path(path))
    if len(entries) != 1:
        raise SlideError(f"{path}: a folder with {len(entries)} slides in it; name one of them")
    return entries[0].path


def is_searched(path: PathLike) -> bool:
    is_store = is_zarr(Path(path)) or Path(path).suffix.lower() == ".zarr"
    return not is_url(path) and os.path.isdir(path) and not is_store


def _walk(folder: Path, root: Path, skipped: str | None, seen: tuple[str, ...]) -> Iterator[Found]:
    try:
        paths = sorted(path for path in folder.iterdir() if not _NOT_SLIDES.match(path.name))
    except OSError as error:
        if folder == root:
            raise SlideError(f"{folder}: cannot be searched: {reason(error)}") from error
        yield Found(folder, folder.relative_to(root).as_posix())  # To fail alone, by name.
        return
    seen = (*seen, os.path.realpath(folder))  # Links may lead back up.
    series = {uid: files for uid, files in by_series(paths).items() if uid}
    firsts = {files[0]: len(files) for files in series.values()}
    parts = {path for files in series.values() for path in files[1:]} | _parts(paths)
    for path in paths:
        if path in parts or os.path.realpath(path) in (skipped, *seen):
            continue
        name = path.relative_to(root).with_name(stem(path)).as_posix()
        if path in firsts:
            if len(firsts) == 1 and firsts[path] > 1:
                # A series alone in its folder has the folder's name: its files are just numbered.
                name = stem(folder) if folder == root else folder.relative_to(root).as_posix()
            yield Found(path, name)
        elif not os.path.isdir(path):
            if _SLIDE_ENDING.search(path.name) or first_bytes(str(path)).startswith(TIFF_MAGIC):
                yield Found(path, name, kind_of(path))
        elif (kind := kind_of(path)) or not is_searched(path):
            if kind not in ("maps", "layers"):  # Users keep results beside slides.
                yield Found(path, name, kind)
        else:
            yield from _walk(path, root, skipped, seen)


def _parts(paths: list[Path]) -> set[Path]:
    """The folders and files that hold the pixels of other slides among these."""
    vms = {path.stem for path in paths if path.suffix.lower() in (".vms", ".vmu")}
    folders = {
        path.with_name(pattern.format(path.stem))
        for path in paths
        if (pattern := _DATA_FOLDERS.get(path.suffix.lower()))
    }
    return set(filter(os.path.isdir, folders)) | {path for path in paths if vms_stem(path) in vms}
