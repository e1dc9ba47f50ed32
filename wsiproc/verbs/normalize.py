"""`normalize` for one slide, into any of the output formats."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from wsiproc.core.options import Compression, Ngff
from wsiproc.engine.job import Outcome, Prepared, PyramidJob, format_of
from wsiproc.engine.plan import DECODE
from wsiproc.engine.pool import Pool
from wsiproc.engine.runner import Tick
from wsiproc.fitting.documents import from_document, to_document
from wsiproc.fitting.model import Fit
from wsiproc.fitting.profile import LabProfile, Profile
from wsiproc.normalization.appearance import Appearance, NormalizeSettings, make_normalizer
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.outputs.header import Channel, Header, digest
from wsiproc.outputs.image import ImageSink, check_fits
from wsiproc.outputs.layout import Pyramid
from wsiproc.outputs.summary import Summary, summarize_size, summarize_stains
from wsiproc.outputs.tiff import TiffSink
from wsiproc.sampling.slide_fits import describe_views, mismatches, naming, other_stains
from wsiproc.sampling.survey import survey
from wsiproc.slides.view import View
from wsiproc.verbs.kernels import ColourKernel

#: QuPath shows three channels as RGB only under these names and colours.
RGB = (
    Channel("Red", 1.0, (255, 0, 0), 255),
    Channel("Green", 1.0, (0, 255, 0), 255),
    Channel("Blue", 1.0, (0, 0, 255), 255),
)
#: Bytes for each pixel of tissue, as measured on real slides. Glass takes less.
BYTES_PER_PIXEL = {"jpeg": 0.45, "lossless": 2.6, "zarr": 4.0, "png": 2.2, "jpg": 0.45, "json": 0}


@dataclass(frozen=True, kw_only=True)
class NormalizeJob(PyramidJob):
    formats = ("tiff", "ome.tiff", "zarr", "png", "jpg", "json")
    fitting: NormalizeSettings
    #: The target, which each slide is fitted to; or a normaliser for all slides alike.
    goal: Appearance | Normalizer
    #: What stands for the goal among the settings: unlike fitted numbers, the same on any machine.
    goal_identity: Any
    given: Fit | Normalizer | None  #: What the goal was made from, in place of this slide.
    compression: Compression
    quality: int
    ngff: Ngff

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        kind = format_of(output)
        if kind == "json":
            return self.save_json(view, output, partial(self._document, view, pool))
        if kind == "zarr":
            return self.write_store(view, output, pool, tick)
        self._check_format(view, output)
        if kind in ("png", "jpg"):
            image = partial(ImageSink, quality=self.quality if kind == "jpg" else None)
            return self.write_file(view, output, image, pool, tick)
        quality = self.quality if self.compression == "jpeg" else None
        tiff = partial(TiffSink, ome=kind == "ome.tiff", quality=quality)
        return self.write_file(view, output, tiff, pool, tick)

    def settings(self) -> dict[str, Any]:
        return {
            "content": "rgb",
            **vars(self.fitting.fit),
            **{name: value for name, value in vars(self.fitting).items() if name != "fit"},
            "target": digest(self.goal_identity),
            "compression": self.compression,
            "quality": self.quality,
            "ngff": self.ngff,
        }

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        self._check_format(view, output)
        rate = BYTES_PER_PIXEL.get(format_of(output) or "", BYTES_PER_PIXEL[self.compression])
        return int(view.box.area * rate)

    def prepare(self, view: View, earlier: Header | None, pool: Pool) -> Prepared:
        model = self._document(view, pool)[0] if earlier is None else earlier.model
        whole = _whole(view)
        header = Header(
            content="rgb",
            ngff=self.ngff,
            pyramid=Pyramid.of(whole),
            outputs=(),
            channels=RGB,
            model=model,
        )
        needs = np.full(whole.grid_shape(whole.chunk), DECODE, np.uint8)
        if (given := self.given) is None:
            return Prepared(header, needs, [])
        surveyed = survey(view, pool)
        warnings = mismatches(given, view, surveyed) + other_stains(given, view, surveyed, pool)
        return Prepared(header, needs, warnings)

    def recall(self, view: View, output: str, pool: Pool) -> Summary:
        """A single file holds no summary, but the same settings give the same fit again."""
        if format_of(output) == "json":
            return self._document(view, pool)[1]
        return self._conclude(
            view, pool.on_one_worker(partial(self.prepare, view, None)), Counter()
        )

    def kernel(self, view: View, header: Header) -> ColourKernel:
        return ColourKernel(_whole(view), _normalizer_of(header))

    def summarize(self, header: Header, counts: Counter[str]) -> Summary:
        return summarize_size(header.pyramid) | _summarize(_normalizer_of(header))

    def _document(self, view: View, pool: Pool) -> tuple[dict[str, Any], Summary]:
        normalizer = self.goal
        if not isinstance(normalizer, Normalizer):
            source = describe_views([view], self.fitting, pool)
            join = partial(make_normalizer, source, normalizer, self.fitting, view.slide.icc)
            normalizer = naming(view, join)
        return to_document("normalizer", normalizer), _summarize(normalizer)

    def _check_format(self, view: View, output: str) -> None:
        if (kind := format_of(output)) in ("png", "jpg"):
            check_fits(output, Pyramid.of(_whole(view)), jpeg=kind == "jpg")


def _whole(view: View) -> View:
    """The bounds and the ROI limit the fit alone. The output keeps the slide's coordinates."""
    return replace(view, frame=view.canvas, roi=None)


def _normalizer_of(header: Header) -> Normalizer:
    return from_document("normalizer", header.model, Normalizer, "the store")


def _summarize(normalizer: Normalizer) -> Summary:
    source = normalizer.transfer.source
    summary = Summary(warnings=list(normalizer.warnings))
    if isinstance(source, LabProfile):
        return Summary(stain_type=source.stain_type, background=source.background) | summary
    return summarize_stains(source) | summary if isinstance(source, Profile) else summary
