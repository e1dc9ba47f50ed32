"""The checked options of `tiles`, and what they make of one slide."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wsiproc.core.arrays import Positions
from wsiproc.core.errors import DarkFieldError, NoTissueError, UsageError
from wsiproc.core.options import choose_several, share
from wsiproc.engine.idle import FITTING, refuse_idle, refuse_idle_in_normalizer, refuse_refit
from wsiproc.engine.pool import Pool
from wsiproc.engine.reading import Reading, view_settings
from wsiproc.engine.runner import Tick
from wsiproc.fitting.model import Fit
from wsiproc.normalization.appearance import (
    Appearance,
    NormalizeSettings,
    appearance_of,
    make_normalizer,
)
from wsiproc.normalization.augment import DEFAULT_STRENGTH
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.outputs.result import Result
from wsiproc.sampling.slide_fits import (
    describe_any,
    describe_views,
    fit_views,
    is_fitted_here,
    mismatches,
    naming,
    open_target,
    reading_for,
    settings_for,
)
from wsiproc.sampling.survey import survey
from wsiproc.slides.slide import open_slide
from wsiproc.slides.view import View
from wsiproc.tiling.earlier_work import Given
from wsiproc.tiling.grid import Grid
from wsiproc.tiling.scan import holds_masks, scan_result, scan_slide
from wsiproc.tiling.slide_tiles import Serving, Source, TileOutput
from wsiproc.tiling.table import Filters, Rows, new_rows


class Opened(NamedTuple):
    """A slide with all that was given for it, read and checked. No work is done yet."""

    name: str
    missing: tuple[str, ...]  #: As in `Given`.
    view: View
    fit: Fit | None
    result: Result | None
    rows: Rows | None = None  #: From `coords`.
    places: Positions | None = None  #: Of those rows, in a table that several slides share.
    is_listed: bool = True  #: False if such a table knows nothing of this slide.


@dataclass(frozen=True)
class Recipe:
    reading: Reading
    grid: Grid
    filters: Filters
    serving: Serving
    settings: NormalizeSettings
    goal: Appearance | None  #: The target, if tiles are normalised.
    goal_identity: Any  #: What stands for it among an output's settings.

    def open(self, view: View, given: Given, has_twin: bool = False) -> Opened:
        result = given.open_result(view)
        fit = given.open_fit() if result is None else result.fit
        view = replace(view, slide=open_slide(view.slide, icc=reading_for(fit, self.reading).icc))
        coords = given.open_coords()
        if coords is None:
            self.grid.check(view)
            return Opened(given.name, given.missing, view, fit, result)
        alone = not given.shares_coords
        rows, places = coords.select(view, self.grid.size, given.labels, alone, has_twin)
        is_listed = alone or coords.knows(view, given.labels)
        kept = self._kept(view, rows, self.filters)
        order = None if alone else places[kept]
        return Opened(given.name, given.missing, view, fit, result, rows[kept], order, is_listed)

    def prepare(self, opened: Opened, pool: Pool, tick: Tick | None = None) -> tuple[Source, Rows]:
        """Fit and scan the slide, as far as what was given does not spare it."""
        view, fit, rows = opened.view, opened.fit, opened.rows
        warnings = [] if opened.is_listed else ["coords hold no tile of it"]
        needs_fit = self.serving.has_maps or self.serving.strength or self.goal is not None
        with view.slide.kept_open():
            if rows is None:
                fit, rows = self._scan(opened, pool, tick, warnings)
                rows = rows[self._kept(view, rows, self.filters.for_scan())]
            elif fit is None and len(rows) and needs_fit:
                fit = fit_views([view], self.settings.fit, pool)
            normalizer = self._normalizer(view, fit, pool) if fit and len(rows) else None
        view.slide.check_unchanged()
        if len(rows):  # A blank slide never has a fit or a result.
            warnings += [f"{key} holds nothing for it" for key in opened.missing]
        elif not warnings:
            warnings.append("no tile passes")
        warnings += [*(fit.warnings if fit else ()), *(normalizer.warnings if normalizer else ())]
        return Source(opened.name, view, fit, normalizer, tuple(dict.fromkeys(warnings))), rows

    def _scan(
        self, opened: Opened, pool: Pool, tick: Tick | None, warnings: list[str]
    ) -> tuple[Fit | None, Rows]:
        view, fit, result = opened.view, opened.fit, opened.result
        if result and holds_masks(result, view) and self.filters.min_sharpness is None:
            return fit, scan_result(view, self.grid, result, pool, tick)
        surveyed = survey(view, pool)
        if fit is not None:
            warnings += mismatches(fit, view, surveyed)
        try:
            fit = fit or fit_views([view], self.settings.fit, pool, surveyed)
        except DarkFieldError:
            raise
        except NoTissueError:
            warnings.append("no tissue found")
            return None, new_rows(np.empty(0), np.empty(0))
        return fit, scan_slide(view, self.grid, fit, surveyed, pool, tick)

    def _kept(self, view: View, rows: Rows, filters: Filters) -> Positions:
        passed = np.flatnonzero(filters.passed(rows))
        return passed[self.grid.in_roi(view, rows[passed])]

    def _normalizer(self, view: View, fit: Fit, pool: Pool) -> Normalizer | None:
        if self.goal is None:
            return None
        if self.settings.method == "linpict":
            source = describe_views([view], self.settings, pool)
        else:
            source = appearance_of(fit, self.settings)
        return naming(view, partial(make_normalizer, source, self.goal, self.settings, fit.icc))


def make_recipe(
    pool: Pool,
    is_fitted: bool,
    is_placed: bool,
    /,
    size: int = 256,
    stride: int | None = None,
    outputs: Any = "rgb",
    target: Any = None,
    normalize: bool = False,
    augment: bool | float = False,
    min_tissue: float | None = None,
    max_blood: float | None = None,
    max_ink: float | None = None,
    min_sharpness: float | None = None,
    **options: Any,
) -> Recipe:
    """Check the options as users spell them, and fit the target once for all slides.

    `is_fitted` says that fits or results were given, and `is_placed` that every slide has coords.
    """
    grid = Grid.of(size, stride)
    filters = Filters(min_tissue, max_blood, max_ink, min_sharpness)
    reading = Reading.take(options)
    opened = open_target(target, reading)
    settings = settings_for(options, opened)
    strength = share("augment", DEFAULT_STRENGTH if augment is True else augment or 0)
    chosen = choose_several("outputs", outputs, TileOutput)
    serving = Serving(grid.size, chosen, strength, settings.fit.seed)
    normalize = normalize or target is not None
    if (normalize or strength) and "rgb" not in chosen:
        raise UsageError("normalising and augmenting change only rgb; add it to outputs")
    if is_placed:
        refuse_idle({"stride": stride}, ["stride"], "coords place the tiles")
    unseeded = options | {"seed": None}  # The seed also serves the augmentation.
    if not normalize:
        if "method" in options and settings.method != settings.fit.method:
            raise UsageError(f"the method {settings.method} only normalises; give a target")
        if is_fitted:
            refuse_refit(unseeded)
        elif is_placed and not (serving.has_maps or strength):
            refuse_idle(unseeded, ("method", *FITTING), "plain tiles at given coords need no fit")
        return Recipe(reading, grid, filters, serving, settings, None, None)
    if is_fitted:
        refuse_idle_in_normalizer(unseeded, settings.method, False, is_fitted_here(opened))
    identity = list(map(view_settings, opened)) if isinstance(opened, list) else opened
    goal = describe_any(opened, settings, pool)
    return Recipe(reading, grid, filters, serving, settings, goal, identity)
