"""Reading outputs in full, to see that they are as they were written."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wsiproc.core.errors import FormatError, UnreachableError, WsiprocError, without_private
from wsiproc.core.files import PathLike, is_url, reading
from wsiproc.core.folder import Folder, open_folder
from wsiproc.core.remembered import forget
from wsiproc.core.tables import spelt
from wsiproc.engine.ledger import saved_records
from wsiproc.outputs.header import Header, read_header
from wsiproc.outputs.integrity import find_damage, note_whole
from wsiproc.outputs.ownership import is_complete, kind_of
from wsiproc.outputs.result import Result
from wsiproc.outputs.stored_array import subject_of
from wsiproc.outputs.tile_folder import TileFolder
from wsiproc.sampling.saved import load_saved
from wsiproc.slides.slide import open_slide

_FORMAT_1 = (
    "format 1 has no checksums: a lost chunk cannot be told from glass, nor damage that still "
    "decodes be noticed; write it again with --overwrite to get them"
)
_NO_CHECKSUMS = "it has no checksums, so damage that still decodes cannot be noticed"


@dataclass(frozen=True)
class Checked:
    """What `check` found of one output."""

    path: str  #: The output's absolute path or URL.
    #: Unverified: no fault was found, but it has no checksums.
    status: Literal["whole", "unverified", "unfinished", "damaged"]
    #: Each file that is not as it was written; or what cannot be known.
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether no fault was found."""
        return self.status in ("whole", "unverified")


def check(
    results: PathLike | Result | Iterable[PathLike | Result],
    *,
    on_checked: Callable[[Checked], None] | None = None,
) -> list[Checked]:
    """Read every byte of wsiproc's outputs, and say which are whole. Nothing is changed.

    Args:
        results: Stores, normalised slides, fits, folders of tiles, or folders that hold any of
            them (searched recursively). Stores may be at URLs.
        on_checked: Called with each finding as soon as it is known.
    """
    checked: list[Checked] = []
    for source in [results] if isinstance(results, str | os.PathLike | Result) else results:
        path, before = source.path if isinstance(source, Result) else source, len(checked)
        for found in _check_under(open_folder(path), ()):
            checked.append(found)
            if on_checked is not None:
                on_checked(found)
        if len(checked) == before:
            raise FormatError(f"{path}: no output of wsiproc is there; check the path")
    return checked


def _check_under(folder: Folder, above: tuple[str, ...]) -> Iterator[Checked]:
    with reading(folder.path):
        if (found := _check_one(folder)) is not None:
            yield found
            return
        place = os.path.realpath(folder.path)  # Links may lead back up.
        if place in above or (above and folder.path.lower().endswith(".zarr")):
            return
        seen = set()
        for name in sorted(name for name in folder.names() if not name.startswith(".")):
            for found in _check_under(folder / name, (*above, place)):
                seen.add(spelt(found.path))
                yield found
        for record in saved_records(folder):
            path = f"{folder.path}/{record.output}"
            if record.status in ("done", "skipped") and spelt(path) not in seen:
                yield Checked(path, "damaged", ("it is missing, or no longer wsiproc's",))


def _check_one(folder: Folder) -> Checked | None:
    """Check a path that is an output of wsiproc. Returns None for any other."""
    try:
        if (header := read_header(folder)) is not None:
            return _check_store(folder, header)
        if (kind := None if is_url(folder.path) else kind_of(folder.path)) == "tiles":
            return _check_tiles(Path(folder.path))
        if kind == "file":
            return _check_file(folder.path)
    except UnreachableError:
        raise
    except WsiprocError as error:
        return Checked(folder.path, "damaged", (_cause(error, folder.path),))
    return None


def _cause(error: WsiprocError, path: str) -> str:
    """The error's message without its remedy, which is advice about an input, not an output."""
    return without_private(str(error), path).partition("; ")[0]


def _check_store(folder: Folder, header: Header) -> Checked:
    if not header.finished:
        return Checked(folder.path, "unfinished", ("run the same command again to resume it",))
    files = folder.files()
    if damage := tuple(find_damage(folder, header, files)):
        forget(subject_of(folder))
        return Checked(folder.path, "damaged", damage)
    note_whole(folder, files)
    if header.checksums is None:
        return Checked(folder.path, "unverified", (_FORMAT_1,))
    return Checked(folder.path, "whole")


def _check_tiles(path: Path) -> Checked:
    folder = TileFolder(path)
    damage = [f"{name} is missing or cut short" for name in folder.lost()]
    damage += [f"{name} is edited or damaged" for name in folder.edited()]
    if damage or folder.has_checksums:
        return Checked(str(path), "damaged" if damage else "whole", tuple(damage))
    return Checked(str(path), "unverified", ("only its table has a checksum",))


def _check_file(path: str) -> Checked:
    if not is_complete(path):
        return Checked(path, "damaged", ("it is cut short",))
    try:
        if load_saved(path) is None:
            slide = open_slide(path)
            for index, level in enumerate(slide.levels):
                for tile in level.tiles_in(level.box):
                    slide.read_level(index, level.tile_box(*tile), None)
    except WsiprocError as error:
        return Checked(path, "damaged", (_cause(error, path), "only --overwrite repairs this"))
    return Checked(path, "unverified", (_NO_CHECKSUMS,))
