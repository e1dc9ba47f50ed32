"""The figures that describe one slide's result, and their cells in `summary.csv`."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from wsiproc.core.arrays import Triple
from wsiproc.core.layers import AREAS, SHARES
from wsiproc.core.options import StainType
from wsiproc.fitting.model import Fit
from wsiproc.fitting.profile import Profile
from wsiproc.outputs.layout import Pyramid

# Reading a saved summary keeps only the keys that its type names.
_Shares = TypedDict("_Shares", {f"{name}_share": float for name in SHARES}, total=False)  # type: ignore[misc]


class Summary(_Shares, total=False):
    """A dict of figures. It has the keys that the verb could measure."""

    width: int
    height: int
    mpp: float | None
    #: For each class (glass, tissue, blood, ink, outside, unreadable), and for anomaly.
    pixels: dict[str, int]
    area_mm2: dict[str, float] | None
    blood_share: float  #: Of tissue and blood together.
    ink_share: float  #: Of tissue, blood and ink together.
    anomaly_share: float  #: Of tissue, blood and ink together.
    tiles: int  #: How many passed the filters of `wsiproc tiles`.
    stain_type: StainType
    stains: dict[str, Triple]
    background: Triple
    threshold: float
    warnings: list[str]


_STAIN_PARTS = ("", "_red", "_green", "_blue")
SUMMARY_COLUMNS = (
    *("width", "height", "mpp", "tiles"),
    *(f"{area}_{unit}" for unit in ("mm2", "pixels") for area in AREAS),
    *(f"{name}_share" for name in SHARES),
    "stain_type",
    *(f"stain_{stain}{part}" for stain in (1, 2) for part in _STAIN_PARTS),
    "warnings",
)


def summary_cells(summary: Summary) -> dict[str, object]:
    cells: dict[str, object] = {**summary, "warnings": "; ".join(summary.get("warnings", ()))}
    for area in AREAS:
        cells[f"{area}_mm2"] = (summary.get("area_mm2") or {}).get(area)
        cells[f"{area}_pixels"] = summary.get("pixels", {}).get(area)
    for number, (name, vector) in enumerate(summary.get("stains", {}).items(), 1):
        columns = (f"stain_{number}{part}" for part in _STAIN_PARTS)
        cells.update(zip(columns, (name, *vector), strict=True))
    return cells


def summarize_stains(profile: Profile) -> Summary:
    stains = dict(zip(profile.stains.names, profile.stains.vectors, strict=True))
    return Summary(stain_type=profile.stain_type, stains=stains, background=profile.background)


def summarize_fit(fit: Fit | None, warnings: Sequence[str] = ()) -> Summary:
    if fit is None:
        return Summary(warnings=list(warnings))
    rest = Summary(mpp=fit.mpp, threshold=fit.threshold, warnings=[*fit.warnings, *warnings])
    return summarize_stains(fit.profile) | rest


def summarize_size(pyramid: Pyramid) -> Summary:
    return Summary(width=pyramid.width, height=pyramid.height, mpp=pyramid.mpp)


def summarize_areas(pyramid: Pyramid, pixels: Mapping[str, int]) -> Summary:
    mpp = pyramid.mpp
    areas = {name: n * (mpp / 1000) ** 2 for name, n in pixels.items()} if mpp else None
    summary = summarize_size(pyramid) | Summary(pixels=dict(pixels), area_mm2=areas)
    for name, whole in SHARES.items():
        summary[f"{name}_share"] = pixels[name] / max(sum(pixels[part] for part in whole), 1)  # type: ignore[literal-required]
    return summary
