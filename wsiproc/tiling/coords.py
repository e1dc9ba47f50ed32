"""Tile positions that a user hands back: a table, a DataFrame, `(x, y)` pairs or a CSV file."""

import logging
import os
import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsiproc.core.arrays import Array, Positions
from wsiproc.core.errors import FormatError, UsageError
from wsiproc.core.files import PathLike, read_text
from wsiproc.core.tables import as_text, csv_rows
from wsiproc.slides.slide import View
from wsiproc.tiling.grid import groups
from wsiproc.tiling.table import MEASURES, Rows, extent_of, fingerprint_of, new_rows

MAX_TABLE_MB = 2048
_PIXELS = ("x", "y", "size", "extent")
_TEXTS = ("slide", "name", "fingerprint")
_COLUMNS = (*_PIXELS, *MEASURES, *_TEXTS)
#: Numbers like 12.288 are refused: that is twelve thousand in one country, twelve in another.
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def is_table(value: object) -> bool:
    """Whether `value` is a single table in memory, and not a list or mapping of tables."""
    if isinstance(value, list | tuple):
        return all(isinstance(row, np.void) or _is_pair(row) for row in value)
    return {"x", "y"} <= value.keys() if isinstance(value, Mapping) else hasattr(value, "shape")


def _is_pair(row: object) -> bool:
    if not isinstance(row, list | tuple | np.ndarray):
        return False
    return len(row) == 2 and all(isinstance(cell, Real) for cell in row)


class Coords:
    """A checked table, from which each slide takes its own rows."""

    def __init__(self, value: object) -> None:
        path = value if isinstance(value, str | os.PathLike) else None
        self.name = "coords" if path is None else os.fspath(path)
        self._error = UsageError if path is None else FormatError
        columns = _columns_of(value) if path is None else _read_csv(path)
        self._texts = {name: _labels_in(columns[name]) for name in _TEXTS if name in columns}
        if "slide" in self._texts and not all(map(str.isdigit, _owners(self._texts["slide"]))):
            self._texts.setdefault("name", self._texts.pop("slide"))  # Names, not numbers.
        self._numbers = {
            name: self._numbers_in(name, columns[name])
            for name in (*_PIXELS, *MEASURES)
            if name in columns
        }
        self._count = len(self._numbers["x"])
        if any(c.shape != (self._count,) for c in (self._numbers | self._texts).values()):
            raise UsageError("coords: its columns differ in length")
        #: The column that names each row's slide: `fingerprint`, or else `name`, or else `slide`.
        self.key = next((name for name in reversed(_TEXTS) if name in self._texts), None)
        self._owners = _owners(self._texts[self.key]) if self.key else {}
        if "" in self._owners:
            raise self._error(f"{self.name}: a row has no {self.key}; fill it in")

    def select(
        self, view: View, size: int, labels: Mapping[str, str], alone: bool, has_twin: bool
    ) -> tuple[Rows, Positions]:
        """The slide's rows, and their places in the table.

        Args:
            labels: What the columns `slide` and `name` may call this slide.
            alone: The table was given for this slide and no other.
            has_twin: Another slide of this call is a copy, or another region, of this one.
        """
        places = self._places(view, labels, alone)
        if has_twin or self.key == "name":
            places = self._among_twins(places, view, labels)
        found = {name: column[places] for name, column in self._numbers.items()}
        for name, ours, remedy in (
            ("size", size, "size"),
            ("extent", extent_of(view, size), "level or mpp"),
        ):
            if name in found and (other := found[name][found[name] != ours]).size:
                raise self._error(
                    f"{self.name}: its tiles of {view.slide.name} have the {name} {other[0]:g}, "
                    f"not {ours}; give the {remedy} that it was made with"
                )
        x, y, full = found["x"].round(), found["y"].round(), view.slide.levels[0]
        if (off := np.flatnonzero((x >= full.width) | (y >= full.height))).size:
            raise self._error(
                f"{self.name}: x={x[off[0]]:.0f}, y={y[off[0]]:.0f} lies outside "
                f"{view.slide.name}; give level-0 pixels of that slide"
            )
        rows = new_rows(x, y)
        for name in found.keys() & set(MEASURES):
            rows[name] = found[name]
        return rows, places

    def knows(self, view: View, labels: Mapping[str, str]) -> bool:
        """Whether the table is empty, or some of its rows may be this slide's."""
        return not self._owners or self.label(view, labels) in self._owners

    def report_unclaimed(self, claimed: Iterable[str]) -> None:
        """Raise an error, or for fingerprints warn, if rows have a label that is not `claimed`."""
        if not (others := sorted(self._owners.keys() - set(claimed))):
            return
        rows = f"{sum(len(self._owners[label]) for label in others):,} of its {self._count:,} rows"
        if self.key != "fingerprint":  # A name or number that matches nothing may be a typo.
            raise self._error(
                f"{self.name}: {rows} match no slide (such as {self.key} {others[0]!r}); "
                "mend or remove them"
            )
        logging.getLogger("wsiproc").warning(
            "%s: %s are of slides that were not given, and are left out", self.name, rows
        )

    def label(self, view: View, labels: Mapping[str, str]) -> str:
        if self.key != "fingerprint":
            return labels[self.key or ""]
        if (label := fingerprint_of(view)) in self._owners:
            return label
        older = (own for own in self._owners if len(own) == len(label))
        return next((own for own in older if view.slide.is_known_as(own[1:])), label)

    def _places(self, view: View, labels: Mapping[str, str], alone: bool) -> Positions:
        if self.key is None and not alone and self._count:
            raise self._error(
                f"{self.name}: does not say whose tiles these are; add a `slide` column, "
                "or give one table for each slide"
            )
        if not self._owners or (alone and self.key == "slide" and len(self._owners) == 1):
            return np.arange(self._count)
        if alone and not self.knows(view, labels):
            raise self._error(
                f"{self.name}: was made for another slide than {view.slide.name}; "
                "give that slide's own table, or leave out coords"
            )
        if alone:
            self.report_unclaimed([self.label(view, labels)])
        return self._owners.get(self.label(view, labels), np.arange(0))

    def _among_twins(self, places: Positions, view: View, labels: Mapping[str, str]) -> Positions:
        """Tell apart the rows of slides that share a fingerprint or a name."""
        for column in ("name", "slide"):
            if column in self._texts and len(twins := _owners(self._texts[column][places])) > 1:
                if labels[column] not in twins:
                    raise self._error(
                        f"{self.name}: lists {view.slide.name} {len(twins)} times; give the "
                        "slides in the same order as before, or one table for each"
                    )
                places = places[twins[labels[column]]]
        return places

    def _numbers_in(self, name: str, cells: ArrayLike) -> NDArray[np.float64]:
        is_share = name in MEASURES
        wanted = "numbers from 0 to 1" if is_share else "numbers of pixels, 0 or more"
        try:
            values = np.array(cells, float, ndmin=1)
        except (TypeError, ValueError) as error:
            raise self._error(f"{self.name}: {name} must hold {wanted} ({error})") from error
        wrong = (values < 0) | ((values > 1) if is_share else ~np.isfinite(values))
        if wrong.any():
            raise self._error(f"{self.name}: {name} must hold {wanted}, not {values[wrong][0]:g}")
        return values


def _labels_in(cells: ArrayLike) -> Array:
    """A column as an array of text. Integers are kept: converting millions would take seconds."""
    labels = np.atleast_1d(cells)
    return labels if labels.dtype.kind in "iuU" else labels.astype(str)


def _owners(labels: Array) -> dict[str, Positions]:
    return {str(label): places for label, places in groups(labels).items()}


def _columns_of(table: Any) -> Mapping[str, ArrayLike]:
    if isinstance(table, Mapping):
        names = list(table)
    elif hasattr(table, "columns"):
        names = list(table.columns)
    else:
        table = np.asarray(table) if is_table(table) else np.array(None)
        if table.dtype.names is None and (table.shape[1:] == (2,) or table.shape == (0,)):
            return dict(zip("xy", table.reshape(-1, 2).T, strict=True))
        names = list(table.dtype.names or ())
    if not {"x", "y"} <= set(names):
        raise UsageError(
            "coords must be a table with the columns x and y, (x, y) pairs or a CSV file"
        )
    return {name: table[name] for name in _COLUMNS if name in names}


def _read_csv(path: PathLike) -> Mapping[str, ArrayLike]:
    text = read_text(path, "a tile table", MAX_TABLE_MB)
    texts: dict[str, list[str]] = defaultdict(list)
    numbers = {"x": array("d"), "y": array("d")}  # A quarter of the memory of lists.
    for where, cells in csv_rows(text, path, ["x", "y"], _COLUMNS, ragged=False):
        for name, cell in cells.items():
            if name in _TEXTS:
                texts[name].append(sys.intern(as_text(cell)))
            else:
                numbers.setdefault(name, array("d")).append(_number(name, cell, where))
    return {**numbers, **texts}


def _number(name: str, cell: str, where: str) -> float:
    """Parse a cell. A comma is a decimal mark, and an empty measure is NaN."""
    if not (name in _PIXELS and _GROUPED.fullmatch(cell)):
        with suppress(ValueError):
            return float(cell.replace(",", ".") or ("nan" if name in MEASURES else ""))
    raise FormatError(
        f"{where}: {name} is {cell!r}; give a plain number, with no thousands separator or unit"
    )
