"""Frozen values as versioned JSON."""

from typing import Any

import msgspec

from wsiproc.core.errors import FormatError
from wsiproc.core.files import PathLike, read_text
from wsiproc.fitting.migrations import migrated

#: The newest version of each format. A change raises it, and adds a migration of the old.
VERSIONS = {"fit": 2, "normalizer": 2, "store": 2}
MAX_DOCUMENT_MB = 4


def to_document(kind: str, value: object) -> dict[str, Any]:
    """The fields of a dataclass under a header that names the format and its version."""
    fields = msgspec.json.decode(msgspec.json.encode(value))
    return {"format": f"wsiproc-{kind}", "version": VERSIONS[kind], **fields}


def from_document[Value](kind: str, document: object, cls: type[Value], source: PathLike) -> Value:
    """Check a document that came from `source`, and build the value that it holds."""
    if not isinstance(document, dict) or document.get("format") != f"wsiproc-{kind}":
        raise FormatError(f"{source}: not a wsiproc {kind}")
    version = document.get("version")
    if not isinstance(version, int) or version < 1:
        raise FormatError(f"{source}: damaged {kind}: its `version` is {version!r}")
    if version > VERSIONS[kind]:
        raise FormatError(
            f"{source}: {kind} format {version} comes from a newer wsiproc; upgrade to read it"
        )
    try:
        return msgspec.convert(migrated(kind, document), cls)
    except msgspec.ValidationError as error:
        raise FormatError(f"{source}: damaged {kind} ({error})") from error


def read_document(path: PathLike, kind: str) -> Any:
    try:
        return msgspec.json.decode(read_text(path, f"a {kind}", MAX_DOCUMENT_MB))
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(f"{path}: not a wsiproc {kind} ({error})") from error
