"""A job over one slide or many: where each output goes, and what became of each slide."""

import logging
import os
import re
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wsiproc.core.declaring import Keywords
from wsiproc.core.errors import FunctionError, OutputError, UsageError, WsiprocError
from wsiproc.core.files import PathLike, absolute, is_url, paths_among, refuse_existing
from wsiproc.core.options import CohortOptions, FolderFormatOptions, Progress, ProgressOptions
from wsiproc.engine.job import Job, Outcome
from wsiproc.engine.ledger import Ledger
from wsiproc.engine.pool import Pool
from wsiproc.engine.records import Record
from wsiproc.engine.standing import enter
from wsiproc.outputs.formats import format_of
from wsiproc.outputs.summary import summarize_size
from wsiproc.slides.discovery import Entry, Slides, find_slides
from wsiproc.slides.slide import Slide, SlideLike, View


@dataclass(frozen=True)
class Task:
    entry: Entry
    output: str

    @property
    def pending(self) -> Record:
        return Record(self.entry.name, self.entry.path, self.output, "pending")


def plan_tasks(
    job: Job, sources: Slides | Sequence[Entry], output: PathLike, format: str | None = None
) -> list[Task]:
    """Give each slide its output, and refuse any that would land on another or on an input."""
    if not os.fspath(output):
        raise UsageError("the output is empty; give a file or a folder")
    entries = find_slides(sources, exclude=output)
    output, named = os.fspath(output), (ending := format_of(output)) and ending.name
    kind = named or format or job.formats[0]
    if kind not in job.formats:
        raise UsageError(
            f"{output}: cannot write {kind} here; choose from {', '.join(job.formats)}"
        )
    if named and format not in (None, named):
        raise UsageError(f"{output}: its ending says {named}, but the format given is {format}")
    if named and len(entries) > 1:
        raise UsageError(f"{output}: one output for {len(entries)} slides; give a folder")
    if is_url(output) and kind != "zarr":
        refuse_existing(output, overwrite=False)
    folder = output.rstrip("/")
    tasks = [Task(e, output if named else f"{folder}/{e.name}.{kind}") for e in entries]
    read = [path for e in entries for path in (e.path, e.roi)] + [job.reading.roi, *job.also_reads]
    inputs = {Path(_place(path)) for path in read if path}
    inputs |= {folder for path in inputs for folder in path.parents}
    taken: dict[str, Entry] = {}
    for task in tasks:
        place = _place(task.output)
        if Path(place) in inputs:
            raise OutputError(
                f"{task.output}: is also an input, or holds one; choose another output"
            )
        if (other := taken.setdefault(place, task.entry)) is not task.entry:
            raise OutputError(
                f"{other.path} and {task.entry.path} would both be written to {task.output}; "
                "list them in a CSV file with a `name` column"
            )
    return tasks


def run_one(
    job: Job, source: SlideLike, output: PathLike, pool: Pool, keywords: Keywords
) -> Outcome:
    """Process one slide into the output that the ending names, and raise what goes wrong."""
    if format_of(output) is None:
        endings = ", ".join(f".{kind}" for kind in job.formats)
        raise UsageError(f"{output}: an output must end in {endings}; for a folder, use *_many")
    (task,) = plan_tasks(job, source, output)
    _check_access(pool, [task], _parent(output))
    view = job.reading.view(task.entry, _identified(job.reading.slide(task.entry), pool))
    return _process(job, task, view, pool, ProgressOptions.of(keywords).progress, recall=True)


def run_cohort(
    job: Job, sources: Slides | Sequence[Entry], output: PathLike, pool: Pool, keywords: Keywords
) -> list[Record]:
    """Process each slide, several at once. A slide's failure goes into its record."""
    options, progress = CohortOptions.of(keywords), ProgressOptions.of(keywords).progress
    everything = plan_tasks(job, sources, output, FolderFormatOptions.of(keywords).format)
    tasks = everything if options.shard is None else _share(everything, options.shard)
    dry_run, on_record = options.dry_run, options.on_record
    is_folder = format_of(output) is None
    folder = absolute(output) if is_folder else _parent(output)
    pending = [task.pending for task in everything]
    ledger = Ledger(output, pending) if is_folder and not dry_run else None

    def drive(task: Task) -> Record:
        record, slide = _attempt(job, task, pool, progress, dry_run, recall=ledger is None)
        record = record if ledger is None else enter(ledger, task.entry, record, slide)
        if on_record is not None:
            on_record(record)
        return record

    _check_access(pool, tasks, None if dry_run else folder)
    try:
        if ledger is not None:
            ledger.refresh()
        return pool.each_slide(drive, tasks)
    finally:
        if ledger is not None:
            ledger.close()


def _attempt(
    job: Job, task: Task, pool: Pool, progress: Progress | None, dry_run: bool, recall: bool
) -> tuple[Record, Slide | None]:
    """Process a slide, and return its record and, if it could be opened, the slide."""
    record, start, slide = task.pending, time.perf_counter(), None
    try:
        slide = _identified(job.reading.slide(task.entry), pool)
        view = job.reading.view(task.entry, slide)
        if dry_run:
            if job.is_done(view, task.output):
                return replace(record, status="skipped"), slide
            size, summary = job.estimate(view, task.output, pool), summarize_size(view.pyramid)
            return replace(record, status="planned", summary=summary, estimated_bytes=size), slide
        skipped, summary = _process(job, task, view, pool, progress, recall)
        record = replace(record, status="skipped" if skipped else "done", summary=summary)
    except Exception as error:  # Not even a fault of ours may stop the other slides.
        if pool.closed:  # An interrupt or a lost scheduler, which is no failure of this slide.
            raise
        message = str(error)
        if isinstance(error, FunctionError):  # Its author needs the traceback.
            logging.getLogger("wsiproc").exception("the function failed on %s", record.name)
        elif not isinstance(error, WsiprocError):
            logging.getLogger("wsiproc").exception("unexpected failure on %s", record.name)
            message = f"{record.source or record.name}: unexpected {type(error).__name__} ({error})"
        read = (task.entry.roi, job.reading.roi, slide and slide.path, *job.inputs(task.output))
        record = replace(record, status="failed", error=message, also_reads=paths_among(*read))
    return replace(record, seconds=round(time.perf_counter() - start, 3)), slide


def _process(
    job: Job, task: Task, view: View, pool: Pool, progress: Progress | None, recall: bool
) -> Outcome:
    """With `recall`, the job works out the summary of a skipped output, as no ledger holds it."""
    tick = None if progress is None else partial(progress, task.entry.name)
    with view.slide.kept_open():
        done = job(view, absolute(task.output) if pool.is_remote else task.output, pool, tick)
        if recall and not done.summary:
            return Outcome(done.skipped, job.recall(view, task.output, pool))
        return done


def _identified(slide: Slide, pool: Pool) -> Slide:
    """The slide with its fingerprint, for which a worker and not the client reads the file."""
    return pool.on_one_worker(partial(_identify, slide)) if slide.path else _identify(slide, pool)


def _identify(slide: Slide, pool: Pool) -> Slide:
    _ = slide.fingerprint
    return slide


def _check_access(pool: Pool, tasks: Sequence[Task], folder: str | None) -> None:
    pool.check_access([absolute(task.entry.path) for task in tasks if task.entry.path], folder)


def _parent(output: PathLike) -> str:
    """The folder that holds an output; or the output, if its URL has no folder."""
    parent = os.path.dirname(absolute(output))  # noqa: PTH120 - it may be a URL.
    return parent if is_url(parent) == is_url(output) else absolute(output)


def _place(path: PathLike) -> str:
    """One spelling of a path. Case and accents are folded, as many file systems fold them."""
    real = absolute(path) if is_url(path) else os.path.realpath(path)
    return unicodedata.normalize("NFC", real).casefold()


def _share(tasks: list[Task], shard: str | tuple[int, int]) -> list[Task]:
    """Every Nth slide from the Ith. 0 and N are one shard, so arrays may count from 0 or from 1."""
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", text.strip())
    if match is None or int(match[1]) > int(match[2]):
        raise UsageError(f"shard must be I/N with I from 1 to N (or from 0 to N-1), not {text!r}")
    index, count = int(match[1]), int(match[2])
    return sorted(tasks, key=lambda task: task.entry.name)[(index - 1) % count :: count]
