"""What is done to one slide, and how a job that makes a pyramid reaches its output."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.declaring import Keywords
from wsiproc.core.errors import ChangedError, OutputError, RivalError
from wsiproc.core.files import sweep, whole_file, write_json
from wsiproc.core.options import BlockOptions, ReplaceOptions, ZarrOptions
from wsiproc.engine.operation import Operation
from wsiproc.engine.plan import choose_depth
from wsiproc.engine.pool import Pool
from wsiproc.engine.progress import Tick
from wsiproc.engine.reading import Reading
from wsiproc.engine.runner import Tally, Work, run_blocks
from wsiproc.outputs.formats import ZARR, format_of
from wsiproc.outputs.header import Header
from wsiproc.outputs.layout import FileSink, Pyramid
from wsiproc.outputs.ownership import is_complete, is_kept, stamp_of
from wsiproc.outputs.store import Store
from wsiproc.outputs.store_sink import StoreSink
from wsiproc.outputs.summary import Summary
from wsiproc.slides.slide import View

#: On a cluster, a slide of up to this many pixels goes to one worker, which is faster.
ONE_WORKER_PIXELS = 2**24


class Outcome(NamedTuple):
    skipped: bool  #: The output was already there.
    summary: Summary


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """What a verb does to each slide. It holds checked options, and pickles small."""

    formats: ClassVar[tuple[str, ...]]  #: The endings it writes; in a folder, by default the first.
    reading: Reading
    overwrite: bool
    also_reads: tuple[str, ...] = ()  #: Files besides the slide, which no output may replace.

    @abstractmethod
    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome: ...

    @abstractmethod
    def settings(self) -> dict[str, object]:
        """All of the job's options that change its output."""

    @abstractmethod
    def estimate(self, view: View, output: str, pool: Pool) -> int:
        """Roughly the bytes of the output."""

    def recall(self, view: View, output: str, pool: Pool) -> Summary:
        """The summary of a finished output that holds none, if the job can tell it."""
        return Summary()

    def is_done(self, view: View, output: str) -> bool:
        """Whether the output is finished already. Refuses one that may not be replaced."""
        if format_of(output) is ZARR:
            return self._store(view, output).done is not None
        return is_kept(output, "file", self._stamp(view), self.overwrite) and is_complete(output)

    def inputs(self, output: str) -> tuple[str, ...]:
        """The files besides the slide and its ROI that are read for an output."""
        return self.also_reads

    def _stamp(self, view: View, skipped_tiles: bool | None = None) -> str:
        """If `skipped_tiles` is not known yet, it is assumed whenever skipping is allowed."""
        skipped = view.slide.skip_bad_tiles if skipped_tiles is None else skipped_tiles
        return stamp_of(self.settings() | view.settings, skipped)

    def _store(self, view: View, output: str) -> Store:
        settings = self.settings() | view.settings
        return Store(output, settings, self.overwrite, view.slide.skip_bad_tiles)

    def save_json(
        self, view: View, output: str, make: Callable[[], tuple[dict[str, object], Summary]]
    ) -> Outcome:
        if self.is_done(view, output):
            return Outcome(True, Summary())
        document, summary = make()
        view.slide.check_unchanged()
        if not self.is_done(view, output):  # Another program may have written it meanwhile.
            write_json(output, document | {"stamp": self._stamp(view)}, overwrite=True)
        return Outcome(False, summary)


class Prepared(NamedTuple):
    """What a job learns of a slide before its blocks begin."""

    header: Header
    needs: NDArray[np.uint8]  #: For each chunk: `SKIP`, `MARK` or `DECODE`.
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class PyramidJob(Job):
    block_size: int | None
    zarr: ZarrOptions

    @classmethod
    def of(cls, keywords: Keywords, **own: Any) -> Self:
        """The job for a verb's keywords, with the other fields in `own`."""
        overwrite, blocks = ReplaceOptions.of(keywords).overwrite, BlockOptions.of(keywords)
        return cls(overwrite=overwrite, **vars(blocks), zarr=ZarrOptions.of(keywords), **own)

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        return self.write_store(view, output, pool, tick)

    @abstractmethod
    def prepare(self, view: View, earlier: Header | None, pool: Pool) -> Prepared:
        """Survey and fit the slide. A resumed run keeps the model of its `earlier` header."""

    @abstractmethod
    def operation(self, view: View, header: Header) -> Operation: ...

    @abstractmethod
    def summarize(self, header: Header, counts: Counter[str]) -> Summary: ...

    def write_store(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        if pool.is_remote and view.box.area <= ONE_WORKER_PIXELS:
            return pool.on_one_worker(partial(self.write_store, view, output, tick=None))
        store = self._store(view, output)
        if store.done is not None:
            store.settle()
            return Outcome(not self.overwrite, store.done.summary or Summary())
        prepared = pool.on_one_worker(partial(self.prepare, view, store.kept))
        try:
            sink = store.begin(prepared.header, self._depth(prepared, pool))
            keeps = partial(_keeps, sink, view.slide.skip_bad_tiles)
            work = Work(output, sink.header.pyramid, self.operation(view, sink.header), sink, keeps)
            tally = run_blocks(work, prepared.needs, sink.progress.depth, pool, tick)
            summary = self._conclude(view, prepared._replace(header=sink.header), tally.counts)
            store.finish(sink, summary, tally.receipts, tally.counts["unreadable"] > 0)
        except ChangedError:
            store.abandon(sink)
            raise
        except OutputError as error:
            if (theirs := store.finished_by_another(_is_rivals(error))) is not None:
                return Outcome(True, theirs)
            if isinstance(error.__cause__, FileNotFoundError):
                raise RivalError(
                    f"{output}: another run replaced it meanwhile, or a worker cannot see it"
                ) from error
            raise
        return Outcome(False, summary)

    def write_file(
        self,
        view: View,
        output: str,
        open_sink: Callable[[Path, Pyramid], FileSink],
        pool: Pool,
        tick: Tick | None,
    ) -> Outcome:
        if pool.is_remote:
            return pool.on_one_worker(partial(self.write_file, view, output, open_sink, tick=None))
        if self.is_done(view, output):
            return Outcome(True, Summary())
        prepared = self.prepare(view, None, pool)
        try:
            with whole_file(output) as path:
                sink = open_sink(path, pyramid := prepared.header.pyramid)
                work = Work(output, pyramid, self.operation(view, prepared.header), sink)
                tally = run_blocks(work, prepared.needs, self._depth(prepared, pool), pool, tick)
                summary = self._conclude(view, prepared, tally.counts)
                sink.finish(self._stamp(view, tally.counts["unreadable"] > 0))
                if self.is_done(view, output):  # This also refuses a file that is no longer ours.
                    raise RivalError(f"{output}: another run has just finished it")
        except OutputError as error:
            if _is_rivals(error) and replace(self, overwrite=False).is_done(view, output):
                return Outcome(True, Summary())
            raise
        sweep(output)
        return Outcome(False, summary)

    def _depth(self, prepared: Prepared, pool: Pool) -> int:
        chunk = prepared.header.pyramid.chunk
        return choose_depth(prepared.needs, chunk, pool.threads_per_slide, self.block_size)

    def _conclude(self, view: View, prepared: Prepared, counts: Counter[str]) -> Summary:
        view.slide.check_unchanged()
        summary = self.summarize(prepared.header, counts)
        summary["warnings"] += prepared.warnings
        if counts["unreadable"]:
            summary["warnings"].append(f"{counts['unreadable']:,} pixels could not be read")
        return summary


def _is_rivals(error: OutputError) -> bool:
    """Whether another run may be the cause: one that finishes first removes the journal."""
    return isinstance(error, RivalError) or isinstance(error.__cause__, FileNotFoundError)


def _keeps(sink: StoreSink, may_skip: bool, earlier: Tally) -> bool:
    """Whether a resumed run keeps a block."""
    return (may_skip or not earlier.counts["unreadable"]) and sink.holds(earlier.receipts.tolist())
