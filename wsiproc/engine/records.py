"""What became of each slide of a cohort, and the `summary.csv` that lists it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from wsiproc.errors import OutputError
from wsiproc.files import PathLike, writing
from wsiproc.storage.folder import open_folder
from wsiproc.storage.header import digest
from wsiproc.storage.summary import Summary
from wsiproc.tables import csv_bytes

SUMMARY = "summary.csv"
_AREAS = ("tissue", "blood", "ink", "anomaly")
COLUMNS = (
    *("name", "status", "error", "seconds", "width", "height", "mpp", "tiles"),
    *(f"{area}_mm2" for area in _AREAS),
    *(f"{area}_pixels" for area in _AREAS),
    *("blood_share", "ink_share", "anomaly_share"),
    "stain_type",
    *(f"stain_{stain}{part}" for stain in (1, 2) for part in ("", "_red", "_green", "_blue")),
    *("warnings", "source", "output"),
)


@dataclass(frozen=True)
class Record:
    """One slide of a cohort."""

    name: str
    source: str | None  #: None for an array.
    output: str
    #: Skipped: it was already there. Planned: by a dry run. Pending: no run has ended it yet.
    status: Literal["done", "skipped", "failed", "planned", "pending"]
    error: str | None = None
    seconds: float | None = None
    summary: Summary = field(default_factory=lambda: Summary())
    estimated_bytes: int | None = None  #: From a dry run.

    @property
    def key(self) -> tuple[str, str]:
        """Tells the outputs in one folder apart, however the folder's path was spelt."""
        return self.name, self.output.rpartition("/")[2]

    def row(self) -> list[Any]:
        summary = self.summary
        cells: dict[str, Any] = {**summary, **vars(self)}
        cells["warnings"] = "; ".join(summary.get("warnings", ()))
        for area in _AREAS:
            cells[f"{area}_mm2"] = (summary.get("area_mm2") or {}).get(area)
            cells[f"{area}_pixels"] = summary.get("pixels", {}).get(area)
        for number, (name, vector) in enumerate(summary.get("stains", {}).items(), 1):
            first = COLUMNS.index(f"stain_{number}")
            cells.update(zip(COLUMNS[first : first + 4], (name, *vector), strict=True))
        return [cells.get(column) for column in COLUMNS]


class Ledger:
    """One small file for each slide, from which any run that shares the folder makes the table."""

    def __init__(self, output: PathLike) -> None:
        self._name = output
        self._folder = open_folder(output)
        self._records = self._folder / ".wsiproc-records"
        with writing(output):
            table = self._folder.read(SUMMARY)
            if table is not None and not self._records.names():
                raise OutputError(
                    f"{self._folder.path}/{SUMMARY}: exists, and wsiproc did not write it here; "
                    "move it or choose another output folder"
                )

    def add(self, record: Record) -> Record:
        """Save a record. A skipped slide keeps the figures of the run that made it."""
        key = digest(record.key)
        with writing(self._name):
            self._records.create()
            if record.status == "done":  # Kept apart, so that it outlasts a refused run.
                self._save(f".{key}", record)
            elif record.status == "skipped" and (made := self._load(f".{key}")) is not None:
                record = replace(
                    record, summary=record.summary or made.summary, seconds=made.seconds
                )
            self._save(key, record)
        return record

    def write_summary(self, pending: Sequence[Record]) -> None:
        """Write the table until it is up to date, so that the last of several shards is right."""
        with writing(self._name):
            written = None
            while (records := {record.key: record for record in self._all()}) != written:
                written = records
                rows = {record.key: record for record in pending} | records
                table = csv_bytes(COLUMNS, (rows[key].row() for key in sorted(rows)))
                self._records.create()
                self._records.write(".begun", b"")
                self._folder.write(SUMMARY, table, self._records)

    def _all(self) -> Iterator[Record]:
        keys = (key for key in self._records.names() if not key.startswith("."))
        return filter(None, map(self._load, keys))

    def _save(self, key: str, record: Record) -> None:
        # Unlike msgspec's, this encoder takes file names that are not valid UTF-8.
        self._records.write(key, json.dumps(msgspec.to_builtins(record)).encode())

    def _load(self, key: str) -> Record | None:
        try:
            return msgspec.convert(json.loads(self._records.read(key) or b""), Record)
        except ValueError:  # Missing or damaged: the slide's next run writes it again.
            return None
