"""`write_tiles`: for each slide, a folder with its tile table, its fit and its images."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from wsiproc.core import options as declared
from wsiproc.core.checks import choose
from wsiproc.core.declaring import documented
from wsiproc.core.errors import UsageError, WsiprocError
from wsiproc.core.files import PathLike, is_url
from wsiproc.core.options import Blood, NormalizeMethod, Progress, TileFormat
from wsiproc.engine.cohort import plan_tasks, run_cohort
from wsiproc.engine.executors import open_pool
from wsiproc.engine.job import Job, Outcome
from wsiproc.engine.pool import Pool
from wsiproc.engine.progress import Tick, meter
from wsiproc.engine.records import Record
from wsiproc.fitting.model import Fit
from wsiproc.fitting.settings import GlassLike, StainsLike
from wsiproc.outputs.ownership import stamp_of
from wsiproc.outputs.result import Result
from wsiproc.outputs.summary import Summary, summarize_fit, summarize_size
from wsiproc.outputs.tile_folder import (
    ENDING,
    FIT_FILE,
    IMAGES,
    TABLE_FILE,
    image_path,
    is_written,
    whole_folder,
)
from wsiproc.sampling.survey import survey
from wsiproc.sampling.targets import Colours
from wsiproc.slides.discovery import Entry, Slides, find_slides
from wsiproc.slides.slide import View
from wsiproc.tiling.earlier_work import EarlierWork, PerSlide, Table, share_out
from wsiproc.tiling.slide_tiles import SlideTiles
from wsiproc.tiling.table import Rows, full_table, table_csv
from wsiproc.tiling.tiler import CheckedSlide, Tiler, make_tiler
from wsiproc.tiling.together import check_together

#: PNG at its fastest level, and JPEG with colour at full resolution: stains are told by colour.
_ENCODING: dict[str, dict[str, Any]] = {
    "png": {"compress_level": 1},
    "jpg": {"quality": 95, "subsampling": 0},
}
BYTES_PER_PIXEL = {"png": 2.2, "jpg": 0.7, None: 0}
BYTES_PER_ROW = 100
IMAGES_PER_TASK = 64


@documented(*declared.WRITE_TILES, declared.CohortOptions)
def write_tiles(
    slides: Slides,
    output: PathLike,
    *,
    images: TileFormat | None = None,
    size: int | None = None,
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
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
    shard: str | tuple[int, int] | None = None,
    dry_run: bool = False,
    on_record: Callable[[Record], object] | None = None,
) -> list[Record]:
    """Choose tiles as `tiles` does, and write them into a folder as `run_many` writes results.

    Args:
        images: `png` or `jpg`, to write each tile as an image too.
    """
    keywords = locals()
    if is_url(output):
        raise UsageError(f"{output}: tiles cannot be written to a URL; give a folder on a disk")
    if images is not None:
        choose("images", images, _ENCODING)
    elif normalize or target is not None:
        raise UsageError("normalising changes only the images; ask for them with --images")
    entries = find_slides(slides, exclude=output)
    earlier_work = share_out(entries, fit, result, coords)
    with open_pool(keywords) as pool:
        tiler = make_tiler(target, keywords, earlier_work, pool)
        job = TileJob(
            reading=tiler.reading, overwrite=overwrite, tiler=tiler, images=images, earlier_work={}
        )
        outputs = [task.output for task in plan_tasks(job, entries, output)]
        views = pool.each_slide(partial(_view_if_sound, tiler), entries)
        check_together(tiler.reading, views, earlier_work)
        job = replace(job, earlier_work=dict(zip(outputs, earlier_work, strict=True)))
        return run_cohort(job, entries, output, pool, keywords)


def _view_if_sound(tiler: Tiler, entry: Entry) -> View | None:
    """A slide that cannot be opened fails alone, when its turn comes."""
    with suppress(WsiprocError):
        return tiler.reading.view(entry)
    return None


@dataclass(frozen=True, kw_only=True)
class TileJob(Job):
    formats = (ENDING,)
    tiler: Tiler
    images: TileFormat | None
    earlier_work: Mapping[str, EarlierWork]  #: By output.

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        opened = self.tiler.open(view, self.earlier_work[output])
        stamp = self._stamp_of(opened)
        if is_written(Path(output), stamp, self.overwrite):
            return Outcome(True, Summary())
        source, rows = self.tiler.prepare(opened, pool, tick)
        with whole_folder(Path(output), stamp, self.overwrite) as folder:
            images = self._write_images(folder, source, rows, pool, tick)
            table = full_table(rows, [source.view], self.tiler.grid.size)
            (folder / TABLE_FILE).write_bytes(table_csv(table, [source.name], **images))
            if source.fit is not None:
                source.fit.save(folder / FIT_FILE)
            view.slide.check_unchanged()
        found = Summary(tiles=len(rows), warnings=list(source.warnings))
        return Outcome(False, summarize_fit(source.fit) | summarize_size(view.pyramid) | found)

    def is_done(self, view: View, output: str) -> bool:
        stamp = self._stamp_of(self.tiler.open(view, self.earlier_work[output]))
        return is_written(Path(output), stamp, self.overwrite)

    def inputs(self, output: str) -> tuple[str, ...]:
        return self.earlier_work[output].paths

    def settings(self) -> dict[str, object]:
        tiler = self.tiler
        return {
            "content": "tiles",
            **vars(tiler.grid) | {"stride": tiler.grid.step},
            **vars(tiler.filters),
            "fitting": tiler.settings,
            "target": tiler.target and tiler.target.identity,
            "images": self.images,
        }

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        grid, rows = self.tiler.grid, self.tiler.open(view, self.earlier_work[output]).rows
        if rows is None:
            side = view.chunk // 2
            squares = survey(view, pool).tissue & view.squares_in_roi(side)
            count = int(squares.sum() * (side / grid.step) ** 2)
        else:
            count = len(rows)
        return int(count * (BYTES_PER_ROW + grid.size**2 * BYTES_PER_PIXEL[self.images]))

    def _stamp_of(self, opened: CheckedSlide) -> str:
        settings = self.settings() | opened.view.settings | _earlier_settings(opened)
        return stamp_of(settings, opened.view.slide.skip_bad_tiles)

    def _write_images(
        self, folder: Path, source: SlideTiles, rows: Rows, pool: Pool, tick: Tick | None
    ) -> dict[str, list[str]]:
        """Write the images, if any are wanted, and return the table's column of their paths."""
        if (kind := self.images) is None:
            return {}
        corners = rows[["x", "y"]].tolist()
        paths = {(x, y): image_path(x, y, kind) for x, y in corners}
        item_spec = self.tiler.item_spec

        def write(source: SlideTiles, batch: list[tuple[int, int]]) -> None:
            for x, y in batch:
                image = Image.fromarray(source.read(x, y, item_spec, epoch=0)["rgb"])
                image.save(folder / paths[x, y], **_ENCODING[kind])

        (folder / IMAGES).mkdir()
        todo = list(paths)
        batches = [todo[at : at + IMAGES_PER_TASK] for at in range(0, len(todo), IMAGES_PER_TASK)]
        pool.map(write, source, batches, meter(tick, batches, lambda b: len(b) * item_spec.size**2))
        return {"image": [paths[corner] for corner in corners]}


def _earlier_settings(opened: CheckedSlide) -> dict[str, object]:
    rows = opened.rows
    return {
        "fit": opened.fit,
        "result": opened.result and opened.result.header.settings,
        "coords": None if rows is None else hashlib.sha256(rows.tobytes()).hexdigest(),
    }
