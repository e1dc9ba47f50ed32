"""What `run` and `map_tiles` share: a store of layers, made with a fit and without the glass."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.declaring import Keywords, Options
from wsiproc.core.files import paths_among
from wsiproc.core.options import GlassOptions
from wsiproc.engine.job import PyramidJob
from wsiproc.engine.plan import DECODE, MARK, SKIP
from wsiproc.engine.pool import Pool
from wsiproc.engine.reading import Reading
from wsiproc.fitting.model import Fit
from wsiproc.fitting.settings import FitSettings, fit_settings
from wsiproc.outputs.header import Header, digest
from wsiproc.sampling.saved import as_fit, mismatches, reading_for, refuse_refit
from wsiproc.sampling.slide_fits import fit_views
from wsiproc.sampling.survey import Survey, survey
from wsiproc.slides.slide import View


@dataclass(frozen=True, kw_only=True)
class LayerJob(PyramidJob):
    formats = ("zarr",)

    fitting: FitSettings | Fit | None  #: None if no layer needs a fit.
    glass: GlassOptions

    @classmethod
    def of(cls, keywords: Keywords, **own: object) -> Self:
        """The job for a verb's keywords, with the fields that its subclass adds."""
        settings, saved = fit_settings(**keywords), as_fit(keywords.get("fit"))
        if saved is not None:
            refuse_refit(keywords)
        return super().of(
            keywords,
            reading=reading_for(saved, Reading.of(keywords)),
            also_reads=paths_among(keywords.get("fit"), keywords.get("stains")),
            fitting=saved or settings,
            glass=GlassOptions.of(keywords),
            **own,
        )

    def settings_with(self, content: str, own: Options) -> dict[str, object]:
        fit = self.fitting
        fitting = {"fit": digest(fit)} if isinstance(fit, Fit) else vars(fit) if fit else {}
        return {"content": content, **fitting, **vars(own), **vars(self.zarr), **vars(self.glass)}

    def fit(
        self, view: View, surveyed: Survey, earlier: Header | None, pool: Pool
    ) -> tuple[Fit | None, list[str]]:
        """The fit to apply, and warnings if it is a saved one that does not suit the slide."""
        if isinstance(self.fitting, Fit):
            return self.fitting, mismatches(self.fitting, view, surveyed)
        if earlier is not None:
            return earlier.fit(), []
        return fit_views([view], self.fitting, pool, surveyed) if self.fitting else None, []

    def needs(self, view: View, surveyed: Survey, halo: int = 0) -> NDArray[np.uint8]:
        wanted = (surveyed.chunks(halo) | self.glass.keep_glass) & view.squares_in_roi(view.chunk)
        return np.where(wanted, DECODE, SKIP if view.roi is None else MARK).astype(np.uint8)

    def decoded_pixels(self, view: View, pool: Pool) -> float:
        needs = self.needs(view, pool.on_one_worker(partial(survey, view)))
        return view.box.area * float(np.mean(needs == DECODE))
