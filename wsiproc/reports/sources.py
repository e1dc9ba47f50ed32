"""From what a user names to results, and from results to the slides that they were made from."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from wsiproc.engine.records import SUMMARY, Record
from wsiproc.errors import FormatError, SlideError, UsageError, WsiprocError
from wsiproc.files import PathLike
from wsiproc.slides.discovery import find_slides
from wsiproc.slides.slide import Slide, open_slide
from wsiproc.storage.folder import Folder, open_folder
from wsiproc.storage.header import read_header
from wsiproc.storage.result import Result, open_result

Results = PathLike | Result | Iterable[PathLike | Result | Record]

_NOT_RUN = "no run has finished it"


@dataclass(frozen=True)
class Member:
    """One slide of a report: its result, or why it has none."""

    name: str
    path: str
    result: Result | None = None
    problem: str = ""


def find_results(sources: Results) -> list[Member]:
    """Expand stores, and folders of them. A result named twice is found once."""
    found: dict[str, Member] = {}
    for source in [sources] if isinstance(sources, str | os.PathLike | Result) else sources:
        if isinstance(source, Result):
            members = [Member(_stem(source.path), source.path, source)]
        elif isinstance(source, Record):
            problem = without_paths(source.error or _NOT_RUN, source.source, source.output)
            members = [m for m in _search(open_folder(source.output), source.name, ()) if m.result]
            members = members or [Member(source.name, source.output, problem=problem)]
        else:
            members = list(_search(open_folder(source), "", ()))
        if not members:
            raise FormatError(f"{source}: no result here; give what `wsiproc run` wrote")
        for member in members:
            found.setdefault(os.path.realpath(member.path), member)
    if not found:
        raise UsageError("no results were given")
    return _named_apart(list(found.values()))


def find_sources(slides: Any, members: Sequence[Member]) -> dict[str, Slide]:
    """The slide of each fingerprint that has one among `slides`. Refuses if none has."""
    wanted = {member.result.fingerprint for member in members if member.result}
    names = {PurePath(member.name).name for member in members}
    found: dict[str, Slide] = {}
    failure = ""
    # A fingerprint reads up to 32 MiB, so the likeliest slides go first.
    for entry in sorted(find_slides(slides), key=lambda e: PurePath(e.name).name not in names):
        if len(found) == len(wanted):
            break
        try:
            slide = open_slide(entry.source, skip_bad_tiles=True)
        except SlideError as error:
            failure = failure or f" ({error})"
            continue
        if slide.fingerprint in wanted:
            found[slide.fingerprint] = slide
    if not found:
        raise SlideError(f"no result was made from the slides given{failure}; check --slides")
    return found


def without_paths(message: str, *paths: str | None) -> str:
    """A page may be passed on, so it should not say where slides and results are kept."""
    for path in filter(None, paths):
        message = message.replace(f"{path}: ", "")
    return message


def _search(folder: Folder, name: str, above: tuple[str, ...]) -> Iterator[Member]:
    """The members at or under a folder, which has `name` within the one that the user gave."""
    title = name.removesuffix(".zarr") or _stem(folder.path)
    try:
        if (header := read_header(folder)) is not None:
            if header.content == "maps":
                yield Member(title, folder.path, open_result(folder.path))
            return
        place = os.path.realpath(folder.path)  # Links may lead back up.
        if (name and folder.path.lower().endswith(".zarr")) or place in above:
            return
        children = sorted(child for child in folder.names() if not child.startswith("."))
        listed = _failures(folder, name) if SUMMARY in children else {}
    except (WsiprocError, OSError) as error:
        problem = error.strerror if isinstance(error, OSError) else str(error)
        yield Member(title, folder.path, problem=without_paths(str(problem), folder.path))
        return
    for child in children:
        for member in _search(folder / child, f"{name}/{child}".lstrip("/"), (*above, place)):
            failure = listed.pop(member.name, None)
            yield failure if failure and not member.result else member
    yield from listed.values()


def _failures(folder: Folder, prefix: str) -> dict[str, Member]:
    """The slides that a run's summary lists without a result."""
    text = (folder.read(SUMMARY) or b"").decode("utf-8-sig", "replace")
    failures = {}
    with suppress(csv.Error, KeyError):  # Not our table, or no longer as we wrote it.
        for row in csv.DictReader(io.StringIO(text, newline=""), restval=""):
            if row["status"] in ("failed", "pending") and row["output"].endswith(".zarr"):
                # The table puts an apostrophe before what a spreadsheet might run.
                own = row["name"]
                own = own if row["output"].endswith(f"/{own}.zarr") else own.removeprefix("'")
                name = f"{prefix}/{own}".lstrip("/")
                problem = without_paths(row["error"], row["source"], row["output"]) or _NOT_RUN
                failures[name] = Member(name, f"{folder.path}/{own}.zarr", problem=problem)
    return failures


def _stem(path: str) -> str:
    return PurePath(path).name.removesuffix(".zarr")


def _named_apart(members: list[Member]) -> list[Member]:
    """Where names clash, put in as many of their folders as tell them apart."""
    for depth in range(2, max(len(PurePath(member.path).parts) for member in members)):
        counts = Counter(member.name for member in members)
        for index, member in enumerate(members):
            if counts[member.name] > 1:
                name = "/".join(PurePath(member.path).parts[-depth:]).removesuffix(".zarr")
                members[index] = replace(member, name=name)
    return members
