"""`normalize`: a slide in the colours of a target, in any of the output formats."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wsiproc.core import options as declared
from wsiproc.core.checks import choose
from wsiproc.core.declaring import Keywords, documented, refuse_idle
from wsiproc.core.files import PathLike, paths_among
from wsiproc.core.options import Blood, Compression, Ngff, NormalizeMethod, Progress
from wsiproc.engine.cohort import run_cohort, run_one
from wsiproc.engine.executors import DaskClient, open_pool
from wsiproc.engine.job import Outcome, Prepared, PyramidJob
from wsiproc.engine.operation import Operation, Tile
from wsiproc.engine.plan import DECODE
from wsiproc.engine.pool import Pool
from wsiproc.engine.progress import Tick
from wsiproc.engine.reading import Reading
from wsiproc.engine.records import Record
from wsiproc.fitting.documents import from_document, to_document
from wsiproc.fitting.profile import LabProfile, Profile
from wsiproc.fitting.settings import GlassLike, StainsLike
from wsiproc.normalization.appearance import NormalizeSettings, normalize_settings
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.outputs.formats import FORMATS, JSON, Format, format_of
from wsiproc.outputs.header import Channel, Header, digest
from wsiproc.outputs.layout import IMAGE, Planes
from wsiproc.outputs.summary import Summary, summarize_size, summarize_stains
from wsiproc.sampling.saved import (
    Saved,
    as_fit,
    load_saved,
    mismatches,
    other_stains,
    reading_for,
    refuse_refit,
)
from wsiproc.sampling.survey import survey
from wsiproc.sampling.targets import Colours, Target, resolve_target
from wsiproc.slides.discovery import Slides
from wsiproc.slides.slide import SlideLike, View

#: QuPath shows three channels as RGB only under these names and colours.
RGB = (
    Channel("Red", 1.0, (255, 0, 0), 255),
    Channel("Green", 1.0, (0, 255, 0), 255),
    Channel("Blue", 1.0, (0, 0, 255), 255),
)


@documented(*declared.NORMALIZE)
def normalize(
    slide: SlideLike,
    output: PathLike,
    target: Colours | None = None,
    *,
    fit: Saved | PathLike | None = None,
    method: NormalizeMethod | None = None,
    blood: Blood | None = None,
    percentile: float | None = None,
    stains: StainsLike | None = None,
    background: GlassLike | None = None,
    seed: int | None = None,
    clusters: int | None = None,
    published: bool = False,
    level: int | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    series: int | None = None,
    roi: PathLike | None = None,
    icc: bool | None = None,
    skip_bad_tiles: bool | None = None,
    compression: Compression | None = None,
    quality: int | None = None,
    ngff: Ngff | None = None,
    overwrite: bool = False,
    block_size: int | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: PathLike | None = None,
    client: DaskClient | None = None,
) -> Summary:
    """Write a slide in the colours of `target`, and return its size, stains and warnings.

    `fit` may be the slide's saved fit, or a whole normaliser.

    Args:
        slide: A path, a `Slide` or a `(y, x, 3)` uint8 array.
        output: Its ending is the format, such as `.tiff`, `.ome.tiff`, `.zarr`, `.png` or `.jpg`.
    """
    keywords = locals()
    with open_pool(keywords) as pool:
        return run_one(_job(output, target, keywords, pool), slide, output, pool, keywords).summary


@documented(*declared.NORMALIZE, declared.FolderFormatOptions, declared.CohortOptions)
def normalize_many(
    slides: Slides,
    output: PathLike,
    target: Colours | None = None,
    *,
    fit: Saved | PathLike | None = None,
    method: NormalizeMethod | None = None,
    blood: Blood | None = None,
    percentile: float | None = None,
    stains: StainsLike | None = None,
    background: GlassLike | None = None,
    seed: int | None = None,
    clusters: int | None = None,
    published: bool = False,
    level: int | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    series: int | None = None,
    roi: PathLike | None = None,
    icc: bool | None = None,
    skip_bad_tiles: bool | None = None,
    compression: Compression | None = None,
    quality: int | None = None,
    ngff: Ngff | None = None,
    overwrite: bool = False,
    block_size: int | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: PathLike | None = None,
    client: DaskClient | None = None,
    format: str | None = None,
    shard: str | tuple[int, int] | None = None,
    dry_run: bool = False,
    on_record: Callable[[Record], object] | None = None,
) -> list[Record]:
    """`normalize` each slide to one target and into a folder, as `run_many` runs them."""
    keywords = locals()
    with open_pool(keywords) as pool:
        return run_cohort(_job(output, target, keywords, pool), slides, output, pool, keywords)


def _job(output: PathLike, target: Colours | None, keywords: Keywords, pool: Pool) -> NormalizeJob:
    """Check the options, and fit the target once for all slides."""
    in_folder = choose("format", keywords.get("format") or NormalizeJob.formats[0], FORMATS)
    format = format_of(output) or FORMATS[in_folder]
    image, saved = (
        format.image_options(keywords),
        load_saved(keywords["fit"]) or as_fit(keywords["fit"]),
    )
    if saved is not None:
        refuse_idle(keywords, ["roi"], "a region limits only the fit, and the fit is given")
    reading = reading_for(saved, Reading.of(keywords))
    job = partial(
        NormalizeJob.of,
        keywords,
        reading=reading,
        also_reads=paths_among(keywords["fit"], target),
        format=format,
        image=image,
        saved=saved,
    )
    if isinstance(saved, Normalizer):
        refuse_refit(keywords, "clusters", "published", "target")
        return job(fitting=normalize_settings(method=saved.method), colours=saved, identity=[])
    resolved = resolve_target(target, keywords, reading, pool, saved=saved)
    return job(
        fitting=resolved.settings,
        colours=resolved.normalizer(saved, pool) if saved else resolved,
        identity=resolved.identity,
        also_reads=paths_among(keywords["fit"], target, *resolved.paths),
    )


@dataclass(frozen=True, kw_only=True)
class NormalizeJob(PyramidJob):
    formats = tuple(FORMATS)

    fitting: NormalizeSettings
    colours: Target | Normalizer  #: What each slide is fitted to; or one normaliser for them all.
    identity: object  #: The target's.
    saved: Saved | None  #: The `fit` that stands for each slide's own.
    format: Format
    image: declared.ImageOptions

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        if self.format == JSON:
            return self.save_json(view, output, partial(self._document, view, pool))
        if (sink := self.format.sink) is None:
            return self.write_store(view, output, pool, tick)
        sink.check_size(output, _whole(view).pyramid)
        quality = self.image.quality if self.format.compression(self.image) == "jpeg" else None
        return self.write_file(view, output, partial(sink, quality=quality), pool, tick)

    def settings(self) -> dict[str, object]:
        return {
            "content": "rgb",
            **vars(self.fitting.fit),
            **{name: value for name, value in vars(self.fitting).items() if name != "fit"},
            "target": digest((self.saved, self.identity)),
            **vars(self.image),
            **vars(self.zarr),
        }

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        if self.format.sink is not None:
            self.format.sink.check_size(output, _whole(view).pyramid)
        compression = self.format.compression(self.image)
        return int(view.box.area * self.format.compressions[compression]) if compression else 0

    def prepare(self, view: View, earlier: Header | None, pool: Pool) -> Prepared:
        model = self._document(view, pool)[0] if earlier is None else earlier.model
        whole = _whole(view)
        header = Header(
            content="rgb",
            ngff=self.zarr.ngff,
            pyramid=whole.pyramid,
            outputs=(),
            channels=RGB,
            model=model,
        )
        needs = np.full(whole.grid_shape(whole.chunk), DECODE, np.uint8)
        if (saved := self.saved) is None:
            return Prepared(header, needs, [])
        surveyed = survey(view, pool)
        warnings = mismatches(saved, view, surveyed) + other_stains(saved, view, surveyed, pool)
        return Prepared(header, needs, warnings)

    def recall(self, view: View, output: str, pool: Pool) -> Summary:
        """A single file holds no summary, but the same settings give the same fit again."""
        if self.format == JSON:
            return self._document(view, pool)[1]
        return self._conclude(
            view, pool.on_one_worker(partial(self.prepare, view, None)), Counter()
        )

    def operation(self, view: View, header: Header) -> Operation:
        return ColourOperation(_normalizer_of(header), view=_whole(view))

    def summarize(self, header: Header, counts: Counter[str]) -> Summary:
        return summarize_size(header.pyramid) | _summarize(_normalizer_of(header))

    def _document(self, view: View, pool: Pool) -> tuple[dict[str, object], Summary]:
        colours = self.colours
        normalizer = colours.normalizer([view], pool) if isinstance(colours, Target) else colours
        return to_document("normalizer", normalizer), _summarize(normalizer)


@dataclass(frozen=True)
class ColourOperation(Operation):
    normalizer: Normalizer

    def __call__(self, tile: Tile) -> Planes:
        return {IMAGE: self.normalizer(tile.rgb).transpose(2, 0, 1)}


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
