"""The public calls for tiles. docs/tiles.md describes every keyword."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from wsiproc.core.errors import UsageError, WsiprocError
from wsiproc.core.files import PathLike, is_url
from wsiproc.core.options import choose
from wsiproc.engine.cohort import Progress, plan_tasks, run_cohort
from wsiproc.engine.pool import Pool
from wsiproc.engine.records import Record
from wsiproc.slides.discovery import Entry, find_slides
from wsiproc.slides.view import View
from wsiproc.tiling.dataset import TileDataset, Transform
from wsiproc.tiling.earlier_work import Given, share_out
from wsiproc.tiling.tiler import Opened, Recipe, make_recipe
from wsiproc.tiling.together import check_together
from wsiproc.verbs.api import OnRecord, Shard
from wsiproc.verbs.keywords import NormalizerKeywords, take_pool
from wsiproc.verbs.write_tiles import TileFormat, TileJob


def tiles(
    slides: Any,
    size: int = 256,
    *,
    stride: int | None = None,
    min_tissue: float | None = None,
    max_blood: float | None = None,
    max_ink: float | None = None,
    min_sharpness: float | None = None,
    outputs: str | Sequence[str] = "rgb",
    target: Any = None,
    normalize: bool = False,
    augment: bool | float = False,
    transform: Transform | None = None,
    fit: Any = None,
    result: Any = None,
    coords: Any = None,
    **keywords: Unpack[NormalizerKeywords],
) -> TileDataset:
    """Choose the tiles of one slide or many, and return them as a dataset for a model.

    Args:
        slides: Paths, slides, arrays, folders and CSV lists.
        size: A tile's side, in pixels at the `level` or `mpp` that is read.
        stride: The step between tiles in the same pixels; `size` by default.
        min_tissue: The least share of a tile's pixels that is tissue, and neither blood nor ink.
            It is 0.5 by default, except with `coords`.
        max_blood: The greatest share of blood.
        max_ink: The greatest share of ink.
        min_sharpness: The least sharpness, from 0 to 1.
        outputs: An item's arrays: any of rgb, concentrations, score, classes and anomaly.
        target: Normalise `rgb` to this, as `fit_normalizer` does.
        normalize: Normalise without a `target`, to a typical H&E.
        augment: Vary the stains of `rgb` by `seed`, epoch, slide and position. True or a strength.
        transform: Takes each item, and returns what the dataset gives in its place.
        fit: Spares the fit. Like the next two, it is one value, or a list, mapping or folder
            with one for each slide.
        result: What `run` wrote. Spares the fit, and its masks spare the scan.
        coords: An earlier `table`, its CSV file or `(x, y)` pairs. Spares the scan.
        keywords: How to fit, what to read and where to scan, as for `fit_normalizer`.
    """
    if transform is not None and not callable(transform):
        raise UsageError(f"transform must be a function of an item, not {transform!r}")
    entries = find_slides(slides)
    givens = share_out(entries, fit, result, coords)
    options: dict[str, Any] = {**keywords}
    with take_pool(options) as pool:
        recipe = make_recipe(
            pool,
            fit is not None or result is not None,
            _all_placed(givens),
            size=size,
            stride=stride,
            min_tissue=min_tissue,
            max_blood=max_blood,
            max_ink=max_ink,
            min_sharpness=min_sharpness,
            outputs=outputs,
            target=target,
            normalize=normalize,
            augment=augment,
            **options,
        )
        opened = _open_all(recipe, entries, givens, pool)
        check_together(recipe.reading, [slide.view for slide in opened], givens)
        jobs = [partial(recipe.prepare, slide) for slide in opened]
        sources, parts = zip(*pool.each_slide(pool.on_one_worker, jobs), strict=True)
    rows = np.concatenate(parts)
    rows["slide"] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    if places := [slide.places for slide in opened if slide.places is not None]:
        rows = rows[np.argsort(np.concatenate(places), kind="stable")]
    for source in sources:
        for warning in source.warnings:
            logging.getLogger("wsiproc").warning("%s: %s", source.view.slide.name, warning)
    return TileDataset(sources, rows, recipe.serving, transform)


def write_tiles(
    slides: Any,
    output: PathLike,
    *,
    images: str | None = None,
    fit: Any = None,
    result: Any = None,
    coords: Any = None,
    overwrite: bool = False,
    workers: int | None = None,
    shard: Shard = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    on_record: OnRecord = None,
    **keywords: Any,
) -> list[Record]:
    """Write each slide's tile table and fit into a folder, as `run_many` runs them.

    Args:
        images: `png` or `jpg`, to write each tile too.
        keywords: Those of `tiles`, without `outputs`, `augment`, `transform` and a cluster.
    """
    if unfit := sorted(
        keywords.keys() & {"outputs", "augment", "transform", "scheduler", "client"}
    ):
        raise UsageError(f"{unfit[0]} serves only a dataset; leave it out, or call wsiproc.tiles")
    if is_url(output):
        raise UsageError(f"{output}: tiles cannot be written to a URL; give a folder on a disk")
    kind = None if images is None else choose("images", images, TileFormat)
    if kind is None and (keywords.get("normalize") or keywords.get("target") is not None):
        raise UsageError("normalising changes only the images; ask for them with --images")
    entries = find_slides(slides, exclude=output)
    givens = share_out(entries, fit, result, coords)
    with Pool(workers) as pool:
        recipe = make_recipe(
            pool, fit is not None or result is not None, _all_placed(givens), **keywords
        )
        job = TileJob(
            reading=recipe.reading, overwrite=overwrite, recipe=recipe, images=kind, givens={}
        )
        outputs = [task.output for task in plan_tasks(job, entries, output)]
        views = pool.each_slide(partial(_view_if_sound, recipe), entries)
        check_together(recipe.reading, views, givens)
        job = replace(job, givens=dict(zip(outputs, givens, strict=True)))
        return run_cohort(job, entries, output, pool, None, shard, dry_run, progress, on_record)


def _all_placed(givens: Sequence[Given]) -> bool:
    return all(given.coords is not None for given in givens)


def _view_if_sound(recipe: Recipe, entry: Entry) -> View | None:
    """A slide that cannot be opened fails alone, when its turn comes."""
    with suppress(WsiprocError):
        return recipe.reading.view(entry)
    return None


def _open_all(
    recipe: Recipe, entries: Sequence[Entry], givens: Sequence[Given], pool: Pool
) -> list[Opened]:
    """Check every slide, and all that was given for it, before the first is worked on."""

    def identify(entry: Entry) -> tuple[View, str]:
        view = recipe.reading.view(entry)
        return view, view.slide.fingerprint  # The slide keeps it, also in a loader's workers.

    views, fingerprints = zip(*pool.each_slide(identify, entries), strict=True)
    copies = Counter(fingerprints)

    def open_one(given: Given) -> Opened:
        return recipe.open(views[given.index], given, copies[fingerprints[given.index]] > 1)

    opened = pool.each_slide(open_one, givens)
    if not any(slide.is_listed for slide in opened):
        raise UsageError("coords were made for other slides; give these slides' own table")
    return opened
