"""`fit_normalizer`: a map from one slide's colours to another's."""

from wsiproc.core.declaring import documented, refuse_idle
from wsiproc.core.files import PathLike
from wsiproc.core.options import NORMALIZER, Blood, NormalizeMethod
from wsiproc.engine.executors import DaskClient, open_pool
from wsiproc.engine.reading import Reading
from wsiproc.fitting.settings import GlassLike, StainsLike
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.sampling.saved import Saved, load_saved, reading_for
from wsiproc.sampling.targets import Colours, resolve_target


@documented(*NORMALIZER)
def fit_normalizer(
    source: Colours,
    target: Colours | None = None,
    *,
    method: NormalizeMethod | None = None,
    blood: Blood | None = None,
    percentile: float | None = None,
    stains: StainsLike | None = None,
    background: GlassLike | None = None,
    seed: int | None = None,
    clusters: int | None = None,
    published: bool = False,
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
) -> Normalizer:
    """Fit a map from the colours of `source` to those of `target`.

    Args:
        source: What `fit` takes, or a fit, or the path of a saved one.
    """
    keywords = locals()
    saved, target = load_saved(source), load_saved(target) or target
    reading = reading_for(saved, Reading.of(keywords))
    if saved is not None:
        unread = [name for name in vars(reading) if name not in ("icc", "mpp")]
        unread += ["mpp"] * (target is None or isinstance(target, Saved))
        refuse_idle(keywords, unread, "the source is a saved fit, and no slide is read for it")
    ours = source if isinstance(source, Saved) else saved or reading.views(source)
    with open_pool(keywords) as pool:
        return resolve_target(target, keywords, reading, pool, saved=saved).normalizer(ours, pool)
