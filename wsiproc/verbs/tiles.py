"""`tiles`: a dataset for a model."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from wsiproc.core.declaring import documented
from wsiproc.core.errors import UsageError
from wsiproc.core.files import PathLike
from wsiproc.core.options import TILES, Blood, NormalizeMethod
from wsiproc.engine.executors import DaskClient, open_pool
from wsiproc.engine.pool import Pool
from wsiproc.fitting.model import Fit
from wsiproc.fitting.settings import GlassLike, StainsLike
from wsiproc.outputs.result import Result
from wsiproc.sampling.targets import Colours
from wsiproc.slides.discovery import Entry, Slides, find_slides
from wsiproc.slides.slide import View
from wsiproc.tiling.dataset import TileDataset, Transform
from wsiproc.tiling.earlier_work import EarlierWork, PerSlide, Table, share_out
from wsiproc.tiling.tiler import CheckedSlide, Tiler, make_tiler
from wsiproc.tiling.together import check_together


@documented(*TILES)
def tiles(
    slides: Slides,
    size: int | None = None,
    *,
    stride: int | None = None,
    min_tissue: float | None = None,
    max_blood: float | None = None,
    max_ink: float | None = None,
    min_sharpness: float | None = None,
    fit: PerSlide[Fit | PathLike] | None = None,
    result: PerSlide[Result | PathLike] | None = None,
    coords: PerSlide[Table | PathLike] | None = None,
    target: Colours | None = None,
    normalize: bool = False,
    outputs: str | Sequence[str] | None = None,
    augment: bool | float = False,
    transform: Transform | None = None,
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
) -> TileDataset:
    """Choose the tiles of one slide or many, and return them as a dataset for a model.

    `fit`, `result` and `coords` each take one value for all slides, or a list, a mapping or a
    folder with one for each. `coords` may be an earlier `table`, its CSV file or `(x, y)` pairs.

    Args:
        slides: Paths, slides, arrays, folders and CSV lists.
    """
    keywords = locals()
    if transform is not None and not callable(transform):
        raise UsageError(f"transform must be a function of an item, not {transform!r}")
    entries = find_slides(slides)
    earlier_work = share_out(entries, fit, result, coords)
    with open_pool(keywords) as pool:
        tiler = make_tiler(target, keywords, earlier_work, pool)
        opened = _open_all(tiler, entries, earlier_work, pool)
        check_together(tiler.reading, [slide.view for slide in opened], earlier_work)
        jobs = [partial(tiler.prepare, slide) for slide in opened]
        sources, parts = zip(*pool.each_slide(pool.on_one_worker, jobs), strict=True)
    rows = np.concatenate(parts)
    rows["slide"] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    if places := [slide.places for slide in opened if slide.places is not None]:
        rows = rows[np.argsort(np.concatenate(places), kind="stable")]
    for source in sources:
        for warning in source.warnings:
            logging.getLogger("wsiproc").warning("%s: %s", source.view.slide.name, warning)
    return TileDataset(sources, rows, tiler.item_spec, transform)


def _open_all(
    tiler: Tiler, entries: Sequence[Entry], earlier_work: Sequence[EarlierWork], pool: Pool
) -> list[CheckedSlide]:
    """Check every slide, and all that was given for it, before the first is worked on."""

    def identify(entry: Entry) -> tuple[View, str]:
        view = tiler.reading.view(entry)
        return view, view.slide.fingerprint  # The slide keeps it, also in a loader's workers.

    views, fingerprints = zip(*pool.each_slide(identify, entries), strict=True)
    copies = Counter(fingerprints)

    def open_one(earlier: EarlierWork) -> CheckedSlide:
        return tiler.open(views[earlier.index], earlier, copies[fingerprints[earlier.index]] > 1)

    opened = pool.each_slide(open_one, earlier_work)
    if not any(slide.is_listed for slide in opened):
        raise UsageError("coords were made for other slides; give these slides' own table")
    return opened
