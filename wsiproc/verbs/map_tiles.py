"""`map_tiles`: a user's function on every tile of a slide, into a store."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

import numpy as np

from wsiproc.core import options as declared
from wsiproc.core.arrays import Array
from wsiproc.core.declaring import Keywords, documented
from wsiproc.core.errors import FunctionError
from wsiproc.core.files import PathLike
from wsiproc.core.layers import Layer
from wsiproc.core.options import Blood, Method, Ngff, Progress
from wsiproc.engine.cohort import run_cohort, run_one
from wsiproc.engine.executors import DaskClient, open_pool
from wsiproc.engine.job import Prepared
from wsiproc.engine.operation import Operation, Tile
from wsiproc.engine.plan import DECODE
from wsiproc.engine.pool import Pool
from wsiproc.engine.records import Record
from wsiproc.engine.user_function import TileFunction, UserFunction, user_function
from wsiproc.fitting.documents import to_document
from wsiproc.fitting.model import Fit
from wsiproc.fitting.settings import GlassLike, StainsLike
from wsiproc.outputs.header import Channel, Header, root_dtype, root_layers
from wsiproc.outputs.layout import IMAGE, Planes
from wsiproc.outputs.result import Result, open_result
from wsiproc.outputs.summary import Summary, summarize_fit, summarize_size
from wsiproc.sampling.saved import FITTING
from wsiproc.sampling.survey import survey
from wsiproc.slides.discovery import Slides
from wsiproc.slides.slide import SlideLike, View
from wsiproc.tiling.slide_tiles import tile_arrays
from wsiproc.verbs.layer_job import LayerJob

#: The colours that viewers give the channels, in turn.
COLOURS = ((255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (255, 0, 255), (0, 255, 255))


@documented(*declared.MAP_TILES)
def map_tiles(
    function: TileFunction,
    slide: SlideLike,
    output: PathLike,
    *,
    halo: int = 0,
    inputs: str | Sequence[str] = "rgb",
    keep_glass: bool = False,
    fit: Fit | PathLike | None = None,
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
    ngff: Ngff | None = None,
    overwrite: bool = False,
    block_size: int | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: PathLike | None = None,
    client: DaskClient | None = None,
) -> Result:
    """Call a function on every tile of a slide, and write its arrays to an OME-Zarr store.

    Tiles of bare glass are skipped and read as zeros. Calling it again resumes, repairs or keeps
    the store, as `run` does, unless the function has changed. `Result.layer` reads the arrays.

    Args:
        function: Takes a dict like an item of `tiles`: the `inputs` with the `halo` around them,
            and the level-0 `x` and `y` of their corner. The halo stops at the image's edge.
            Returns a dict of `(y, x)` or `(y, x, c)` arrays of the same height and width.
            Several threads call it at once.
        slide: A path, a `Slide` or a `(y, x, 3)` uint8 array.
        output: A path or an fsspec URL that ends in `.zarr`.

    Raises:
        FunctionError: The function raised an exception, or returned something else.
    """
    keywords = locals()
    with _job(function, keywords) as (job, pool):
        run_one(job, slide, output, pool, keywords)
    return open_result(output)


@documented(*declared.MAP_TILES, declared.CohortOptions)
def map_tiles_many(
    function: TileFunction,
    slides: Slides,
    output: PathLike,
    *,
    halo: int = 0,
    inputs: str | Sequence[str] = "rgb",
    keep_glass: bool = False,
    fit: Fit | PathLike | None = None,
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
    ngff: Ngff | None = None,
    overwrite: bool = False,
    block_size: int | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: PathLike | None = None,
    client: DaskClient | None = None,
    shard: str | tuple[int, int] | None = None,
    dry_run: bool = False,
    on_record: Callable[[Record], object] | None = None,
) -> list[Record]:
    """`map_tiles` over each slide and into a folder, as `run_many` runs them."""
    keywords = locals()
    with _job(function, keywords) as (job, pool):
        return run_cohort(job, slides, output, pool, keywords)


@contextmanager
def _job(function: TileFunction, keywords: Keywords) -> Iterator[tuple[FunctionJob, Pool]]:
    options = declared.FunctionOptions.of(keywords)
    is_fitted = options.inputs != ("rgb",) or any(
        keywords[n] is not None for n in (*FITTING, "fit")
    )
    is_remote = keywords["scheduler"] is not None or keywords["client"] is not None
    # The pool closes first, so that no thread is still in the function when it is hashed again.
    with user_function(function, is_remote) as known, open_pool(keywords) as pool:
        job = FunctionJob.of(keywords, function=known, options=options)
        yield job if is_fitted else replace(job, fitting=None), pool


@dataclass(frozen=True, kw_only=True)
class FunctionJob(LayerJob):
    function: UserFunction
    options: declared.FunctionOptions

    def settings(self) -> dict[str, object]:
        return self.settings_with("layers", self.options) | {"function": self.function.identity}

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        """The size before compression, of which nothing is known."""
        header, needs, _ = pool.on_one_worker(partial(self.prepare, view, None))
        rate = sum(np.dtype(each.dtype).itemsize * (each.channels or 1) for each in header.layers)
        return int(view.box.area * np.mean(needs == DECODE) * rate * 4 / 3)

    def prepare(self, view: View, earlier: Header | None, pool: Pool) -> Prepared:
        """Call the function on one tile, which is mostly tissue if any is, to learn its layers."""
        surveyed = survey(view, pool)
        fit, warnings = self.fit(view, surveyed, earlier, pool)
        needs = self.needs(view, surveyed, self.options.halo)
        if earlier is not None:
            return Prepared(earlier, needs, warnings)
        tissue = np.pad(surveyed.tissue, [(0, size % 2) for size in surveyed.tissue.shape])
        merit = (1 + tissue.reshape(len(needs), 2, -1, 2).sum(axis=(1, 3))) * (needs == DECODE)
        best = np.argwhere(merit == merit.max()).tolist()
        operation = self._operation(view, fit, ())
        arrays = operation.arrays(operation.read(view.pyramid.chunk_box(0, *best[len(best) // 2])))
        header = Header(
            content="layers",
            ngff=self.zarr.ngff,
            pyramid=view.pyramid,
            outputs=tuple(layer.name for layer in arrays),
            channels=_channels(arrays),
            model=to_document("fit", fit) if fit else {},
            layers=tuple(arrays),
        )
        return Prepared(header, needs, warnings)

    def operation(self, view: View, header: Header) -> Operation:
        return self._operation(view, header.fit(), header.layers)

    def summarize(self, header: Header, counts: Counter[str]) -> Summary:
        return summarize_fit(header.fit()) | summarize_size(header.pyramid)

    def _operation(self, view: View, fit: Fit | None, layers: Sequence[Layer]) -> FunctionOperation:
        stored, options = (IMAGE, *(layer.name for layer in layers)), self.options
        return FunctionOperation(
            self.function, options.inputs, fit, layers, view=view, halo=options.halo, layers=stored
        )


@dataclass(frozen=True)
class FunctionOperation(Operation):
    function: UserFunction
    inputs: Sequence[str]
    fit: Fit | None
    expected: Sequence[Layer]  #: What the function gave on its first tile; empty until then.

    def __call__(self, tile: Tile) -> Planes:
        arrays = self.arrays(tile)
        planes = {
            layer.name: arrays[layer][None].astype(layer.mask_dtype, copy=False)
            for layer in self.expected
            if layer.is_mask
        }
        images = [_planes(arrays[layer]) for layer in self.expected if not layer.is_mask]
        if images:
            dtype = root_dtype(self.expected)
            joined = np.concatenate(images, dtype=dtype) if len(images) > 1 else images[0]
            planes[IMAGE] = joined.astype(dtype, copy=False)
        if tile.marks is None:
            return planes
        marked = tile.marks[tile.box.within(tile.frame)] != 0
        return {name: np.where(marked, 0, array) for name, array in planes.items()}

    def arrays(self, tile: Tile) -> dict[Layer, Array]:
        """What the function returns for a tile, checked."""
        inputs = tile_arrays(tile.rgb, tile.marks, tile.frame, self.fit, self.inputs)
        window, (x, y) = tile.box.within(tile.frame), self.view.to_level0(*tile.box[:2])
        item = {name: np.ascontiguousarray(array[window]) for name, array in inputs.items()}
        where = f"{self.view.slide.name}: on the tile at x={x}, y={y}, the function"
        cause = None
        try:
            found = self.function.function({**item, "x": x, "y": y, "slide": 0})
            pairs = found.items() if isinstance(found, Mapping) else ()
            arrays = {name: np.asarray(value) for name, value in pairs}
        except Exception as error:
            message = f"{where} raised {type(error).__name__} ({error})"
            cause = self.function.sendable(error)
        if cause is not None:  # Raised out here, or the original would travel as its context.
            raise FunctionError(message) from cause
        if not arrays:
            raise FunctionError(f"{where} returned no dict of arrays; return {{'name': array}}")
        layers = {_layer(name, array, tile, where): array for name, array in arrays.items()}
        if len({layer.name.lower() for layer in layers}) < len(layers):
            raise FunctionError(f"{where} returned names that differ only in case; rename one")
        if self.expected and layers.keys() != set(self.expected):
            here, there = (", ".join(map(_describe, each)) for each in (layers, self.expected))
            raise FunctionError(
                f"{where} returned {here}, but elsewhere {there}; "
                "return the same names, dtypes and channels for every tile"
            )
        return layers


def _layer(name: object, array: Array, tile: Tile, where: str) -> Layer:
    _, _, width, height = tile.box
    try:
        if array.shape[:2] != (height, width) or array.ndim > 3:
            raise ValueError(
                f"its shape is {list(array.shape)}, and must be [{height}, {width}] or "
                f"[{height}, {width}, c]; leave the halo on"
            )
        return Layer(name if isinstance(name, str) else "", array.dtype.name, *array.shape[2:])
    except ValueError as error:
        raise FunctionError(f"{where} returned the layer {name!r}, but {error}") from None


def _planes(array: Array) -> Array:
    return np.atleast_3d(array).transpose(2, 0, 1)


def _describe(layer: Layer) -> str:
    return f"{layer.name} as {layer.dtype}" + f" x {layer.channels}" * bool(layer.channels)


def _channels(arrays: Mapping[Layer, Array]) -> tuple[Channel, ...]:
    """The root image's. Viewers show the largest value of this one tile at full brightness."""
    planes = [
        (layer.name + f" {index}" * bool(layer.channels), plane)
        for layer in root_layers(list(arrays))
        for index, plane in enumerate(_planes(arrays[layer]))
    ]
    colours = cycle(COLOURS if len(planes) > 1 else [(255, 255, 255)])
    return tuple(
        Channel(name, 1.0, colour, float(plane[np.isfinite(plane)].max(initial=0)) or 1)
        for (name, plane), colour in zip(planes, colours, strict=False)
    )
