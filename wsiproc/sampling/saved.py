"""A saved fit or normaliser, used in place of fitting a slide."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from wsiproc.core.declaring import Keywords, options_of, refuse_idle
from wsiproc.core.errors import NoTissueError, UsageError
from wsiproc.core.options import FitOptions
from wsiproc.engine.pool import Pool
from wsiproc.engine.reading import Reading
from wsiproc.fitting.documents import from_document, read_document
from wsiproc.fitting.model import OTHER_RESOLUTION, Fit, load_fit
from wsiproc.fitting.screening import screen
from wsiproc.fitting.settings import fit_settings
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.sampling.draw import CELLS, draw_sample
from wsiproc.sampling.survey import Survey
from wsiproc.slides.slide import View

Saved = Fit | Normalizer
FITTING = tuple(options_of(FitOptions))
#: A saved fit draws a warning if the slide's glass differs from its own by more grey levels.
OTHER_GLASS = 8


def load_saved(value: object) -> Saved | None:
    """The fit or normaliser that `value` is or names; None for anything else."""
    if isinstance(value, Saved):
        return value
    if not (isinstance(value, str | os.PathLike) and Path(value).suffix.lower() == ".json"):
        return None
    document = read_document(value, "fit")
    if isinstance(document, dict) and document.get("format") == "wsiproc-normalizer":
        return from_document("normalizer", document, Normalizer, value)
    return from_document("fit", document, Fit, value)


def as_fit(value: object) -> Fit | None:
    if value is None or isinstance(value, Fit):
        return value
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"fit must be a fit or its path, not a {type(value).__name__}")
    return load_fit(value)


def refuse_refit(keywords: Keywords, *also: str) -> None:
    refuse_idle(keywords, (*FITTING, *also), "a saved fit is applied whole")


def reading_for(saved: Saved | None, reading: Reading) -> Reading:
    """Read colours as they were read for the fit."""
    if saved is None or (reading.icc is None and not saved.icc):
        return reading
    if reading.icc not in (None, saved.icc):
        made = "with" if saved.icc else "without"
        raise UsageError(f"the fit was made {made} --icc; leave the option out, or fit again")
    return replace(reading, icc=saved.icc)


def mismatches(saved: Saved, view: View, surveyed: Survey) -> list[str]:
    """Warnings on how this slide differs from the one that the fit was made on."""
    glass, mpp = saved.background, saved.mpp if isinstance(saved, Fit) else None
    warnings = []
    if surveyed.glass and glass and np.abs(np.subtract(surveyed.glass, glass)).max() > OTHER_GLASS:
        here, there = (tuple(map(round, colour)) for colour in (surveyed.glass, glass))
        warnings.append(f"this slide's glass is {here}, but the given fit assumes {there}")
    if view.mpp and mpp and max(view.mpp / mpp, mpp / view.mpp) > OTHER_RESOLUTION:
        warnings.append(
            f"this slide is read at {view.mpp:.3g} µm/px, but the given fit at {mpp:.3g}"
        )
    return warnings


def other_stains(saved: Saved, view: View, surveyed: Survey, pool: Pool) -> list[str]:
    """A warning if a sample of this slide shows another stain type than the fit has."""
    if saved.stain_type is None:
        return []
    try:
        sample = draw_sample(view, pool, 0, None, surveyed=surveyed, cells=CELLS // 2)
        shown = screen(sample, fit_settings(stains="other")).shows
    except NoTissueError:
        return []
    warning = f"this slide's stain type is {shown}, but the given fit's {saved.stain_type}"
    return [] if shown == saved.stain_type else [warning]
