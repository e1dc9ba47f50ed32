"""The report of several slides."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from wsiproc.core.errors import WsiprocError, without_private
from wsiproc.fitting.documents import to_document
from wsiproc.fitting.model import stain_title
from wsiproc.outputs.result import Result
from wsiproc.outputs.scene import Scene, fitted
from wsiproc.reports.pages import data_url, image_url, render
from wsiproc.reports.pictures import READERS, overview
from wsiproc.reports.sources import Member
from wsiproc.reports.spread import MIN_SLIDES, Spread
from wsiproc.slides.slide import Slide

THUMBNAIL_SIDE, TARGET_SIDE = 128, 480

SlideOf = Callable[[Result], Slide | None]


@dataclass
class Row:
    number: int
    name: str
    result: Result
    thumbnail: str
    true_colour: bool
    degrees: float | None = None  #: The larger of its two stains' angles from the median.
    oddities: list[str] = field(default_factory=list)
    is_typical: bool = False


def cohort_page(members: Sequence[Member], slide_of: SlideOf) -> str:
    def read(number: int, member: Member) -> Row | Member:
        if member.result is None:
            return member
        slide = slide_of(member.result)
        try:
            pictured = _picture(member.result, THUMBNAIL_SIDE, slide_of)
        except WsiprocError as error:
            problem = without_private(str(error), member.path, slide.name if slide else None)
            return replace(member, problem=problem)
        return Row(number, member.name, member.result, *pictured)

    with ThreadPoolExecutor(READERS) as threads:
        outcomes = list(threads.map(read, range(len(members)), members))
    rows = [outcome for outcome in outcomes if isinstance(outcome, Row)]
    groups = defaultdict(list)
    for row in rows:
        if row.result.summary["pixels"]["tissue"]:
            groups[row.result.fit.stain_names].append(row)
    return render(
        "cohort.html",
        rows=rows,
        failures=[outcome for outcome in outcomes if isinstance(outcome, Member)],
        groups=[_compare(g, slide_of) for g in sorted(groups.values(), key=len, reverse=True)],
    )


def _picture(result: Result, side: int, slide_of: SlideOf) -> tuple[str, bool]:
    scene = Scene.whole(result, 2 * side)
    picture, true_colour = overview(scene, fitted(result, side), slide_of(result))
    return image_url(picture), true_colour


def _compare(rows: list[Row], slide_of: SlideOf) -> dict[str, object]:
    """Mark the outliers and the most typical among slides of one staining, and plot them."""
    spread = Spread.of([row.result.fit for row in rows])
    names, degrees, odd_colour = rows[0].result.fit.stain_names, spread.degrees, spread.odd_colour
    for row, own in zip(rows, degrees, strict=True):
        row.degrees = float(own.max())
    for slide, stain in np.argwhere(odd_colour):
        oddity = f"{stain_title(names[stain])} colour {degrees[slide, stain]:.0f}° off"
        rows[slide].oddities.append(oddity)
    for slide, stain in np.argwhere(spread.odd_strength):
        ratio = np.exp(spread.strengths[slide, stain])
        rows[slide].oddities.append(f"{stain_title(names[stain])} strength {ratio:.2g} times usual")
    typical = rows[spread.most_typical([bool(row.result.summary["warnings"]) for row in rows])]
    typical.is_typical = True
    fit = json.dumps(to_document("fit", typical.result.fit), indent=2)
    return {
        "names": names,
        "rows": rows,
        # The most typical slide is drawn last, so that it lies on top.
        "order": sorted(range(len(rows)), key=lambda index: rows[index].is_typical),
        "has_outliers": len(rows) >= MIN_SLIDES,
        "plots": [
            {
                "offsets": spread.offsets[:, stain].tolist(),
                "odd": odd_colour[:, stain].tolist(),
                "limit": spread.max_degrees[stain],
                "reach": 5 * np.ceil(max(degrees.max(), *spread.max_degrees) * 1.1 / 5),
            }
            for stain in (0, 1)
        ],
        "typical": typical,
        "picture": _picture(typical.result, TARGET_SIDE, slide_of)[0],
        "fit": data_url(fit.encode(), "application/json"),
    }
