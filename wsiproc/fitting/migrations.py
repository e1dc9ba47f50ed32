"""Documents of earlier format versions, as the newest version would hold them."""

from dataclasses import dataclass
from typing import Any

import msgspec

from wsiproc.stains.palette import estimate_palette
from wsiproc.stains.vectors import Stains

Document = dict[str, Any]


@dataclass(frozen=True)
class _Profile1:
    """The fields of a version 1 profile from which the new ones follow."""

    stains: Stains
    maxima: tuple[float, float]
    warnings: tuple[str, ...]


def migrated(kind: str, document: Document) -> Document:
    """Raises `msgspec.ValidationError` for damage that it meets, and passes on the rest."""
    if document["version"] > 1:
        return document
    if kind == "fit":
        return document | {"profile": _with_palette(document.get("profile"))}
    if kind == "normalizer":
        return document | {"transfer": _transfer(document.get("transfer"))}
    # A store has no checksums, and only a warning tells of tiles that were skipped.
    return document | {"skipped_tiles": "could not be read" in str(document.get("summary"))}


def _transfer(transfer: Any) -> Any:
    if not isinstance(transfer, dict):
        return transfer
    ends = {end: transfer.get(end) for end in ("source", "target")}
    if transfer.get("type") == "stains":
        return transfer | {end: _with_palette(profile) for end, profile in ends.items()}
    if transfer.get("type") == "lab":
        kind = "he" if transfer.get("is_he", True) else "other"
        return transfer | {end: {"lab": lab, "stain_type": kind} for end, lab in ends.items()}
    return transfer


def _with_palette(profile: Any) -> Any:
    """Version 1 measured no palette, and noted an absent stain only in a warning."""
    if not isinstance(profile, dict):
        return profile
    old = msgspec.convert(profile, _Profile1)
    palette = estimate_palette(old.stains.matrix, old.maxima)
    said = " ".join(old.warnings)
    assumed = [i for i, name in enumerate(old.stains.names) if f"is assumed for {name}" in said]
    return profile | {"palette": msgspec.to_builtins(palette), "assumed": next(iter(assumed), None)}
