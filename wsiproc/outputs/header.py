"""wsiproc's own attributes of a store, under the key `wsiproc` of its root group."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np

from wsiproc.core.errors import FormatError, HeadlessError
from wsiproc.core.files import PathLike
from wsiproc.core.folder import Folder
from wsiproc.core.layers import LAYERS, Layer
from wsiproc.core.options import Ngff
from wsiproc.fitting.documents import from_document, to_document
from wsiproc.fitting.model import Fit
from wsiproc.outputs.layout import Positive, Pyramid
from wsiproc.outputs.stored_array import TABLE
from wsiproc.outputs.summary import Summary

#: Concentrations are stored in these steps: rounding errs by under 0.004, and int16 spans ±255.
CONCENTRATION_STEP = 1 / 128
#: The score is stored in this many steps per threshold, so int16 saturates at 256 thresholds.
SCORE_STEPS_PER_THRESHOLD = 128
#: Starts the name of an unfinished store's journal.
JOURNAL = ".journal-"


@dataclass(frozen=True)
class Channel:
    """One channel of the root image. Its value is the stored integer times `step`."""

    name: str
    step: Positive
    colour: tuple[int, int, int]
    window: int | float  #: The stored value that viewers show at full brightness.


@dataclass(frozen=True)
class Progress:
    """What a resumed run must share with the run that began the store."""

    software: str  #: wsiproc's version, with the hash of its source code.
    depth: int  #: A block spans `2 ** depth` chunks a side.
    token: str  #: Names the journal.
    may_skip: bool = False  #: It began with `skip_bad_tiles`, so its model may have missed tiles.


@dataclass(frozen=True, kw_only=True)
class Header:
    content: Literal["maps", "rgb", "layers"]  #: From `run`, `normalize` or `map_tiles`.
    finished: bool = False
    #: All that decides the stored values, with the slide's fingerprint.
    settings: dict[str, Any] = field(default_factory=dict)
    ngff: Ngff
    pyramid: Pyramid
    outputs: tuple[str, ...]
    channels: tuple[Channel, ...]
    model: dict[str, Any]  #: The saved fit or normaliser; empty if none was needed.
    summary: Summary | None = None
    progress: Progress | None = None
    release: str | None = None  #: The release of wsiproc that finished the store.
    skipped_tiles: bool = False
    #: The checksum of each array's metadata and table. None in format 1, and while unfinished.
    checksums: dict[str, str] | None = None
    layers: tuple[Layer, ...] = ()  #: The layers of `map_tiles`. Not saved if there are none.

    def __post_init__(self) -> None:
        if not set(self.outputs) <= ({layer.name for layer in self.layers} or LAYERS.keys()):
            raise ValueError("one of its `outputs` is unknown")

    def fit(self, source: PathLike = "the store") -> Fit | None:
        needs_none = self.content == "layers" and not self.model
        return None if needs_none else from_document("fit", self.model, Fit, source)

    @property
    def all_layers(self) -> tuple[Layer, ...]:
        return self.layers or tuple(LAYERS[name] for name in self.outputs)

    @property
    def masks(self) -> list[str]:
        return [layer.name for layer in self.all_layers if layer.is_mask]

    @property
    def masks_only(self) -> bool:
        """Whether all layers are masks. NGFF demands a root image, so the first mask is copied."""
        return self.content != "rgb" and len(self.masks) == len(self.outputs)

    @property
    def dtype(self) -> str:
        """The dtype of the root image."""
        if self.content == "layers":
            return root_dtype(self.layers)
        return "uint8" if self.content == "rgb" or self.masks_only else "int16"


def root_layers(layers: Sequence[Layer]) -> Sequence[Layer]:
    """The layers in the root image: all but the masks, or else the first mask."""
    return [layer for layer in layers if not layer.is_mask] or layers[:1]


def root_dtype(layers: Sequence[Layer]) -> str:
    """A dtype that viewers read, and that holds all of a user's layers in the root image."""
    name = np.result_type(*(layer.dtype for layer in root_layers(layers))).name
    wider = {"bool": "uint8", "float16": "float32", "int64": "float64", "uint64": "float64"}
    return wider.get(name, name)


def read_attributes(folder: Folder) -> dict[str, Any]:
    """The attributes of a zarr group. They are empty for any other path."""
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
    if not header.layers:
        del document["layers"]
    return document | {"seal": _seal(document)}


def _seal(document: dict[str, Any]) -> str:
    """A hash of the header that stays the same if another program rewrites 1.0 as 1."""
    return digest(json.loads(json.dumps(document | {"seal": None}), parse_int=float))


def digest(value: object) -> str:
    """A short, stable hash of JSON-like values and dataclasses."""
    text = json.dumps(msgspec.to_builtins(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
