"""The records of a cohort folder's slides, and the `summary.csv` that is made from it."""

import json
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import msgspec

from wsiproc.core.errors import FormatError, OutputError
from wsiproc.core.files import PathLike, writing
from wsiproc.core.folder import Folder, open_folder
from wsiproc.core.tables import as_text, csv_bytes, csv_table
from wsiproc.engine.records import COLUMNS, Record
from wsiproc.outputs.header import digest
from wsiproc.outputs.stored_array import file_checksum

SUMMARY, RECORDS = "summary.csv", ".wsiproc-records"
#: While a run lasts, the pause between updates of the table, and their share of the time.
PAUSE_SECONDS, BUSY_SHARE = 10, 0.02
#: The markers of this many earlier tables stay, since another shard may have just read one.
MARKERS_KEPT = 8
_MARKER = ".table-"


@dataclass(frozen=True)
class _Saved(Record):
    fingerprint: str | None = None  #: Of the slide that the output was made from.


class Ledger:
    """One small file for each slide, from which any run that shares the folder makes the table.

    Nothing in it says where a slide is kept.
    """

    def __init__(self, output: PathLike, pending: Sequence[Record]) -> None:
        """`pending` are the slides of all shards, which the table lists before any has ended."""
        self._name = output
        self._folder = open_folder(output)
        self._records = self._folder / RECORDS
        self._pending = [record.shareable() for record in pending]
        self._lock, self._due = threading.Lock(), 0.0
        self._markers: list[str] = []
        with writing(output):
            if self._folder.read(SUMMARY) is not None and not self._records.names():
                raise OutputError(
                    f"{self._folder.path}/{SUMMARY}: exists, and wsiproc did not write it here; "
                    "move it or choose another output folder"
                )
            self._migrate()

    def made_from(self, record: Record) -> str | None:
        """The fingerprint of the slide from which this output was last made, if that is known."""
        with writing(self._name):
            made = _load(self._records, f".{digest(record.shareable().key)}")
        return made.fingerprint if made else None

    def add(self, record: Record, fingerprint: str | None, output_stands: bool) -> Record:
        """Save a record, and return it with the figures of the run that made a skipped output.

        A failed run changes no row whose output still stands, finished and from the same slide.
        """
        key = digest(record.shareable().key)
        with writing(self._name):
            self._records.create()
            made = _load(self._records, f".{key}")
            if record.status == "skipped" and made is not None:
                summary = record.summary or made.summary
                record = replace(record, summary=summary, seconds=made.seconds)
            saved = _Saved(**vars(record.shareable()), fingerprint=fingerprint)
            if record.status != "failed":  # Kept apart too, so that it outlasts a failure.
                self._save(f".{key}", saved)
            self._save(key, made or saved if record.status == "failed" and output_stands else saved)
        self.refresh()
        return record

    def refresh(self) -> None:
        """Update the table if that is due, so that even a killed run leaves one."""
        if time.monotonic() >= self._due and self._lock.acquire(blocking=False):
            start = time.monotonic()
            try:
                with suppress(OutputError):  # The last attempt reports it.
                    self._write_summary()
            finally:
                pause = max((time.monotonic() - start) / BUSY_SHARE, PAUSE_SECONDS)
                self._due = time.monotonic() + pause
                self._lock.release()

    def close(self) -> None:
        """Write the table until it is up to date, so that the last of several shards is right."""
        with self._lock:
            while self._write_summary() != self._all():
                pass

    def _write_summary(self) -> dict[tuple[str, str], Record]:
        """Write `summary.csv`, and return the records that it lists."""
        with writing(f"{self._name}/{SUMMARY}"):
            self._records.create()
            records = self._all()
            rows = {record.key: record for record in self._pending} | records
            columns, theirs = self._users_part()
            cells = (
                [*rows[key].row(), *theirs.get(rows[key].output, [None] * len(columns))]
                for key in sorted(rows)
            )
            table = csv_bytes([*COLUMNS, *columns], cells)
            self._records.write(marker := _marker(table), b"")
            self._folder.write(SUMMARY, table, self._records, synced=True)
            if marker not in self._markers:
                self._markers.append(marker)
            if len(self._markers) > MARKERS_KEPT:
                self._records.remove(self._markers.pop(0))
        return records

    def _users_part(self) -> tuple[list[str], dict[str, list[str]]]:
        """The columns that a user added, with their cells by output. An edited table is kept."""
        table = self._folder.read(SUMMARY)
        if not table:
            return [], {}
        if self._records.read(_marker(table)) is None:
            name = next(
                name
                for name in (f"summary.edited-{number}.csv" for number in count(1))
                if self._folder.read(name) in (None, table)
            )
            self._folder.write(name, table, self._records, synced=True)
            logging.getLogger("wsiproc").warning(
                "%s/%s had been edited, and is kept as %s", self._name, SUMMARY, name
            )
        with suppress(FormatError, UnicodeError):
            header, rows = csv_table(table.decode("utf-8-sig"), SUMMARY, ["output"])
            known = [name.strip().lower() for name in header]
            ours = {*COLUMNS, ""}
            if "warnings,source" in ",".join(known):  # Where release 0.1 had it.
                ours.add("source")
            added = [i for i, name in enumerate(known) if name not in ours]
            place = known.index("output")
            by_output = {as_text(row[place]): [row[i] for i in added] for row in rows}
            return [header[i] for i in added], by_output
        return [], {}

    def _all(self) -> dict[tuple[str, str], Record]:
        with writing(self._name):
            return {record.key: record for record in saved_records(self._folder)}

    def _save(self, key: str, record: Record) -> None:
        # Unlike msgspec's, this encoder takes file names that are not valid UTF-8.
        self._records.write(key, json.dumps(msgspec.to_builtins(record)).encode())

    def _migrate(self) -> None:
        """Take the paths out of a folder of release 0.1, and mark its table if it is unedited."""
        keys = self._records.names()
        if ".begun" not in keys and any(key.startswith(_MARKER) for key in keys):
            return
        old = {key: saved for key in keys if (saved := _parse(self._records.read(key)))}
        table = self._folder.read(SUMMARY) or b""
        with suppress(FormatError, UnicodeError):
            header, rows = csv_table(table.decode(), SUMMARY, ["source"])
            lines = set(csv_bytes(header, (one.row(header) for one in old.values())).splitlines())
            known = sum(line in lines for line in table.splitlines()[1:])
            is_usual = set(header) <= {*COLUMNS, "source"}
            if is_usual and known == sum(row[1] != "pending" for row in rows):
                self._records.write(_marker(table), b"")
        for key, saved in old.items():
            if saved.source:
                self._save(key, saved.shareable())
        self._records.remove(*{".begun"}.intersection(keys))


def saved_records(folder: Folder) -> list[Record]:
    """The last record of each output in a cohort's folder."""
    records = folder / RECORDS
    keys = sorted(key for key in records.names() if not key.startswith("."))
    return list(filter(None, records.each(partial(_load, records), keys)))


def _load(records: Folder, key: str) -> _Saved | None:
    saved = _parse(records.read(key))
    return saved.shareable() if saved else None


def _parse(content: bytes | None) -> _Saved | None:
    try:
        return msgspec.convert(json.loads(content or b""), _Saved)
    except ValueError:  # Missing or damaged: the slide's next run writes it again.
        return None


def _marker(table: bytes) -> str:
    """The name of an empty file, which says that wsiproc wrote this very table."""
    return f"{_MARKER}{file_checksum(table)}"
