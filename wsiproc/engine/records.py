"""What became of each slide of a cohort, and its row in `summary.csv`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, Self

from wsiproc.core.errors import without_private
from wsiproc.core.tables import spelt
from wsiproc.outputs.summary import Summary
from wsiproc.slides.search import stem

_AREAS = ("tissue", "blood", "ink", "anomaly")
COLUMNS = (
    *("name", "status", "error", "seconds", "width", "height", "mpp", "tiles"),
    *(f"{area}_mm2" for area in _AREAS),
    *(f"{area}_pixels" for area in _AREAS),
    *("blood_share", "ink_share", "anomaly_share"),
    "stain_type",
    *(f"stain_{stain}{part}" for stain in (1, 2) for part in ("", "_red", "_green", "_blue")),
    *("warnings", "output"),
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
    #: If it failed on a slide that has changed: the fingerprint of the output that is out of date.
    outdated: str | None = None
    #: The files besides `source` and `output` that `error` may name.
    also_reads: tuple[str, ...] = field(default=(), repr=False)

    def shareable(self) -> Self:
        """The record as files and pages may hold it: with no path, and no text from the slide."""
        error = self.error and without_private(
            self.error, self.source, self.output, *self.also_reads
        )
        if error and (file := PurePath(self.source or "").name):
            # The file's name stays if the slide goes by it anyway.
            is_public = stem(file) == self.name.rpartition("/")[2]
            error = f"{file}: {error}" if is_public and f"{file}: " in str(self.error) else error
        within = self.name.rpartition("/")[0]
        output = f"{within}/{self.key[1]}".lstrip("/")
        name, output = spelt(self.name), spelt(output)
        return replace(self, name=name, source=None, output=output, error=error, also_reads=())

    @property
    def key(self) -> tuple[str, str]:
        """Tells the outputs in one folder apart, however the folder's path was spelt."""
        return self.name, self.output.rpartition("/")[2]

    def row(self, columns: Sequence[str] = COLUMNS) -> list[Any]:
        summary = self.summary
        cells: dict[str, Any] = {**summary, **vars(self)}
        cells["warnings"] = "; ".join(summary.get("warnings", ()))
        for area in _AREAS:
            cells[f"{area}_mm2"] = (summary.get("area_mm2") or {}).get(area)
            cells[f"{area}_pixels"] = summary.get("pixels", {}).get(area)
        for number, (name, vector) in enumerate(summary.get("stains", {}).items(), 1):
            first = COLUMNS.index(f"stain_{number}")
            cells.update(zip(COLUMNS[first : first + 4], (name, *vector), strict=True))
        return [cells.get(column) for column in columns]
