"""What became of each slide of a cohort, and its row in `summary.csv`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Literal, Self

from wsiproc.core.errors import without_private
from wsiproc.core.tables import spelt
from wsiproc.outputs.summary import SUMMARY_COLUMNS, Summary, summary_cells
from wsiproc.slides.search import stem

COLUMNS = ("name", "status", "error", "seconds", *SUMMARY_COLUMNS, "output")


@dataclass(frozen=True)
class Record:
    """One slide of a cohort."""

    name: str  #: That of its output, without the ending.
    source: str | None  #: The path of the slide; None for an array.
    output: str  #: The path or URL of its output.
    #: Skipped: it was already there. Planned: by a dry run. Pending: no run has ended it yet.
    status: Literal["done", "skipped", "failed", "planned", "pending"]
    error: str | None = None  #: Why it failed.
    seconds: float | None = None  #: How long its run took.
    summary: Summary = field(default_factory=lambda: Summary())  #: Its figures and warnings.
    estimated_bytes: int | None = None  #: From a dry run.
    #: The fingerprint in an output that is out of date, if its slide changed and then failed.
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

    def row(self, columns: Sequence[str] = COLUMNS) -> list[object]:
        """Its cells in `summary.csv`."""
        cells = summary_cells(self.summary) | vars(self)
        return [cells.get(column) for column in columns]
