"""From the keywords of the public calls to checked jobs."""

import os
from typing import Any, TypedDict

from wsiproc.engine.fit_job import FitJob
from wsiproc.engine.fitting import describe_any, load_saved, open_target, reading_for, settings_for
from wsiproc.engine.normalize_job import NormalizeJob
from wsiproc.engine.pool import Pool, open_pool
from wsiproc.engine.reading import Reading, view_settings
from wsiproc.engine.run_job import RunJob
from wsiproc.errors import UsageError
from wsiproc.files import PathLike
from wsiproc.model.fit import Fit, load_fit
from wsiproc.model.settings import fit_settings
from wsiproc.normalization.fitting import (
    Appearance,
    appearance_of,
    make_normalizer,
)
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.options import OUTPUTS, Compression, Ngff, Output, choose, choose_several, whole_number


class FitKeywords(TypedDict, total=False):
    method: str
    blood: str
    percentile: float
    stains: Any
    background: Any
    seed: int
    level: int | None
    mpp: float | None
    source_mpp: float | None
    icc: bool | None
    skip_bad_tiles: bool | None
    roi: PathLike | None
    workers: int | None
    scheduler: PathLike | None
    client: Any


class NormalizerKeywords(FitKeywords, total=False):
    clusters: int
    published: bool


class _WritingKeywords(TypedDict, total=False):
    fit: Any
    ngff: str
    overwrite: bool
    block_size: int | None


class RunKeywords(FitKeywords, _WritingKeywords, total=False):
    outputs: Any
    keep_glass: bool


class NormalizeKeywords(NormalizerKeywords, _WritingKeywords, total=False):
    compression: str
    quality: int


def take_pool(options: dict[str, Any]) -> Pool:
    """Remove the keywords that say where to compute."""
    return open_pool(*(options.pop(name, None) for name in ("workers", "scheduler", "client")))


def fit_job(overwrite: bool = False, **options: Any) -> FitJob:
    reading = Reading.take(options)
    return FitJob(reading=reading, overwrite=overwrite, fitting=fit_settings(**options))


def run_job(
    fit: Any = None,
    outputs: Any = OUTPUTS,
    ngff: str = "0.4",
    keep_glass: bool = False,
    overwrite: bool = False,
    block_size: int | None = None,
    **options: Any,
) -> RunJob:
    reading = Reading.take(options)
    settings = fit_settings(**options)
    given = fit if fit is None or isinstance(fit, Fit) else load_fit(fit)
    if given is not None:
        refuse_refit(options)
    return RunJob(
        reading=reading_for(given, reading),
        overwrite=overwrite,
        block_size=_block_size(block_size),
        also_reads=_paths(fit, options.get("stains")),
        fitting=given or settings,
        outputs=choose_several("outputs", outputs, Output),
        ngff=choose("ngff", str(ngff), Ngff),
        keep_glass=bool(keep_glass),
    )


def normalize_job(
    pool: Pool,
    target: Any,
    fit: Any = None,
    compression: str = "jpeg",
    quality: int = 90,
    ngff: str = "0.4",
    overwrite: bool = False,
    block_size: int | None = None,
    **options: Any,
) -> NormalizeJob:
    """Also fits the target, once for all slides."""
    quality = whole_number("quality", quality, 1, 100)
    formats = choose("compression", compression, Compression), choose("ngff", str(ngff), Ngff)
    given = load_saved(fit) or (None if fit is None else load_fit(fit))
    reading = reading_for(given, Reading.take(options))
    goal: Appearance | Normalizer
    opened = open_target(target, reading)
    settings = settings_for(options, given, opened)
    views = opened if isinstance(opened, list) else []
    if isinstance(given, Normalizer):
        refuse_refit(options if target is None else {**options, "target": target})
        goal = given
    else:
        goal = describe_any(opened, settings, pool)
        if given is not None:
            goal = make_normalizer(appearance_of(given, settings), goal, settings, given.icc)
    return NormalizeJob(
        reading=reading,
        overwrite=overwrite,
        block_size=_block_size(block_size),
        fitting=settings,
        goal=goal,
        goal_identity=(given, [view_settings(view) for view in views] or opened),
        also_reads=_paths(fit, target, *(view.slide.path for view in views)),
        compression=formats[0],
        quality=quality,
        ngff=formats[1],
    )


def _paths(*values: Any) -> tuple[str, ...]:
    return tuple(os.fspath(value) for value in values if isinstance(value, str | os.PathLike))


def _block_size(value: int | None) -> int | None:
    return None if value is None else whole_number("block_size", value, 1, 2**16)


def refuse_refit(options: dict[str, Any]) -> None:
    if options:
        raise UsageError(f"a saved fit is applied whole; leave out {' and '.join(options)}")
