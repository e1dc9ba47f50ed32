"""The options that say which pixels of a slide are worked on."""

import os
from dataclasses import dataclass, fields
from typing import Any

from wsiproc.core.errors import UsageError
from wsiproc.core.files import PathLike
from wsiproc.core.options import MAX_SERIES, level_or_mpp, whole_number
from wsiproc.slides.discovery import Entry, find_slides
from wsiproc.slides.roi import load_roi
from wsiproc.slides.slide import Slide, open_slide, positive
from wsiproc.slides.view import View


@dataclass(frozen=True)
class Reading:
    level: int | None = None
    mpp: float | None = None
    source_mpp: float | None = None
    icc: bool | None = None
    skip_bad_tiles: bool | None = None
    roi: PathLike | None = None
    series: int | None = None

    def __post_init__(self) -> None:
        level_or_mpp(self.level, self.mpp)
        if not isinstance(self.roi, str | os.PathLike | None):
            raise UsageError("roi must be the path of a GeoJSON file")
        if self.series is not None:
            whole_number("series", self.series, 0, MAX_SERIES)
        for name in ("mpp", "source_mpp"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name))

    @classmethod
    def take(cls, options: dict[str, Any]) -> "Reading":
        """Remove this class's keywords from `options`."""
        return cls(**{name: options.pop(name) for name in _NAMES & options.keys()})

    def slide(self, entry: Entry) -> Slide:
        """What a slide list says of it wins over the options."""
        return open_slide(
            entry.source,
            source_mpp=self.source_mpp if entry.source_mpp is None else entry.source_mpp,
            icc=self.icc,
            skip_bad_tiles=self.skip_bad_tiles,
            series=self.series if entry.series is None else entry.series,
        )

    def view(self, entry: Entry, slide: Slide | None = None) -> View:
        """The slide's scanned bounds."""
        slide, roi = slide or self.slide(entry), entry.roi or self.roi
        return slide.view(self.level, self.mpp).scanned(None if roi is None else load_roi(roi))

    def views(self, sources: Any) -> list[View]:
        return [self.view(entry) for entry in find_slides(sources)]


_NAMES = {field.name for field in fields(Reading)}


def view_settings(view: View) -> dict[str, Any]:
    """What decides a view's pixels, for telling one run from another."""
    roi = view.roi and view.roi.digest
    return {**view.slide.settings, "downsample": view.downsample, "roi": roi}
