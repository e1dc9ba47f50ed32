"""`run`: concentrations, anomaly score and masks into a store."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from wsiproc.core import options as declared
from wsiproc.core.arrays import Mask, Pixels
from wsiproc.core.declaring import documented
from wsiproc.core.files import PathLike
from wsiproc.core.jit import kernel
from wsiproc.core.layers import AREAS, DRAWN, LABELS, OUTSIDE, SECTION
from wsiproc.core.options import Blood, Method, Ngff, Progress
from wsiproc.engine.cohort import run_cohort, run_one
from wsiproc.engine.executors import DaskClient, open_pool
from wsiproc.engine.job import Prepared
from wsiproc.engine.operation import Operation, Tile
from wsiproc.engine.pool import Pool
from wsiproc.engine.records import Record
from wsiproc.fitting.documents import to_document
from wsiproc.fitting.model import Fit
from wsiproc.fitting.pixel_maps import Coefficients, map_pixels
from wsiproc.fitting.settings import GlassLike, StainsLike
from wsiproc.outputs.header import CONCENTRATION_STEP, SCORE_STEPS_PER_THRESHOLD, Channel, Header
from wsiproc.outputs.layout import IMAGE, Planes
from wsiproc.outputs.result import Result, open_result
from wsiproc.outputs.summary import Summary, summarize_areas, summarize_fit
from wsiproc.sampling.survey import survey
from wsiproc.slides.discovery import Slides
from wsiproc.slides.slide import SlideLike, View, apply_marks
from wsiproc.stains.density import WHITE, to_rgb
from wsiproc.verbs.layer_job import LayerJob

#: Compressed bytes for each pixel of tissue, with the pyramid, as measured on real slides.
IMAGE_BYTES, MASK_BYTES = {"concentrations": 2.8, "score": 1.3}, 0.2


@documented(*declared.RUN)
def run(
    slide: SlideLike,
    output: PathLike,
    *,
    outputs: str | Sequence[str] | None = None,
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
    """Write a slide's concentrations, anomaly score and masks to an OME-Zarr store.

    Calling it again resumes an unfinished store, repairs a damaged one, and keeps a whole one.

    Args:
        slide: A path, a `Slide` or a `(y, x, 3)` uint8 array.
        output: A path or an fsspec URL that ends in `.zarr`.
    """
    keywords = locals()
    job = RunJob.of(keywords, maps=declared.MapOptions.of(keywords))
    with open_pool(keywords) as pool:
        run_one(job, slide, output, pool, keywords)
    return open_result(output)


@documented(*declared.RUN, declared.CohortOptions)
def run_many(
    slides: Slides,
    output: PathLike,
    *,
    outputs: str | Sequence[str] | None = None,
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
    """`run` each slide into a folder, with a `summary.csv`. One bad slide does not stop the rest.

    Args:
        slides: Paths, slides, arrays, folders and CSV lists.
        output: A folder or an fsspec URL.
    """
    keywords = locals()
    job = RunJob.of(keywords, maps=declared.MapOptions.of(keywords))
    with open_pool(keywords) as pool:
        return run_cohort(job, slides, output, pool, keywords)


@dataclass(frozen=True, kw_only=True)
class RunJob(LayerJob):
    maps: declared.MapOptions

    def settings(self) -> dict[str, object]:
        return self.settings_with("maps", self.maps)

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        rate = sum(IMAGE_BYTES.get(name, MASK_BYTES) for name in self.maps.outputs)
        return int(self.decoded_pixels(view, pool) * rate)

    def prepare(self, view: View, earlier: Header | None, pool: Pool) -> Prepared:
        surveyed = survey(view, pool)
        fit, warnings = self.fit(view, surveyed, earlier, pool)
        assert fit is not None
        header = Header(
            content="maps",
            ngff=self.zarr.ngff,
            pyramid=view.pyramid,
            outputs=self.maps.outputs,
            channels=_channels(fit, self.maps.outputs),
            model=to_document("fit", fit),
        )
        return Prepared(header, self.needs(view, surveyed), warnings)

    def operation(self, view: View, header: Header) -> Operation:
        fit, layers = header.fit(), (*header.outputs, *[IMAGE] * (not header.masks_only))
        assert fit is not None
        coefficients = fit.coefficients(CONCENTRATION_STEP, _score_step(fit))
        return MapOperation(coefficients, view=view, layers=layers)

    def summarize(self, header: Header, counts: Counter[str]) -> Summary:
        pixels = {name: counts[name] for name in LABELS}
        classified = sum(pixels[name] for name, label in DRAWN.items() if label.layer == "classes")
        pixels["glass"] = header.pyramid.box(0).area - classified
        empty = [] if any(pixels[name] for name in SECTION) else ["no tissue found"]
        return summarize_fit(header.fit(), empty) | summarize_areas(header.pyramid, pixels)


@dataclass(frozen=True)
class MapOperation(Operation):
    """Concentrations and score as scaled int16, and the masks."""

    coefficients: Coefficients

    def __call__(self, tile: Tile) -> Planes:
        x, y, width, height = tile.box
        stains, scores = 2 * ("concentrations" in self.layers), int("score" in self.layers)
        image = np.empty((stains + scores, height, width), np.int16)
        classes, anomaly = np.empty((2, 1, height, width), np.uint8)
        score = image[-1] if scores else np.empty((0, 0), np.int16)
        map_pixels(tile.rgb, x, y, self.coefficients, image[:stains], score, classes[0], anomaly[0])
        apply_marks(tile.marks, classes, anomaly, image)
        return {IMAGE: image, "classes": classes, "anomaly": anomaly}

    def count(self, planes: Planes, counts: Counter[str]) -> None:
        for name, label in AREAS.items():
            counts[name] += _count(planes[label.layer].ravel(), np.uint8(label.value))

    def mark(self, outside: Mask) -> Planes:
        return {"classes": outside[None] * np.uint8(OUTSIDE)}


@kernel
def _count(values: Pixels, wanted: np.uint8) -> int:
    total = 0
    for start in range(0, len(values), 2**15):
        part, found = values[start : start + 2**15], np.uint16(0)  # Narrow sums vectorise widely.
        for i in range(len(part)):
            found = np.uint16(found + np.uint16(part[i] == wanted))
        total += int(found)
    return total


def _score_step(fit: Fit) -> float:
    return fit.threshold / SCORE_STEPS_PER_THRESHOLD


def _channels(fit: Fit, outputs: tuple[str, ...]) -> tuple[Channel, ...]:
    channels = []
    if "concentrations" in outputs:
        colours = to_rgb(fit.stain_matrix.T * 1.5, WHITE)
        for name, (r, g, b), top in zip(
            fit.stain_names, colours.tolist(), fit.profile.maxima, strict=True
        ):
            channels.append(
                Channel(name, CONCENTRATION_STEP, (r, g, b), round(top / CONCENTRATION_STEP))
            )
    if "score" in outputs:
        window = 4 * SCORE_STEPS_PER_THRESHOLD
        channels.append(Channel("anomaly score", _score_step(fit), (255, 215, 0), window))
    if channels:
        return tuple(channels)
    brightest = max(label.value for label in AREAS.values() if label.layer == outputs[0])
    return (Channel(outputs[0], 1.0, (255, 255, 255), brightest),)
