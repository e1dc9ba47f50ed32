"""From the keywords of the public calls to checked jobs."""

import os
from typing import Any, TypedDict

from wsiproc.core.files import PathLike
from wsiproc.core.options import (
    OUTPUTS,
    Compression,
    Ngff,
    Output,
    choose,
    choose_several,
    whole_number,
)
from wsiproc.engine.idle import refuse_idle, refuse_idle_in_normalizer, refuse_refit
from wsiproc.engine.pool import Pool, open_pool
from wsiproc.engine.reading import Reading, view_settings
from wsiproc.fitting.model import Fit, load_fit
from wsiproc.fitting.settings import fit_settings
from wsiproc.normalization.appearance import (
    Appearance,
    appearance_of,
    make_normalizer,
)
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.sampling.slide_fits import (
    describe_any,
    is_fitted_here,
    load_saved,
    open_target,
    reading_for,
    settings_for,
)
from wsiproc.verbs.fit import FitJob
from wsiproc.verbs.normalize import NormalizeJob
from wsiproc.verbs.run import RunJob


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
    series: int | None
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
    kind: str | None,
    /,
    fit: Any = None,
    compression: str | None = None,
    quality: int | None = None,
    ngff: str | None = None,
    overwrite: bool = False,
    block_size: int | None = None,
    **options: Any,
) -> NormalizeJob:
    """Also fits the target, once for all slides. `kind` is the output's format."""
    encoding = _encoding(kind, compression, quality, ngff)
    given = load_saved(fit) or (None if fit is None else load_fit(fit))
    if given is not None:
        refuse_idle(options, ["roi"], "a region limits only the fit, and the fit is given")
    reading = reading_for(given, Reading.take(options))
    goal: Appearance | Normalizer
    opened = open_target(target, reading)
    settings = settings_for(options, given, opened)
    views = opened if isinstance(opened, list) else []
    if isinstance(given, Normalizer):
        refuse_refit(options | {"target": target}, "clusters", "published", "target")
        goal = given
    else:
        refuse_idle_in_normalizer(options, settings.method, given is None, is_fitted_here(opened))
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
        given=given,
        **encoding,
    )


def _encoding(
    kind: str | None, compression: str | None, quality: int | None, ngff: str | None
) -> dict[str, Any]:
    """The options of the output's format, with their defaults. Those of others are refused."""
    own = {"jpg": "jpeg", "png": "lossless", "zarr": "lossless", "json": None}
    chosen = {
        "compression": choose("compression", compression or "jpeg", Compression),
        "quality": whole_number("quality", 90 if quality is None else quality, 1, 100),
        "ngff": choose("ngff", "0.4" if ngff is None else str(ngff), Ngff),
    }
    used = own.get(kind or "", chosen["compression"])
    idle = {
        "compression": None if compression == used else compression,
        "quality": None if used == "jpeg" else quality,
        "ngff": None if kind == "zarr" else ngff,
    }
    refuse_idle(idle, idle, f"a {'lossless ' * (used == 'lossless')}.{kind} has no use for it")
    return chosen


def _paths(*values: Any) -> tuple[str, ...]:
    return tuple(os.fspath(value) for value in values if isinstance(value, str | os.PathLike))


def _block_size(value: int | None) -> int | None:
    return None if value is None else whole_number("block_size", value, 1, 2**16)
