"""`fit` for one slide, saved as JSON."""

from dataclasses import dataclass
from typing import Any

from wsiproc.engine.job import Job, Outcome
from wsiproc.engine.pool import Pool
from wsiproc.engine.runner import Tick
from wsiproc.fitting.documents import to_document
from wsiproc.fitting.settings import FitSettings
from wsiproc.outputs.summary import Summary, summarize_fit
from wsiproc.sampling.slide_fits import fit_views
from wsiproc.slides.view import View

FIT_BYTES = 2000


@dataclass(frozen=True, kw_only=True)
class FitJob(Job):
    formats = ("json",)
    fitting: FitSettings

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        def make() -> tuple[dict[str, Any], Summary]:
            fit = fit_views([view], self.fitting, pool)
            return to_document("fit", fit), summarize_fit(fit)

        return self.save_json(view, output, make)

    def settings(self) -> dict[str, Any]:
        return vars(self.fitting)

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        return FIT_BYTES
