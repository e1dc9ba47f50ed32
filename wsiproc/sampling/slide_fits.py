"""The global pass: from slides to a fit, or to what a normaliser needs to know of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wsiproc.core.errors import NoTissueError, SlideError, StainError, UsageError, WsiprocError
from wsiproc.engine.pool import Pool, Value
from wsiproc.engine.reading import Reading
from wsiproc.fitting.documents import from_document, read_document
from wsiproc.fitting.from_samples import fit_samples
from wsiproc.fitting.model import OTHER_RESOLUTION, Fit
from wsiproc.fitting.sample import Sample
from wsiproc.fitting.screening import screen
from wsiproc.fitting.settings import FitSettings, fit_settings
from wsiproc.normalization.appearance import (
    Appearance,
    NormalizeSettings,
    appearance_of,
    builtin_target,
    describe,
    normalize_settings,
)
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.sampling.draw import CELLS, draw_sample
from wsiproc.sampling.survey import Survey
from wsiproc.slides.view import View

#: What to normalise to: something saved, slides to pool, or none for the built-in target.
Target = Fit | Normalizer | list[View]

#: A pool of many slides shares the cells of this many, so that its memory grows slowly.
FULL_SAMPLES = 4
FEWEST_CELLS = 128
#: A given fit draws a warning past this difference in grey levels.
OTHER_GLASS = 8


def fit_views(
    views: Sequence[View], settings: FitSettings, pool: Pool, surveyed: Survey | None = None
) -> Fit:
    make = partial(fit_samples, settings=settings)
    fit = _from_samples(views, make, settings, pool, surveyed=surveyed)
    return replace(fit, icc=True) if any(view.slide.icc for view in views) else fit


def describe_views(views: Sequence[View], settings: NormalizeSettings, pool: Pool) -> Appearance:
    make = partial(describe, settings=settings)
    return _from_samples(views, make, settings.fit, pool, with_glass=settings.method == "linpict")


def load_saved(value: Any) -> Fit | Normalizer | None:
    """The fit or normaliser that `value` is or names; None for anything else."""
    if isinstance(value, Fit | Normalizer):
        return value
    if not (isinstance(value, str | Path) and Path(value).suffix.lower() == ".json"):
        return None
    document = read_document(value, "fit")
    if isinstance(document, dict) and document.get("format") == "wsiproc-normalizer":
        return from_document("normalizer", document, Normalizer, value)
    return from_document("fit", document, Fit, value)


def reading_for(fit: Fit | Normalizer | None, reading: Reading) -> Reading:
    """Read colours as they were read for `fit`."""
    if fit is None or (reading.icc is None and not fit.icc):
        return reading
    if reading.icc not in (None, fit.icc):
        made = "with" if fit.icc else "without"
        raise UsageError(f"the fit was made {made} --icc; leave the option out, or fit again")
    return replace(reading, icc=fit.icc)


def open_target(target: Any, reading: Reading) -> Target:
    """Slides are read at the source's `mpp` where they can be, and else at their level 0."""
    if target is None:
        return []
    if (saved := load_saved(target)) is not None:
        return saved
    views = Reading(icc=reading.icc).views(target)
    mpp = reading.mpp or 0
    return [v.slide.view(mpp=mpp).scanned(v.roi) if v.mpp and v.mpp < mpp else v for v in views]


def is_fitted_here(target: Target) -> bool:
    """Whether the target is slides, and not something saved or built in."""
    return isinstance(target, list) and bool(target)


def settings_for(options: dict[str, Any], *ends: Target | None) -> NormalizeSettings:
    """Without a `method`, that of a saved normaliser, or of a fit whose estimator was chosen."""
    saved = [
        end.method
        for end in ends
        if isinstance(end, Normalizer) or (isinstance(end, Fit) and end.method != "bksvd")
    ]
    return normalize_settings(**{"method": saved[0], **options} if saved else options)


def describe_any(target: Target, settings: NormalizeSettings, pool: Pool) -> Appearance:
    if isinstance(target, list):
        return describe_views(target, settings, pool) if target else builtin_target(settings)
    return appearance_of(target, settings)


def mismatches(given: Fit | Normalizer, view: View, surveyed: Survey) -> list[str]:
    """Warnings on how this slide differs from the one that a given fit was made on."""
    glass, mpp = given.background, given.mpp if isinstance(given, Fit) else None
    warnings = []
    if surveyed.glass and glass and np.abs(np.subtract(surveyed.glass, glass)).max() > OTHER_GLASS:
        here, there = (tuple(map(round, colour)) for colour in (surveyed.glass, glass))
        warnings.append(f"this slide's glass is {here}, but the given fit assumes {there}")
    if view.mpp and mpp and max(view.mpp / mpp, mpp / view.mpp) > OTHER_RESOLUTION:
        warnings.append(
            f"this slide is read at {view.mpp:.3g} µm/px, but the given fit at {mpp:.3g}"
        )
    return warnings


def other_stains(given: Fit | Normalizer, view: View, surveyed: Survey, pool: Pool) -> list[str]:
    """A warning if a sample of this slide shows another stain type than a given fit has."""
    if given.stain_type is None:
        return []
    try:
        sample = draw_sample(view, pool, 0, None, surveyed=surveyed, cells=CELLS // 2)
        shown = screen(sample, fit_settings(stains="other")).shows
    except NoTissueError:
        return []
    warning = f"this slide's stain type is {shown}, but the given fit's {given.stain_type}"
    return [] if shown == given.stain_type else [warning]


def _from_samples(
    views: Sequence[View],
    make: Callable[[list[Sample]], Value],
    settings: FitSettings,
    pool: Pool,
    **how: Any,
) -> Value:
    cells = max(min(CELLS, CELLS * FULL_SAMPLES // len(views)), FEWEST_CELLS)
    draw = partial(
        draw_sample, seed=settings.seed, background=settings.background, cells=cells, **how
    )
    if len(views) == 1:
        return pool.on_one_worker(partial(_from_one, views[0], draw, make))
    jobs = [partial(_from_one, view, draw, list) for view in views]
    samples = [sample for (sample,) in pool.each_slide(pool.on_one_worker, jobs)]
    try:
        return make(samples)
    except StainError:  # It names its slides.
        raise
    except WsiprocError:
        for view, sample in zip(views, samples, strict=True):  # Find the slide at fault.
            naming(view, partial(make, [sample]))
        raise


def _from_one(
    view: View, draw: Callable[..., Sample], make: Callable[[list[Sample]], Value], pool: Pool
) -> Value:
    return naming(view, lambda: make([draw(view, pool)]))


def naming(view: View, call: Callable[[], Value]) -> Value:
    """The mathematics knows no file names, so put this slide's in front of its errors."""
    try:
        return call()
    except WsiprocError as error:
        if isinstance(error, SlideError) and str(error).startswith(view.slide.name):
            raise
        raise type(error)(f"{view.slide.name}: {error}") from error
