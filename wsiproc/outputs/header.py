"""wsiproc's own attributes of a store, under the key `wsiproc` of its root group."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from wsiproc.core.errors import FormatError, HeadlessError
from wsiproc.core.folder import Folder
from wsiproc.core.options import Ngff, Output
from wsiproc.fitting.documents import from_document, to_document
from wsiproc.outputs.layout import Positive, Pyramid
from wsiproc.outputs.stored_array import TABLE
from wsiproc.outputs.summary import Summary

#: Half of this is under the 0.004 that concentrations may be off by; int16 then spans ±255.
CONCENTRATION_STEP = 1 / 128
#: The score is stored in steps of the threshold over this, so it saturates at 256 thresholds.
SCORE_STEPS_PER_THRESHOLD = 128
#: Starts the name of an unfinished store's journal.
JOURNAL = ".journal-"


@dataclass(frozen=True)
class Channel:
    """One channel of the root image. Its value is the stored integer times `step`."""

    name: str
    step: Positive
    colour: tuple[int, int, int]
    window: int  #: The stored value that viewers show at full brightness.


@dataclass(frozen=True)
class Progress:
    """What a resumed run must share with the run that began the store."""

    software: str  #: With the hash of its source.
    depth: int  #: A block spans `2 ** depth` chunks a side.
    token: str  #: Names the journal.
    may_skip: bool = False  #: It began with `skip_bad_tiles`, so its model may have missed tiles.


@dataclass(frozen=True, kw_only=True)
class Header:
    content: Literal["maps", "rgb"]
    finished: bool = False
    #: All that decides the stored values, with the slide's fingerprint.
    settings: dict[str, Any] = field(default_factory=dict)
    ngff: Ngff
    pyramid: Pyramid
    outputs: tuple[Output, ...]
    channels: tuple[Channel, ...]
    model: dict[str, Any]  #: The saved fit or normaliser.
    summary: Summary | None = None
    progress: Progress | None = None
    release: str | None = None  #: The one that finished it.
    skipped_tiles: bool = False
    #: Of each array's metadata and table of checksums. None in format 1, and until it is finished.
    checksums: dict[str, str] | None = None

    @property
    def masks(self) -> list[str]:
        return [name for name in self.outputs if name in ("classes", "anomaly")]

    @property
    def masks_only(self) -> bool:
        """Then the root image, which NGFF demands, is a copy of the first mask."""
        return self.content == "maps" and len(self.masks) == len(self.outputs)

    @property
    def dtype(self) -> Literal["uint8", "int16"]:
        return "uint8" if self.content == "rgb" or self.masks_only else "int16"


def read_attributes(folder: Folder) -> dict[str, Any]:
    """Those of a zarr group; none for anything else."""
    try:
        if (text := folder.read(".zattrs")) is not None:
            return msgspec.json.decode(text, type=dict)
        if (text := folder.read("zarr.json")) is not None:
            return dict(msgspec.json.decode(text, type=dict).get("attributes", {}))
    except (ValueError, TypeError) as error:
        if _is_ours_anyway(folder):
            raise HeadlessError(folder.path, "its attributes are damaged") from error
        raise FormatError(f"{folder.path}: its attributes are damaged ({error})") from error
    if _is_ours_anyway(folder):
        raise HeadlessError(folder.path, "its attributes are missing")
    return {}


def _is_ours_anyway(folder: Folder) -> bool:
    is_store = folder.path.lower().endswith(".zarr")
    return is_store and (
        folder.read(f"0/{TABLE}", slice(0, 1)) is not None
        or any(name.startswith(JOURNAL) for name in folder.names())
    )


def read_header(folder: Folder) -> Header | None:
    """The header of a store that wsiproc wrote; None for anything else."""
    if (document := read_attributes(folder).get("wsiproc")) is None:
        return None
    header = from_document("store", document, Header, folder.path)
    is_sealed = document["version"] > 1 or "seal" in document
    if is_sealed and document.get("seal") != _seal(document):
        raise FormatError(f"{folder.path}: damaged store: its attributes are not as written")
    return header


def header_document(header: Header) -> dict[str, Any]:
    document = to_document("store", header)
    return document | {"seal": _seal(document)}


def _seal(document: dict[str, Any]) -> str:
    """A hash that outlasts other programs' rewriting of the JSON, in which 1.0 may become 1."""
    return digest(json.loads(json.dumps(document | {"seal": None}), parse_int=float))


def digest(value: Any) -> str:
    """A short, stable hash of JSON-like values and dataclasses."""
    text = json.dumps(msgspec.to_builtins(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
