"""Whether an output is wsiproc's own, and whether a run keeps it, replaces it or must refuse.

A store says what it is in its attributes. A fit, a normaliser, a normalised image and a folder of
tiles carry a stamp: a hash of their settings. Reports and exports begin with a signature.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from wsiproc.core.errors import OutputError
from wsiproc.core.files import PathLike, refuse_existing, whole_file, writing
from wsiproc.core.folder import open_folder
from wsiproc.fitting.documents import read_document
from wsiproc.outputs.formats import JSON, format_of
from wsiproc.outputs.header import digest, read_attributes

#: Holds the stamp of a folder of tiles, on its first line.
STAMP_FILE = ".wsiproc-stamp"
SIGNATURES = {
    "report": b"<!DOCTYPE html>\n<!-- wsiproc report -->\n",
    "regions": b'{"type":"FeatureCollection","wsiproc":',
    "stains": b'{"Name": "wsiproc ',
}
_PREFIX, _SKIPPED = "wsiproc ", " with tiles skipped"


class Ours(NamedTuple):
    kind: str  #: A store's `content`, `tiles`, `file` for a stamped one, or a key of `SIGNATURES`.
    stamp: str = ""


def identify(path: PathLike) -> Ours | None:
    """What wsiproc wrote at a path on a disk. None for anything else, or if it cannot be read."""
    path = Path(path)
    with suppress(Exception):  # Parsers meet a foreign file with errors of every type.
        if os.path.isfile(path / STAMP_FILE):
            return Ours("tiles", (path / STAMP_FILE).read_text("ascii", "replace").split("\n")[0])
        if not os.path.isfile(path):
            return Ours(read_attributes(open_folder(path))["wsiproc"]["content"])
        with path.open("rb") as file:
            start = file.read(64)
        for kind, signature in SIGNATURES.items():
            if start.startswith(signature):
                return Ours(kind)
        if (stamp := _read_stamp(path)).startswith(_PREFIX):
            return Ours("file", stamp)
    return None


def kind_of(path: PathLike) -> str | None:
    found = identify(path)
    return found.kind if found else None


def stamp_of(settings: Mapping[str, object], skipped_tiles: bool = False) -> str:
    return _PREFIX + digest(settings) + _SKIPPED * skipped_tiles


def is_kept(path: PathLike, kind: str, stamp: str | None, overwrite: bool) -> bool:
    """Whether the output is there already with this stamp. Refuses one that may not be replaced.

    An output that was made with tiles skipped is done again by a run that skips none.
    """
    with writing(path):
        if kind != "tiles":
            refuse_existing(path, overwrite=True)  # A URL, a folder or a device.
        is_link = kind == "tiles" and Path(path).is_symlink()
        if not (Path(path).exists() or is_link):
            return False
        if kind == "file" and overwrite and not Path(path).stat().st_size:
            return False
        if is_link or (found := identify(path)) is None or found.kind != kind:
            raise OutputError(
                f"{path}: exists, and wsiproc did not write it with this command, or it is "
                "damaged; choose another output, or remove it"
            )
    if overwrite:
        return False
    if stamp is None or found.stamp.removesuffix(_SKIPPED) != stamp.removesuffix(_SKIPPED):
        cause = ", made from another slide or with other settings" * (stamp is not None)
        raise OutputError(f"{path}: already exists{cause}; pass --overwrite to replace it")
    return found.stamp == stamp or not found.stamp.endswith(_SKIPPED)


def is_complete(path: PathLike) -> bool:
    """Whether one of wsiproc's files is complete, and not cut short as by a failed copy."""
    format = format_of(path)
    with writing(path):
        return format is None or format.sink is None or format.sink.is_complete(Path(path))


@contextmanager
def signed_file(path: PathLike, kind: str, overwrite: bool) -> Iterator[BinaryIO]:
    """Open a file, already begun with its signature, that appears whole or not at all."""
    is_kept(path, kind, None, overwrite)
    with whole_file(path, overwrite=overwrite) as partial, partial.open("wb") as file:
        file.write(SIGNATURES[kind])
        yield file


def _read_stamp(path: Path) -> str:
    if (format := format_of(path)) is not JSON:
        return format.sink.read_stamp(path) if format and format.sink else ""
    document = read_document(path, "fit")
    is_ours = document["format"] in ("wsiproc-fit", "wsiproc-normalizer")
    return str(document.get("stamp", _PREFIX)) if is_ours else ""
