"""Checks across all the slides of one set of tiles."""

import logging
from collections.abc import Sequence

from wsiproc.core.errors import UsageError
from wsiproc.engine.reading import Reading
from wsiproc.fitting.model import OTHER_RESOLUTION
from wsiproc.slides.slide import View
from wsiproc.tiling.coords import Coords
from wsiproc.tiling.earlier_work import EarlierWork


def check_together(
    reading: Reading, views: Sequence[View | None], earlier_work: Sequence[EarlierWork]
) -> None:
    """Refuse mixed resolutions, and rows of no slide. A slide that cannot be opened has no view."""
    _check_resolutions([view for view in views if view], is_chosen=reading.level is not None)
    table = earlier_work[0].coords
    if isinstance(table, Coords) and table.key is not None and earlier_work[0].shares_coords:
        table.report_unclaimed(
            earlier.labels.get(table.key) or (table.label(view, earlier.labels) if view else "")
            for view, earlier in zip(views, earlier_work, strict=True)
        )


def _check_resolutions(views: Sequence[View], is_chosen: bool) -> None:
    log = logging.getLogger("wsiproc")
    known = sorted((view.mpp, view.slide.name) for view in views if view.mpp)
    if not known:
        return
    (finest, first), (coarsest, last) = known[0], known[-1]
    if coarsest > OTHER_RESOLUTION * finest:
        mixed = f"tiles would mix {finest:.3g} µm/px ({first}) with {coarsest:.3g} ({last})"
        if not is_chosen:
            raise UsageError(
                f"{mixed}; pass --mpp {coarsest:.3g} (mpp={coarsest:.3g}) to read all alike"
            )
        log.warning("%s", mixed)
    if unknown := [view.slide.name for view in views if not view.mpp]:
        log.warning("%s: its resolution is unknown, and may not be the others'", unknown[0])
