"""Finding each slide's `fit`, `result` and `coords` in one value, a list, a mapping or a folder."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wsiproc.core.arrays import ImageArray
from wsiproc.core.errors import FormatError, UsageError
from wsiproc.core.files import paths_among
from wsiproc.core.tables import spelt
from wsiproc.outputs.result import Result, open_maps
from wsiproc.outputs.tile_folder import ENDING, FIT_FILE, TABLE_FILE
from wsiproc.sampling.saved import as_fit
from wsiproc.slides.discovery import Entry
from wsiproc.slides.opening import is_zarr
from wsiproc.slides.slide import View
from wsiproc.tiling.coords import Coords, is_table

#: One value for all slides; or one for each, in their order or by their names or paths.
type PerSlide[Value] = Value | Sequence[Value | None] | Mapping[str, Value] | Mapping[Path, Value]
#: A structured array, a DataFrame, columns by name, or `(x, y)` pairs.
type Table = ImageArray | Mapping[str, Sequence[object]] | Sequence[tuple[float, float]]
#: What may follow a slide's name in a folder.
_ENDINGS = {
    "fit": (".json", f".{ENDING}/{FIT_FILE}"),
    "result": (".zarr",),
    "coords": (f".{ENDING}/{TABLE_FILE}", ".csv"),
}


@dataclass(frozen=True)
class EarlierWork:
    """The fit, result or tile positions given for one slide. Its files are read when needed."""

    index: int
    name: str
    fit: object
    result: object
    coords: object
    shares_coords: bool  #: Other slides take their rows from the same table.
    missing: tuple[str, ...]  #: The keywords that were given, but hold nothing for this slide.

    @property
    def labels(self) -> dict[str, str]:
        return {"slide": str(self.index), "name": spelt(self.name)}

    @property
    def paths(self) -> tuple[str, ...]:
        coords = self.coords.name if isinstance(self.coords, Coords) else self.coords
        return paths_among(self.fit, getattr(self.result, "path", self.result), coords)

    def open_result(self, view: View) -> Result | None:
        if self.result is None:
            return None
        if not isinstance(self.result, Result | str | os.PathLike):
            raise UsageError(
                f"result must be a result or its path, not a {type(self.result).__name__}"
            )
        result = open_maps(self.result)
        if not (result.fingerprint and view.slide.is_known_as(result.fingerprint)):
            raise FormatError(
                f"{result.path}: was made from another slide than {view.slide.name}; "
                "give that slide's own result"
            )
        return result


def share_out(
    entries: Sequence[Entry], fit: object, result: object, coords: object
) -> list[EarlierWork]:
    if fit is not None and result is not None:
        raise UsageError("give a fit or a result, not both: a result holds its fit")
    values = {"fit": fit, "result": result, "coords": coords}
    fits = _per_slide("fit", fit, entries, as_fit)
    results = _per_slide("result", result, entries, lambda one: one)
    tables = _per_slide("coords", coords, entries, as_coords)
    shared = len(entries) > 1 and isinstance(tables[0], Coords)
    if shared and getattr(tables[0], "key", None) == "name":
        _refuse_namesakes("coords", entries)
    earlier_work = []
    for index, (entry, *own) in enumerate(zip(entries, fits, results, tables, strict=True)):
        pairs = zip(values.items(), own, strict=True)
        missing = tuple(key for (key, value), ours in pairs if value is not None and ours is None)
        earlier_work.append(EarlierWork(index, entry.name, own[0], own[1], own[2], shared, missing))
    return earlier_work


def _per_slide(
    keyword: str, value: object, entries: Sequence[Entry], load: Callable[[object], object]
) -> list[object]:
    """Each slide's own value or None; or the one value for all, loaded once."""
    if keyword == "coords" and is_table(value):
        return [load(value)] * len(entries)
    if isinstance(value, list | tuple):
        if len(value) != len(entries):
            raise UsageError(
                f"{keyword} lists {len(value)} for {len(entries)} slides; give one for each "
                "(a slide named twice counts once), or a mapping from their paths"
            )
        return list(value)
    if isinstance(value, Mapping):
        found = _from_mapping(keyword, value, entries)
    elif isinstance(value, str | os.PathLike) and _is_folder_of_many(Path(value)):
        found = [_from_folder(keyword, Path(value), entry.name) for entry in entries]
        _refuse_namesakes(keyword, [e for e, path in zip(entries, found, strict=True) if path])
    else:
        return [load(value)] * len(entries)
    if all(own is None for own in found):
        where = "the mapping" if isinstance(value, Mapping) else value
        raise UsageError(f"{keyword}: {where} has nothing under the name {entries[0].name!r}")
    return found


def _is_folder_of_many(path: Path) -> bool:
    return path.is_dir() and path.suffix.lower() != ".zarr" and not is_zarr(path)


def _from_folder(keyword: str, folder: Path, name: str) -> Path | None:
    return next(filter(Path.exists, (folder / f"{name}{end}" for end in _ENDINGS[keyword])), None)


def _from_mapping(
    keyword: str, mapping: Mapping[object, object], entries: Sequence[Entry]
) -> list[object]:
    """A key is a slide's name, or else its path."""
    paths = {os.path.realpath(k): v for k, v in mapping.items() if isinstance(k, str | os.PathLike)}
    _refuse_namesakes(keyword, [entry for entry in entries if entry.name in mapping])
    return [
        mapping.get(entry.name, paths.get(os.path.realpath(entry.path)) if entry.path else None)
        for entry in entries
    ]


def _refuse_namesakes(keyword: str, entries: Sequence[Entry]) -> None:
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise UsageError(
                f"{count} slides are named {name!r}; give {keyword} as a list, "
                "or as a mapping from their paths"
            )


def as_coords(value: object) -> Coords | None:
    return value if value is None or isinstance(value, Coords) else Coords(value)
