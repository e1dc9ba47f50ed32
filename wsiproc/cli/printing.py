"""Results on stdout; warnings, errors and progress on stderr."""

import logging
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import typer

from wsiproc.core.layers import AREAS

if TYPE_CHECKING:
    from wsiproc.engine.records import Record
    from wsiproc.outputs.summary import Summary
    from wsiproc.slides.slide import Slide
    from wsiproc.verbs.check import Checked
    from wsiproc.verbs.export import Export

MAX_NOTES = 10


def say(*lines: str) -> None:
    print("\n".join(map(_printable, lines)), flush=True)


def complain(kind: str, message: str) -> None:
    print(f"{kind}: {_printable(message)}", file=sys.stderr, flush=True)


class Warnings(logging.Handler):
    """Prints what the Python API logs."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(record.levelname.lower(), record.getMessage())
        if record.exc_info:
            traceback.print_exception(record.exc_info[1])


def _printable(text: str) -> str:
    """One line, with nothing in a file's name that a terminal would obey or could not encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text).encode(encoding, "replace").decode(encoding)


def slide_facts(slide: Slide) -> dict[str, object]:
    return {
        "reader": slide.reader_name,
        "mpp": slide.mpp,
        "levels": [vars(level) for level in slide.levels],
        "bounds": slide.bounds._asdict(),
        "icc_profile": slide.has_icc_profile,
        "fingerprint": slide.fingerprint,
    }


def slide_lines(slide: Slide) -> Iterator[str]:
    yield slide.name
    yield f"  reader      {slide.reader_name}"
    yield f"  resolution  {_resolution(slide.mpp)}"
    yield f"  profile     {'ICC' if slide.has_icc_profile else 'none'}"
    if slide.bounds != slide.levels[0].box:
        yield "  scanned     {2:,} x {3:,} px from x={0}, y={1}".format(*slide.bounds)
    for index, level in enumerate(slide.levels):
        yield (
            f"  level {index:<5} {level.width:,} x {level.height:,} px, downsample "
            f"{level.downsample:.5g}, tiles {level.tile[0]} x {level.tile[1]}"
        )


def _summary_lines(summary: Summary) -> Iterator[str]:
    if "width" in summary:
        size = f"{summary['width']:,} x {summary['height']:,} px"
        yield f"  {'size':<12} {size}, {_resolution(summary['mpp'])}"
    if "pixels" in summary:
        for name in (name for name in AREAS if name in summary["pixels"]):
            mm2, share = summary["area_mm2"], summary.get(f"{name}_share")
            area = f"{mm2[name]:.4g} mm²" if mm2 else f"{summary['pixels'][name]:,} px"
            yield f"  {name:<12} {area}" + ("" if share is None else f" ({share:.1%})")
    if "tiles" in summary:
        yield f"  {'tiles':<12} {summary['tiles']:,}"
    if "stain_type" in summary:
        yield f"  {'stain type':<12} {summary['stain_type']}"
    for name, vector in summary.get("stains", {}).items():
        yield f"  {name:<12} " + " ".join(f"{part:.3f}" for part in vector)


def print_record(record: Record) -> None:
    if record.status == "failed":
        complain("error", record.error or record.name)
        return
    if record.estimated_bytes is not None:
        state = f"about {_size(record.estimated_bytes)}"
    else:
        state = "already finished" if record.status == "skipped" else f"{record.seconds:.1f} s"
    print_summary(f"{record.source} -> {record.output} ({state})", record.source, record.summary)


def print_summary(title: str, source: str | None, summary: Summary) -> None:
    say(title, *_summary_lines(summary))
    for warning in summary.get("warnings", ()):
        complain("warning", f"{source}: {warning}")


def conclude(records: Sequence[Record]) -> None:
    """Print a cohort's totals, and exit with 1 if any slide failed."""
    statuses = [record.status for record in records]
    if len(records) != 1:
        totals = _totals(statuses)
        if "planned" in statuses:
            totals.append(f"about {_size(sum(r.estimated_bytes or 0 for r in records))} in all")
        say(", ".join(totals) or "no slide falls to this shard")
    if "failed" in statuses:
        raise typer.Exit(1)


def print_export(source: str, written: Export) -> None:
    traced = [
        *([] if written.level is None else [f"level {written.level}"]),
        "stain vectors" if written.downsample is None else f"downsample {written.downsample:.5g}",
        *([] if written.mpp is None else [f"{written.mpp:.4g} µm/px"]),
    ]
    counts = (f"  {name:<12} {count:,} polygons" for name, count in written.polygons.items())
    say(f"{source} -> {written.path} ({', '.join(traced)})", *counts)


def print_checked(checked: Checked) -> None:
    notes = list(checked.notes[:MAX_NOTES])
    if more := len(checked.notes) - len(notes):
        notes.append(f"and {more:,} more")
    say(f"{checked.path}: {checked.status}", *(f"  {note}" for note in notes))


def conclude_checks(checks: Sequence[Checked]) -> None:
    if len(checks) != 1:
        say(", ".join(_totals([checked.status for checked in checks])))
    if not all(checked.ok for checked in checks):
        complain("error", "not all is whole; run the command that wrote it again to repair it")
        raise typer.Exit(1)


def _totals(statuses: Sequence[str]) -> list[str]:
    return [f"{statuses.count(status)} {status}" for status in sorted(set(statuses))]


def report_on(cohort: Callable[..., Sequence[Record]]) -> None:
    """Run a cohort, printing its records, its totals and, on a terminal, its progress."""
    if not sys.stderr.isatty():
        return conclude(cohort(on_record=print_record))
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[speed]:.0f} MP/s"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks: dict[str, progress.TaskID] = {}
    lock = threading.Lock()

    def advance(name: str, done: int, total: int) -> None:
        with lock:
            if name not in tasks:
                tasks[name] = bars.add_task(_printable(name), total=total, speed=0)
        speed = next((task.speed for task in bars.tasks if task.id == tasks.get(name)), None)
        bars.update(tasks[name], completed=done, speed=(speed or 0) / 1e6)

    def end(record: Record) -> None:
        if record.name in tasks:
            bars.remove_task(tasks.pop(record.name))
        print_record(record)

    with bars:
        records = cohort(progress=advance, on_record=end)
    conclude(records)


def _resolution(mpp: float | None) -> str:
    return "unknown µm/px" if mpp is None else f"{mpp:.4g} µm/px"


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
