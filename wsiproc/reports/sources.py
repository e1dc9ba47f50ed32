"""Finding the results that a user names, and the slides that they were made from."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import PurePath

from wsiproc.core.errors import FormatError, SlideError, UsageError, WsiprocError, without_private
from wsiproc.core.files import PathLike, reason
from wsiproc.core.folder import Folder, open_folder
from wsiproc.core.tables import as_text, csv_rows, spelt
from wsiproc.engine.ledger import SUMMARY, saved_records
from wsiproc.engine.records import Record
from wsiproc.outputs.header import read_header
from wsiproc.outputs.result import Result, open_maps, open_result
from wsiproc.slides.discovery import Slides, find_slides
from wsiproc.slides.slide import Slide, open_slide

type Results = PathLike | Result | Iterable[PathLike | Result | Record]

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
            members = [Member(_stem(source.path), source.path, open_maps(source))]
        elif isinstance(source, Record):
            members = [m for m in _search(open_folder(source.output), source.name, ()) if m.result]
            problem = _cause(source.shareable().error)
            members = members or [Member(source.name, source.output, problem=problem)]
            members = [_unless_outdated(member, [source]) for member in members]
        else:
            members = list(_search(open_folder(source), "", ()))
        if not members:
            raise FormatError(f"{source}: no result here; give what `wsiproc run` wrote")
        for member in members:
            found.setdefault(os.path.realpath(member.path), member)
    if not found:
        raise UsageError("no results were given")
    members = list(found.values())
    return _named_apart(_current(members) if len(members) > 1 else members)


def find_sources(slides: Slides, members: Sequence[Member]) -> dict[str, Slide]:
    """The slide of each fingerprint that has one among `slides`. Refuses if none has."""
    results = [member.result for member in members if member.result]
    wanted = {result.fingerprint for result in results}
    series = {result.header.settings.get("series") for result in results}
    names = {PurePath(member.name).name for member in members}
    found: dict[str, Slide] = {}
    failure = ""
    # A fingerprint reads the whole file, so the likeliest slides go first.
    entries = sorted(find_slides(slides), key=lambda entry: PurePath(entry.name).name not in names)
    for entry, number in product(entries, series):
        if len(found) == len(wanted):
            break
        try:
            slide = open_slide(entry.source, skip_bad_tiles=True, series=number)
            found |= dict.fromkeys(filter(slide.is_known_as, filter(None, wanted)), slide)
        except (SlideError, UsageError) as error:
            failure = failure or f" ({error})"
    if not found:
        raise SlideError(f"no result was made from the slides given{failure}; check --slides")
    return found


def _current(members: list[Member]) -> list[Member]:
    """Ask the cohort folders above each result whether its slide has changed and failed since."""

    @cache
    def records_in(folder: str) -> dict[str, Record]:
        with suppress(OSError):
            return {spelt(f"{folder}/{r.output}"): r for r in saved_records(open_folder(folder))}
        return {}

    def records_of(path: str) -> list[Record]:
        above = (
            path[:at] for at, char in enumerate(path) if char == "/" and path[at - 1] not in ":/"
        )
        return [record for folder in above if (record := records_in(folder).get(spelt(path)))]

    return [_unless_outdated(m, records_of(m.path.replace(os.sep, "/"))) for m in members]


def _unless_outdated(member: Member, records: Sequence[Record]) -> Member:
    for record in records:
        if member.result is not None and record.outdated == member.result.fingerprint:
            cause = _cause(record.shareable().error)
            problem = f"its result is out of date, and the last run failed: {cause}"
            return replace(member, result=None, problem=problem)
    return member


def _search(folder: Folder, name: str, above: tuple[str, ...]) -> Iterator[Member]:
    """The members at or under a folder. `name` is its path within the folder that was given."""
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
        problem = str(error) if isinstance(error, WsiprocError) else reason(error)
        yield Member(title, folder.path, problem=without_private(problem, folder.path))
        return
    for child in children:
        for member in _search(folder / child, f"{name}/{child}".lstrip("/"), (*above, place)):
            failure = listed.pop(spelt(member.name), None)
            yield failure if failure and not member.result else member
    yield from listed.values()


def _failures(folder: Folder, prefix: str) -> dict[str, Member]:
    """The slides that a run's summary lists without a result."""
    text = (folder.read(SUMMARY) or b"").decode("utf-8-sig", "replace")
    failures, columns = {}, ("name", "status", "error", "output")
    with suppress(FormatError):  # Not our table, or no longer as we wrote it.
        for _, row in csv_rows(text, SUMMARY, columns, (*columns, "source"), ragged=False):
            if row["status"] in ("failed", "pending") and row["output"].endswith(".zarr"):
                own = as_text(row["name"])
                name = f"{prefix}/{own}".lstrip("/")
                # A table of release 0.1 has paths.
                problem = _cause(without_private(row["error"], row.get("source"), row["output"]))
                failures[spelt(name)] = Member(name, f"{folder.path}/{own}.zarr", None, problem)
    return failures


def _cause(error: str | None) -> str:
    """An error without the file's name in front, since the page names the slide beside it."""
    return re.sub(r"^[^:;]+\.\w+: ", "", error) if error else _NOT_RUN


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
