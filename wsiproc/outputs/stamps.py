"""Single files and folders of tiles carry a stamp: a hash of their settings."""

from pathlib import Path
from typing import Any

from wsiproc.core.errors import OutputError, SlideError
from wsiproc.core.files import PathLike, refuse_existing, writing
from wsiproc.outputs.header import digest
from wsiproc.outputs.ownership import PREFIX, read_stamp
from wsiproc.slides.opening import open_reader

LAST_BYTES = {".png": b"IEND\xaeB`\x82", ".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9"}
_SKIPPED = " with tiles skipped"


def stamp_of(settings: dict[str, Any], skipped_tiles: bool = False) -> str:
    return PREFIX + digest(settings) + _SKIPPED * skipped_tiles


def is_kept(path: PathLike, found: str, stamp: str | None, overwrite: bool) -> bool:
    """Whether an output of ours stands for one with `stamp`. Refuses one that may not be replaced.

    One that was made with tiles skipped is done again by a run that skips none.
    """
    is_same = stamp is not None and found.removesuffix(_SKIPPED) == stamp.removesuffix(_SKIPPED)
    if not (is_same or overwrite):
        raise OutputError(
            f"{path}: already exists, made from another slide or with other settings; "
            "pass --overwrite to replace it"
        )
    return not overwrite and (found == stamp or not found.endswith(_SKIPPED))


def is_done(path: PathLike, stamp: str | None, overwrite: bool) -> bool:
    """Whether the file is there, whole, and is to stay. Refuses one that may not be replaced."""
    with writing(path):
        refuse_existing(path, overwrite=True)
        if not Path(path).exists() or (overwrite and not Path(path).stat().st_size):
            return False
        if (found := read_stamp(Path(path))) is None:
            raise OutputError(
                f"{path}: exists, and wsiproc did not write it, or it is damaged; "
                "choose another output, or remove it"
            )
        return is_kept(path, found, stamp, overwrite) and is_complete(Path(path))


def is_complete(path: Path) -> bool:
    """Whether a copy of the file was not broken off."""
    if (ending := LAST_BYTES.get(path.suffix.lower())) is not None:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(ending), 0))
            return file.read() == ending
    try:
        return path.suffix.lower() == ".json" or bool(open_reader(str(path), allow_cut_short=False))
    except SlideError:
        return False
