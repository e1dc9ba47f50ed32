"""Whether an earlier output still stands after a run on its slide has failed."""

import os
from dataclasses import replace
from typing import Any

from wsiproc.core.errors import SeriesError, SlideError, UsageError, WsiprocError
from wsiproc.core.folder import open_folder
from wsiproc.engine.ledger import Ledger
from wsiproc.engine.reading import Reading
from wsiproc.engine.records import Record
from wsiproc.outputs.formats import ZARR, format_of
from wsiproc.outputs.header import read_header
from wsiproc.outputs.ownership import identify, is_complete
from wsiproc.slides.discovery import Entry
from wsiproc.slides.slide import Slide


def enter(ledger: Ledger, entry: Entry, record: Record, slide: Slide | None) -> Record:
    """Save a record. After a failed run, an earlier output stands unless its slide has changed."""
    if record.status != "failed":
        return ledger.add(record, slide.fingerprint if slide else None, output_stands=True)
    try:
        made = _made_with(record.output, ledger.made_from(record))
    except WsiprocError, OSError:
        made = None
    if made is not None and _has_changed(entry, made):
        record, made = replace(record, outdated=made["fingerprint"]), None
    return ledger.add(record, None, output_stands=made is not None)


def _made_with(output: str, fingerprint: str | None) -> dict[str, Any] | None:
    """What is known of a finished output's settings; None if there is no such output."""
    if format_of(output) is ZARR:
        header = read_header(open_folder(output))
        return header.settings if header is not None and header.finished else None
    is_there = identify(output) is not None and is_complete(output)
    return {"fingerprint": fingerprint} if is_there else None


def _has_changed(entry: Entry, made: dict[str, Any]) -> bool:
    """Whether the slide is known to differ. One that is out of reach may not have changed."""
    if not made.get("fingerprint"):  # Release 0.1 kept none for a single file.
        return False
    entry = replace(entry, source_mpp=None, series=made.get("series", entry.series))
    try:
        return not Reading(skip_bad_tiles=True).slide(entry).is_known_as(made["fingerprint"])
    except SeriesError, UsageError:
        return False
    except SlideError:  # It was sound when the output was made.
        return os.access(entry.path or "", os.R_OK)
