"""The tile table: its columns, the filters on them, and its CSV form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Array, Mask
from wsiproc.core.errors import UsageError
from wsiproc.core.layers import AREAS
from wsiproc.core.options import MIN_TISSUE, FilterOptions
from wsiproc.core.tables import csv_bytes
from wsiproc.slides.slide import View

Rows = NDArray[np.void]

SHARES = tuple(AREAS)
#: Each lies from 0 to 1, and is NaN where it was not measured.
MEASURES = (*SHARES, "sharpness")
#: Measures are rounded to what a CSV cell keeps, so a filter picks the same rows from either.
DECIMALS = 6
#: What a dataset holds for each tile, and so sends to each worker.
ROW = np.dtype([(name, "i4") for name in ("slide", "x", "y")] + [(name, "f4") for name in MEASURES])
#: The table for users. `size`, `extent` and `fingerprint` let a table be checked as `coords`.
#: An unknown `mpp` is 0, as NaN would make the table differ from itself.
TABLE = np.dtype(
    [*ROW.descr, ("size", "i4"), ("extent", "i4"), ("fingerprint", "U13"), ("mpp", "f4")]
)


class Filters(FilterOptions):
    """Limits on the measures. A tile that lies exactly on a limit passes."""

    def for_scan(self) -> Filters:
        """The filters with the default `min_tissue`, which applies to scans but not to `coords`."""
        return replace(self, min_tissue=MIN_TISSUE) if self.min_tissue is None else self

    def passed(self, rows: Rows) -> Mask:
        passed = np.ones(len(rows), bool)
        for name, limit in vars(self).items():
            if limit is None:
                continue
            end, column = name.split("_")
            if np.isnan(rows[column]).any():
                raise UsageError(
                    f"{name} needs each tile's {column}, which coords do not give; "
                    f"leave out {name}, or leave out coords to scan again"
                )
            compare = np.greater_equal if end == "min" else np.less_equal
            passed &= compare(rows[column], np.float32(limit))
        return passed


def new_rows(x: Array, y: Array) -> Rows:
    """Rows at these positions, with nothing measured."""
    rows = np.zeros(len(x), ROW)
    rows["x"], rows["y"] = x, y
    for name in MEASURES:
        rows[name] = np.nan
    return rows


def extent_of(view: View, size: int) -> int:
    """A tile's side in level-0 pixels."""
    return round(size * view.downsample)


def fingerprint_of(view: View) -> str:
    """The start of the slide's fingerprint, after a letter: a spreadsheet takes 12e4 for 120000."""
    return f"s{view.slide.fingerprint[:12]}"


def full_table(rows: Rows, views: Sequence[View], size: int) -> Rows:
    table = np.empty(len(rows), TABLE)
    table[list(ROW.names or ())] = rows
    table["size"] = size
    table["extent"] = np.take([extent_of(view, size) for view in views], rows["slide"])
    table["fingerprint"] = np.take([fingerprint_of(view) for view in views], rows["slide"])
    table["mpp"] = np.take([view.mpp or 0 for view in views], rows["slide"])
    return table


def table_csv(table: Rows, names: Sequence[str], **extra: Sequence[str]) -> bytes:
    """The table with each slide's name beside its number, and any `extra` columns of text."""

    def lines() -> Iterator[list[object]]:
        for row, *more in zip(table, *extra.values(), strict=True):
            slide, *cells, mpp = row.item()
            # Only NaN differs from itself, and it becomes an empty cell.
            yield [slide, names[slide], *(c if c == c else None for c in cells), mpp or None, *more]

    return csv_bytes(["slide", "name", *(TABLE.names or ())[1:], *extra], lines())
