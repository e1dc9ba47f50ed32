"""CSV files, as spreadsheets save them and as they may safely open them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from wsiproc.core.errors import FormatError
from wsiproc.core.files import PathLike

MAX_TITLE_ROWS = 20
#: A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_NEGATIVE = re.compile(r"-\d+([.,]\d+)?")


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """A UTF-8 table in which text stays text: an apostrophe goes before anything formula-like."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(value) for value in row] for row in rows)
    return spelt(text.getvalue()).encode(errors="backslashreplace")


def spelt(text: str) -> str:
    """Text with file names in it, as a UTF-8 locale spells them, whichever this one is."""
    return text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def as_text(cell: str) -> str:
    """What a cell of `csv_bytes` was, without its apostrophe."""
    return cell[1:] if cell[:1] == "'" and _cell(cell[1:]) == cell else cell


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    is_risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA)
    return f"'{value}" if is_risky and not _NEGATIVE.fullmatch(value) else value


def csv_rows(
    text: str, path: PathLike, required: Sequence[str], columns: Sequence[str], *, ragged: bool
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells in those of the `columns` that the file has.

    The header is the first row that names the `required` columns, under any usual delimiter.
    With `ragged`, as in a typed file, a row may stop early.
    """
    try:
        titles, reader = _find_header(text, path, required)
        header = list(map(_column_name, titles))
        if any(header.count(name) > 1 for name in columns):
            raise FormatError(f"{path}: a column's name appears twice in the header")
        places = {name: header.index(name) for name in columns if name in header}
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            where = f"{path}, line {reader.line_num}"
            if any(cells[len(header) :]) or (not ragged and len(cells) <= max(places.values())):
                raise FormatError(f"{where}: has {len(cells)} cells for {len(header)} columns")
            yield where, {name: cells[at] for name, at in places.items() if at < len(cells)}
    except csv.Error as error:
        raise FormatError(f"{path}: not a CSV file ({error})") from error


def csv_table(
    text: str, path: PathLike, required: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    """The header and the rows as they stand, each row as long as the header."""
    try:
        header, reader = _find_header(text, path, required)
        return header, [(row + [""] * len(header))[: len(header)] for row in reader]
    except csv.Error as error:
        raise FormatError(f"{path}: not a CSV file ({error})") from error


def _column_name(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def _find_header(text: str, path: PathLike, required: Sequence[str]) -> tuple[list[str], Any]:
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        for row in islice(reader, MAX_TITLE_ROWS):
            if set(required) <= set(map(_column_name, row)):
                return row, reader
    names = " and ".join(f"`{name}`" for name in required)
    raise FormatError(f"{path}: has no {names} column; add a header row that names the columns")
