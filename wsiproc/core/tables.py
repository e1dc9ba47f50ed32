"""Reading CSV files as spreadsheets save them, and writing ones that spreadsheets open safely."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from wsiproc.core.errors import FormatError
from wsiproc.core.files import PathLike

MAX_TITLE_ROWS = 20
#: A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_NEGATIVE = re.compile(r"-\d+([.,]\d+)?")


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """A UTF-8 table in which text stays text: an apostrophe goes before anything formula-like."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(value) for value in row] for row in rows)
    return spelt(text.getvalue()).encode(errors="backslashreplace")


def spelt(text: str) -> str:
    """Decode the file names in `text` as UTF-8, whatever locale first decoded them."""
    return text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def as_text(cell: str) -> str:
    """Remove the apostrophe that `csv_bytes` puts before a formula-like cell."""
    return cell[1:] if cell[:1] == "'" and _cell(cell[1:]) == cell else cell


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA):
        return value if _NEGATIVE.fullmatch(value) else f"'{value}"
    return value


def csv_rows(
    text: str, path: PathLike, required: Sequence[str], columns: Sequence[str], *, ragged: bool
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's file and line, for messages, and its cells in any of the `columns`.

    The header is the first row that names the `required` columns, under any usual delimiter.
    With `ragged`, a row may stop early, as rows typed by hand do.
    """
    rows = _from_header_on(text, path, required)
    header = list(map(_column_name, next(rows)[1]))
    if any(header.count(name) > 1 for name in columns):
        raise FormatError(f"{path}: a column's name appears twice in the header")
    places = {name: header.index(name) for name in columns if name in header}
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        where = f"{path}, line {line}"
        if any(cells[len(header) :]) or (not ragged and len(cells) <= max(places.values())):
            raise FormatError(f"{where}: has {len(cells)} cells for {len(header)} columns")
        yield where, {name: cells[at] for name, at in places.items() if at < len(cells)}


def csv_table(
    text: str, path: PathLike, required: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    """The header and the rows as they stand, each row as long as the header."""
    header, *rows = (row for _, row in _from_header_on(text, path, required))
    return header, [(row + [""] * len(header))[: len(header)] for row in rows]


def _column_name(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def _from_header_on(
    text: str, path: PathLike, required: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of the header, and then of each row after it."""
    try:
        for delimiter in ",;\t":
            lines = io.StringIO(text, newline=None)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for header in islice(reader, MAX_TITLE_ROWS):
                if set(required) <= set(map(_column_name, header)):
                    for row in chain([header], reader):
                        yield reader.line_num, row
                    return
    except csv.Error as error:
        raise FormatError(f"{path}: not a CSV file ({error})") from error
    names = " and ".join(f"`{name}`" for name in required)
    raise FormatError(f"{path}: has no {names} column; add a header row that names the columns")
