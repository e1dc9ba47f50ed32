"""The public calls. docs/options.md describes every keyword."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

# First: imported from deep in other imports, numba makes Python 3.11 map its stack again and again.
import wsiproc.core.jit  # noqa: F401
from wsiproc.core.files import PathLike
from wsiproc.engine.cohort import Progress, run_cohort, run_one
from wsiproc.engine.idle import refuse_idle, refuse_idle_in_normalizer
from wsiproc.engine.job import format_of
from wsiproc.engine.reading import Reading
from wsiproc.engine.records import Record
from wsiproc.fitting.model import Fit
from wsiproc.normalization.appearance import make_normalizer
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.outputs.result import Result, open_result
from wsiproc.outputs.summary import Summary
from wsiproc.sampling.slide_fits import (
    describe_any,
    fit_views,
    is_fitted_here,
    load_saved,
    naming,
    open_target,
    reading_for,
    settings_for,
)
from wsiproc.verbs.keywords import (
    FitKeywords,
    NormalizeKeywords,
    NormalizerKeywords,
    RunKeywords,
    fit_job,
    normalize_job,
    run_job,
    take_pool,
)
from wsiproc.verbs.normalize import NormalizeJob

Shard = str | tuple[int, int] | None
OnRecord = Callable[[Record], None] | None


def fit(slide: Any, **keywords: Unpack[FitKeywords]) -> Fit:
    """Fit the stains, glass and thresholds on a seeded sample of a slide's tissue.

    Args:
        slide: A path, a `Slide` or a `(y, x, 3)` uint8 array. A list, a folder or a CSV list is
            pooled: slides weigh the same, each against its own glass.
        keywords: How to fit (`method`, `blood`, `percentile`, `stains`, `background`, `seed`),
            what to read (`level` or `mpp`, `source_mpp`, `series`, `roi`, `icc`, `skip_bad_tiles`)
            and where to compute (`workers`, `scheduler` or `client`).
    """
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        refuse_idle(options, ["overwrite"], "this call writes nothing")
        job = fit_job(**options)
        return fit_views(job.reading.views(slide), job.fitting, pool)


def fit_normalizer(
    source: Any, target: Any = None, **keywords: Unpack[NormalizerKeywords]
) -> Normalizer:
    """Fit a map from the colours of `source` to those of `target`.

    Args:
        source: What `fit` takes, or a fit, or the path of a saved one.
        target: The same, or a normaliser, which stands for its target. None is a typical H&E.
        keywords: Those of `fit`. `method` is `palette` by default; it may also be a stain
            estimator, `reinhard`, or `linpict` with its `clusters` and `published`.
    """
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        saved = load_saved(source)
        reading = reading_for(saved, Reading.take(options))
        ours, theirs = saved or reading.views(source), open_target(target, reading)
        settings = settings_for(options, ours, theirs)
        refuse_idle_in_normalizer(options, settings.method, saved is None, is_fitted_here(theirs))
        if saved is not None:
            unread = ["level", "source_mpp", "skip_bad_tiles", "roi", "series"]
            unread += [] if is_fitted_here(theirs) else ["mpp"]
            refuse_idle(keywords, unread, "the source is a saved fit, and no slide is read for it")
        first, second = (describe_any(end, settings, pool) for end in (ours, theirs))
        if not isinstance(ours, list):
            return make_normalizer(first, second, settings, ours.icc)
        icc = any(view.slide.icc for view in ours)
        return naming(ours[0], partial(make_normalizer, first, second, settings, icc))


def run(
    slide: Any,
    output: PathLike,
    *,
    progress: Progress | None = None,
    **keywords: Unpack[RunKeywords],
) -> Result:
    """Write a slide's concentrations, anomaly score and masks to an OME-Zarr store.

    Calling it again resumes an unfinished store, repairs a damaged one, and keeps a whole one.

    Args:
        slide: A path, a `Slide` or a `(y, x, 3)` uint8 array.
        output: A path or an fsspec URL that ends in `.zarr`.
        progress: Called with the slide's name, the pixels done and the pixels to do.
        keywords: Those of `fit`, or a saved `fit` in their place; and `outputs`, `ngff`,
            `keep_glass`, `overwrite` and `block_size`.
    """
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        run_one(run_job(**options), slide, output, pool, progress)
    return open_result(output)


def normalize(
    slide: Any,
    output: PathLike,
    target: Any = None,
    *,
    progress: Progress | None = None,
    **keywords: Unpack[NormalizeKeywords],
) -> Summary:
    """Write a slide in the colours of `target`, and return its size, stains and warnings.

    Args:
        slide: A path, a `Slide` or a `(y, x, 3)` uint8 array.
        output: Its ending is the format: `.tiff`, `.ome.tiff`, `.zarr`, `.png` or `.jpg`.
        target: As for `fit_normalizer`.
        progress: As for `run`.
        keywords: Those of `fit_normalizer`; `fit`, the slide's saved fit or a whole normaliser;
            and `compression`, `quality`, `ngff`, `overwrite` and `block_size`.
    """
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        job = normalize_job(pool, target, format_of(output), **options)
        return run_one(job, slide, output, pool, progress).summary


def run_many(
    slides: Any,
    output: PathLike,
    *,
    shard: Shard = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    on_record: OnRecord = None,
    **keywords: Unpack[RunKeywords],
) -> list[Record]:
    """`run` each slide into a folder, with a `summary.csv`. One bad slide does not stop the rest.

    Args:
        slides: Paths, slides, arrays, folders and CSV lists.
        output: A folder or an fsspec URL.
        shard: `"I/N"` or `(I, N)`: take only every Nth slide, from the Ith.
        dry_run: Write nothing; estimate each output's size.
        progress: As for `run`.
        on_record: Called with each slide's record as soon as it is known.
    """
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        job = run_job(**options)
        return run_cohort(job, slides, output, pool, None, shard, dry_run, progress, on_record)


def normalize_many(
    slides: Any,
    output: PathLike,
    target: Any = None,
    *,
    format: str | None = None,
    shard: Shard = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    on_record: OnRecord = None,
    **keywords: Unpack[NormalizeKeywords],
) -> list[Record]:
    """`normalize` each slide to one target, as `run_many` runs them, into `format` (`tiff`)."""
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        kind = format_of(output) or format or NormalizeJob.formats[0]
        job = normalize_job(pool, target, kind, **options)
        return run_cohort(job, slides, output, pool, format, shard, dry_run, progress, on_record)


def fit_many(
    slides: Any,
    output: PathLike,
    *,
    overwrite: bool = False,
    shard: Shard = None,
    dry_run: bool = False,
    on_record: OnRecord = None,
    **keywords: Unpack[FitKeywords],
) -> list[Record]:
    """`fit` each slide alone and save it as JSON, as `run_many` runs them."""
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        job = fit_job(overwrite, **options)
        return run_cohort(job, slides, output, pool, None, shard, dry_run, None, on_record)
