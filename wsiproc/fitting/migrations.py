"""Documents of earlier format versions, as the newest version would hold them."""

from dataclasses import dataclass

import msgspec

from wsiproc.stains.palette import estimate_palette
from wsiproc.stains.vectors import Stains


@dataclass(frozen=True)
class _Profile1:
    """The fields of a version 1 profile from which the new ones follow."""

    stains: Stains
    maxima: tuple[float, float]
    warnings: tuple[str, ...]


def migrated(kind: str, document: dict[str, object]) -> dict[str, object]:
    """Upgrade a document. Damage raises `msgspec.ValidationError`, or is left for the caller."""
    if document["version"] != 1:
        return document
    if kind == "fit":
        return document | {"profile": _with_palette(document.get("profile"))}
    if kind == "normalizer":
        return document | {"transfer": _transfer(document.get("transfer"))}
    # A version 1 store has no checksums, and only a warning tells of tiles that were skipped.
    return document | {"skipped_tiles": "could not be read" in str(document.get("summary"))}


def _transfer(transfer: object) -> object:
    if not isinstance(transfer, dict):
        return transfer
    ends = {end: transfer.get(end) for end in ("source", "target")}
    if transfer.get("type") == "stains":
        return transfer | {end: _with_palette(profile) for end, profile in ends.items()}
    if transfer.get("type") == "lab":
        kind = "he" if transfer.get("is_he", True) else "other"
        return transfer | {end: {"lab": lab, "stain_type": kind} for end, lab in ends.items()}
    return transfer


def _with_palette(profile: object) -> object:
    """Add `palette` and `assumed` to a version 1 profile, whose warnings name an absent stain."""
    if not isinstance(profile, dict):
        return profile
    old = msgspec.convert(profile, _Profile1)
    palette = estimate_palette(old.stains.matrix, old.maxima)
    said = " ".join(old.warnings)
    assumed = [i for i, name in enumerate(old.stains.names) if f"is assumed for {name}" in said]
    return profile | {"palette": msgspec.to_builtins(palette), "assumed": next(iter(assumed), None)}
