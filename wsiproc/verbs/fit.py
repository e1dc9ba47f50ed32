"""`fit`: a slide's stains, glass and thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

from wsiproc.core.declaring import documented
from wsiproc.core.files import PathLike
from wsiproc.core.options import FIT, Blood, CohortOptions, Method, ReplaceOptions
from wsiproc.engine.cohort import run_cohort
from wsiproc.engine.executors import DaskClient, open_pool
from wsiproc.engine.job import Job, Outcome
from wsiproc.engine.pool import Pool
from wsiproc.engine.progress import Tick
from wsiproc.engine.reading import Reading
from wsiproc.engine.records import Record
from wsiproc.fitting.documents import to_document
from wsiproc.fitting.model import Fit
from wsiproc.fitting.settings import FitSettings, GlassLike, StainsLike, fit_settings
from wsiproc.outputs.summary import Summary, summarize_fit
from wsiproc.sampling.slide_fits import fit_views
from wsiproc.slides.discovery import Slides
from wsiproc.slides.slide import View

FIT_BYTES = 2000


@documented(*FIT)
def fit(
    slide: Slides,
    *,
    method: Method | None = None,
    blood: Blood | None = None,
    percentile: float | None = None,
    stains: StainsLike | None = None,
    background: GlassLike | None = None,
    seed: int | None = None,
    level: int | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    series: int | None = None,
    roi: PathLike | None = None,
    icc: bool | None = None,
    skip_bad_tiles: bool | None = None,
    workers: int | None = None,
    scheduler: PathLike | None = None,
    client: DaskClient | None = None,
) -> Fit:
    """Fit the stains, glass and thresholds on a seeded sample of a slide's tissue.

    Args:
        slide: A path, a `Slide` or a `(y, x, 3)` uint8 array. A list, a folder or a CSV list is
            pooled: its slides weigh the same, each against its own glass.
    """
    keywords = locals()
    reading, settings = Reading.of(keywords), fit_settings(**keywords)
    with open_pool(keywords) as pool:
        return fit_views(reading.views(slide), settings, pool)


@documented(*FIT, ReplaceOptions, CohortOptions)
def fit_many(
    slides: Slides,
    output: PathLike,
    *,
    method: Method | None = None,
    blood: Blood | None = None,
    percentile: float | None = None,
    stains: StainsLike | None = None,
    background: GlassLike | None = None,
    seed: int | None = None,
    level: int | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    series: int | None = None,
    roi: PathLike | None = None,
    icc: bool | None = None,
    skip_bad_tiles: bool | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: PathLike | None = None,
    client: DaskClient | None = None,
    shard: str | tuple[int, int] | None = None,
    dry_run: bool = False,
    on_record: Callable[[Record], object] | None = None,
) -> list[Record]:
    """`fit` each slide alone and save it as JSON in a folder, as `run_many` runs them."""
    keywords = locals()
    job = FitJob(
        reading=Reading.of(keywords), overwrite=overwrite, fitting=fit_settings(**keywords)
    )
    with open_pool(keywords) as pool:
        return run_cohort(job, slides, output, pool, keywords)


@dataclass(frozen=True, kw_only=True)
class FitJob(Job):
    formats = ("json",)
    fitting: FitSettings

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        def make() -> tuple[dict[str, object], Summary]:
            fit = fit_views([view], self.fitting, pool)
            return to_document("fit", fit), summarize_fit(fit)

        return self.save_json(view, output, make)

    def settings(self) -> dict[str, object]:
        return vars(self.fitting)

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        return FIT_BYTES
