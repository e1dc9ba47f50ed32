"""`Tiler`: the checked options of `tiles`, which turn a slide into its chosen tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wsiproc.core.arrays import Positions
from wsiproc.core.checks import share
from wsiproc.core.declaring import Keywords, refuse_idle
from wsiproc.core.errors import DarkFieldError, NoTissueError, UsageError
from wsiproc.core.options import ItemOptions, TileOptions
from wsiproc.engine.pool import Pool
from wsiproc.engine.progress import Tick
from wsiproc.engine.reading import Reading
from wsiproc.fitting.model import Fit
from wsiproc.fitting.settings import fit_settings
from wsiproc.normalization.appearance import NormalizeSettings, normalize_settings
from wsiproc.normalization.augment import DEFAULT_STRENGTH
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.outputs.result import Result
from wsiproc.sampling.saved import FITTING, as_fit, mismatches, reading_for, refuse_refit
from wsiproc.sampling.slide_fits import fit_views, naming
from wsiproc.sampling.survey import survey
from wsiproc.sampling.targets import Colours, Target, resolve_target
from wsiproc.slides.slide import View, open_slide
from wsiproc.tiling.earlier_work import EarlierWork, as_coords
from wsiproc.tiling.grid import Grid
from wsiproc.tiling.scan import holds_masks, scan_result, scan_slide
from wsiproc.tiling.slide_tiles import ItemSpec, SlideTiles
from wsiproc.tiling.table import Filters, Rows, new_rows


class CheckedSlide(NamedTuple):
    """A slide with all that was given for it, read and checked. No work is done yet."""

    name: str
    missing: tuple[str, ...]  #: The keywords that were given, but hold nothing for this slide.
    view: View
    fit: Fit | None
    result: Result | None
    rows: Rows | None = None  #: From `coords`.
    places: Positions | None = None  #: Where those rows stand in a table of several slides.
    is_listed: bool = True  #: False if such a table knows nothing of this slide.


@dataclass(frozen=True)
class Tiler:
    reading: Reading
    grid: Grid
    filters: Filters
    item_spec: ItemSpec
    settings: NormalizeSettings
    target: Target | None  #: None unless the tiles are normalised.

    def open(self, view: View, earlier: EarlierWork, has_twin: bool = False) -> CheckedSlide:
        result = earlier.open_result(view)
        fit = as_fit(earlier.fit) if result is None else result.fit
        view = replace(view, slide=open_slide(view.slide, icc=reading_for(fit, self.reading).icc))
        coords = as_coords(earlier.coords)
        if coords is None:
            self.grid.check(view)
            return CheckedSlide(earlier.name, earlier.missing, view, fit, result)
        alone = not earlier.shares_coords
        rows, places = coords.select(view, self.grid.size, earlier.labels, alone, has_twin)
        is_listed = alone or coords.knows(view, earlier.labels)
        kept = self._kept(view, rows, self.filters)
        order = None if alone else places[kept]
        return CheckedSlide(
            earlier.name, earlier.missing, view, fit, result, rows[kept], order, is_listed
        )

    def prepare(
        self, opened: CheckedSlide, pool: Pool, tick: Tick | None = None
    ) -> tuple[SlideTiles, Rows]:
        """Fit and scan the slide, unless earlier work holds its fit or its tiles."""
        view, fit, rows = opened.view, opened.fit, opened.rows
        warnings = [] if opened.is_listed else ["coords hold no tile of it"]
        needs_fit = self.item_spec.has_maps or self.item_spec.strength or self.target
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
        return SlideTiles(opened.name, view, fit, normalizer, tuple(dict.fromkeys(warnings))), rows

    def _scan(
        self, opened: CheckedSlide, pool: Pool, tick: Tick | None, warnings: list[str]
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
        if (target := self.target) is None:
            return None
        if self.settings.method == "linpict":
            return target.normalizer([view], pool)
        return naming(view, partial(target.normalizer, fit, pool))


def make_tiler(
    target: Colours | None, keywords: Keywords, earlier_work: Sequence[EarlierWork], pool: Pool
) -> Tiler:
    """Check the options, and fit the target once for all slides."""
    grid, filters, reading = Grid.of(keywords), Filters.of(keywords), Reading.of(keywords)
    item = ItemOptions.of(keywords)
    normalize = TileOptions.of(keywords).normalize or target is not None
    strength = share("augment", DEFAULT_STRENGTH if item.augment is True else item.augment or 0)
    seed = fit_settings(seed=keywords["seed"]).seed
    item_spec = ItemSpec(grid.size, item.outputs, strength, seed)
    if (normalize or strength) and "rgb" not in item.outputs:
        raise UsageError("normalising and augmenting change only rgb; add it to outputs")
    is_fitted = keywords["fit"] is not None or keywords["result"] is not None
    if is_placed := all(earlier.coords is not None for earlier in earlier_work):
        refuse_idle(keywords, ["stride"], "coords place the tiles")
    if normalize:
        used = ["seed"] if is_fitted else FITTING  # Also used to augment, and to fit masks.
        resolved = resolve_target(
            target, keywords, reading, pool, fits_source=not is_fitted, serve_elsewhere=used
        )
        return Tiler(reading, grid, filters, item_spec, resolved.settings, resolved)
    settings, unseeded = normalize_settings(**keywords), {**keywords, "seed": None}
    if keywords["method"] is not None and settings.method != settings.fit.method:
        raise UsageError(f"the method {settings.method} only normalises; give a target")
    if is_fitted:
        refuse_refit(unseeded)
    elif is_placed and not (item_spec.has_maps or strength):
        refuse_idle(unseeded, FITTING, "plain tiles at given coords need no fit")
    return Tiler(reading, grid, filters, item_spec, settings, None)
