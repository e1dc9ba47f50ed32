"""`wsiproc tiles` for one slide: a folder with its table, its fit and, on request, its images."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from wsiproc.engine.job import Job, Outcome
from wsiproc.engine.pool import Pool
from wsiproc.engine.reading import view_settings
from wsiproc.engine.runner import Tick
from wsiproc.outputs.layout import Pyramid
from wsiproc.outputs.stamps import stamp_of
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
from wsiproc.slides.view import View
from wsiproc.tiling.earlier_work import Given
from wsiproc.tiling.slide_tiles import Source
from wsiproc.tiling.table import Rows, full_table, table_csv
from wsiproc.tiling.tiler import Opened, Recipe

TileFormat = Literal["png", "jpg"]

#: PNG at its fastest level, and JPEG with colour at full resolution: stains are told by colour.
_ENCODING: dict[str, dict[str, Any]] = {
    "png": {"compress_level": 1},
    "jpg": {"quality": 95, "subsampling": 0},
}
BYTES_PER_PIXEL = {"png": 2.2, "jpg": 0.7, None: 0}
BYTES_PER_ROW = 100
IMAGES_PER_TASK = 64


@dataclass(frozen=True, kw_only=True)
class TileJob(Job):
    formats = (ENDING,)
    recipe: Recipe
    images: TileFormat | None
    givens: Mapping[str, Given]  #: By output.

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        opened = self.recipe.open(view, self.givens[output])
        stamp = self._stamp_of(opened)
        if is_written(Path(output), stamp, self.overwrite):
            return Outcome(True, Summary())
        source, rows = self.recipe.prepare(opened, pool, tick)
        with whole_folder(Path(output), stamp, self.overwrite) as folder:
            images = self._write_images(folder, source, rows, pool, tick)
            table = full_table(rows, [source.view], self.recipe.grid.size)
            (folder / TABLE_FILE).write_bytes(table_csv(table, [source.name], **images))
            if source.fit is not None:
                source.fit.save(folder / FIT_FILE)
            view.slide.check_unchanged()
        fitted = Summary() if source.fit is None else summarize_fit(source.fit)
        found = Summary(tiles=len(rows), warnings=list(source.warnings))
        return Outcome(False, fitted | summarize_size(Pyramid.of(view)) | found)

    def is_done(self, view: View, output: str) -> bool:
        stamp = self._stamp_of(self.recipe.open(view, self.givens[output]))
        return is_written(Path(output), stamp, self.overwrite)

    def inputs(self, output: str) -> tuple[str, ...]:
        return self.givens[output].paths

    def settings(self) -> dict[str, Any]:
        recipe = self.recipe
        return {
            "content": "tiles",
            **vars(recipe.grid),
            **{name: x if x is None else float(x) for name, x in vars(recipe.filters).items()},
            "fitting": recipe.settings,
            "target": recipe.goal_identity,
            "images": self.images,
        }

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        grid, rows = self.recipe.grid, self.recipe.open(view, self.givens[output]).rows
        if rows is None:
            side = view.chunk // 2
            squares = survey(view, pool).tissue & view.squares_in_roi(side)
            count = int(squares.sum() * (side / grid.stride) ** 2)
        else:
            count = len(rows)
        return int(count * (BYTES_PER_ROW + grid.size**2 * BYTES_PER_PIXEL[self.images]))

    def _stamp_of(self, opened: Opened) -> str:
        settings = self.settings() | view_settings(opened.view) | _given_settings(opened)
        return stamp_of(settings, opened.view.slide.skip_bad_tiles)

    def _write_images(
        self, folder: Path, source: Source, rows: Rows, pool: Pool, tick: Tick | None
    ) -> dict[str, list[str]]:
        """Returns the table's column of their paths, if there are any."""
        if (kind := self.images) is None:
            return {}
        corners = rows[["x", "y"]].tolist()
        paths = {(x, y): image_path(x, y, kind) for x, y in corners}
        serving = self.recipe.serving
        done: list[int] = []

        def write(source: Source, batch: list[tuple[int, int]]) -> None:
            for x, y in batch:
                image = Image.fromarray(source.read(x, y, serving, epoch=0)["rgb"])
                image.save(folder / paths[x, y], **_ENCODING[kind])
            done.append(len(batch))
            if tick is not None:
                tick(sum(done) * serving.size**2, len(paths) * serving.size**2)

        (folder / IMAGES).mkdir()
        todo = list(paths)
        starts = range(0, len(todo), IMAGES_PER_TASK)
        pool.map(write, source, [todo[start : start + IMAGES_PER_TASK] for start in starts])
        return {"image": [paths[corner] for corner in corners]}


def _given_settings(opened: Opened) -> dict[str, Any]:
    rows = opened.rows
    return {
        "fit": opened.fit,
        "result": opened.result and opened.result.header.settings,
        "coords": None if rows is None else hashlib.sha256(rows.tobytes()).hexdigest(),
    }
