"""From slides to a fit: sample each one, and pool the samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from wsiproc.core.errors import SlideError, StainError, WsiprocError
from wsiproc.engine.pool import Pool
from wsiproc.fitting.from_samples import fit_samples
from wsiproc.fitting.model import Fit
from wsiproc.fitting.sample import Sample
from wsiproc.fitting.settings import FitSettings
from wsiproc.sampling.draw import CELLS, draw_sample
from wsiproc.sampling.survey import Survey
from wsiproc.slides.slide import View

#: A pool of many slides shares the cells of this many, so that its memory grows slowly.
FULL_SAMPLES = 4
FEWEST_CELLS = 128


def fit_views(
    views: Sequence[View], settings: FitSettings, pool: Pool, surveyed: Survey | None = None
) -> Fit:
    make = partial(fit_samples, settings=settings)
    fit = from_samples(views, make, settings, pool, surveyed=surveyed)
    return replace(fit, icc=True) if any(view.slide.icc for view in views) else fit


def from_samples[Value](
    views: Sequence[View],
    make: Callable[[list[Sample]], Value],
    settings: FitSettings,
    pool: Pool,
    surveyed: Survey | None = None,
    with_glass: bool = False,
) -> Value:
    """`make` a value from the slides' samples, and name the slide in any error."""
    cells = max(min(CELLS, CELLS * FULL_SAMPLES // len(views)), FEWEST_CELLS)
    draw = partial(
        draw_sample,
        seed=settings.seed,
        background=settings.background,
        cells=cells,
        surveyed=surveyed,
        with_glass=with_glass,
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


def _from_one[Value](
    view: View, draw: Callable[..., Sample], make: Callable[[list[Sample]], Value], pool: Pool
) -> Value:
    return naming(view, lambda: make([draw(view, pool)]))


def naming[Value](view: View, call: Callable[[], Value]) -> Value:
    """Put the slide's name in front of the errors of a call that sees only arrays."""
    try:
        return call()
    except WsiprocError as error:
        if isinstance(error, SlideError) and str(error).startswith(view.slide.name):
            raise
        raise type(error)(f"{view.slide.name}: {error}") from error
