"""From the options for reading to the pixels of a slide that are worked on."""

from wsiproc.core.options import ReadOptions
from wsiproc.slides.discovery import Entry, Slides, find_slides
from wsiproc.slides.roi import load_roi
from wsiproc.slides.slide import Slide, View, open_slide


class Reading(ReadOptions):
    def slide(self, entry: Entry) -> Slide:
        """Open a slide. What a slide list says of it wins over the options."""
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

    def views(self, sources: Slides) -> list[View]:
        return [self.view(entry) for entry in find_slides(sources)]
