"""The figures that describe one slide's result."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from wsiproc.core.arrays import Triple
from wsiproc.core.options import StainType
from wsiproc.fitting.model import Fit
from wsiproc.fitting.profile import Profile
from wsiproc.outputs.layout import Pyramid


class Summary(TypedDict, total=False):
    width: int
    height: int
    mpp: float | None
    #: For each class (glass, tissue, blood, ink, outside, unreadable), and for anomaly.
    pixels: dict[str, int]
    area_mm2: dict[str, float] | None
    blood_share: float  #: Of tissue and blood together.
    ink_share: float  #: Of tissue, blood and ink together.
    anomaly_share: float  #: Likewise.
    tiles: int  #: How many passed the filters of `wsiproc tiles`.
    stain_type: StainType
    stains: dict[str, Triple]
    background: Triple
    threshold: float
    warnings: list[str]


def summarize_stains(profile: Profile) -> Summary:
    stains = dict(zip(profile.stains.names, profile.stains.vectors, strict=True))
    return Summary(stain_type=profile.stain_type, stains=stains, background=profile.background)


def summarize_fit(fit: Fit, warnings: Sequence[str] = ()) -> Summary:
    rest = Summary(mpp=fit.mpp, threshold=fit.threshold, warnings=[*fit.warnings, *warnings])
    return summarize_stains(fit.profile) | rest


def summarize_size(pyramid: Pyramid) -> Summary:
    return Summary(width=pyramid.width, height=pyramid.height, mpp=pyramid.mpp)


def summarize_areas(pyramid: Pyramid, pixels: Mapping[str, int]) -> Summary:
    section = pixels["tissue"] + pixels["blood"]
    not_glass = max(section + pixels["ink"], 1)
    mpp = pyramid.mpp
    return summarize_size(pyramid) | Summary(
        pixels=dict(pixels),
        area_mm2={name: n * (mpp / 1000) ** 2 for name, n in pixels.items()} if mpp else None,
        blood_share=pixels["blood"] / max(section, 1),
        ink_share=pixels["ink"] / not_glass,
        anomaly_share=pixels["anomaly"] / not_glass,
    )
