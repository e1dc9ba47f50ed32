"""`run` for one slide: concentrations, score and masks into a store."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.options import Ngff, Output
from wsiproc.engine.job import Outcome, Prepared, PyramidJob
from wsiproc.engine.plan import DECODE, MARK, SKIP
from wsiproc.engine.pool import Pool
from wsiproc.engine.runner import Tick
from wsiproc.fitting.documents import from_document, to_document
from wsiproc.fitting.model import Fit
from wsiproc.fitting.settings import FitSettings
from wsiproc.masks.classes import GLASS, INK, NAMES
from wsiproc.outputs.header import (
    CONCENTRATION_STEP,
    SCORE_STEPS_PER_THRESHOLD,
    Channel,
    Header,
    digest,
)
from wsiproc.outputs.layout import Pyramid
from wsiproc.outputs.summary import Summary, summarize_areas, summarize_fit
from wsiproc.sampling.slide_fits import fit_views, mismatches
from wsiproc.sampling.survey import Survey, survey
from wsiproc.slides.view import View
from wsiproc.stains.density import WHITE, to_rgb
from wsiproc.verbs.kernels import MapKernel

#: Compressed bytes for each pixel of tissue, with the pyramid, as measured on real slides.
BYTES_PER_PIXEL = {"concentrations": 2.8, "score": 1.3, "classes": 0.2, "anomaly": 0.2}


@dataclass(frozen=True, kw_only=True)
class RunJob(PyramidJob):
    formats = ("zarr",)
    fitting: FitSettings | Fit
    outputs: tuple[Output, ...]
    ngff: Ngff
    keep_glass: bool

    def __call__(self, view: View, output: str, pool: Pool, tick: Tick | None) -> Outcome:
        return self.write_store(view, output, pool, tick)

    def settings(self) -> dict[str, Any]:
        fitting = self.fitting
        return {
            "content": "maps",
            **({"fit": digest(fitting)} if isinstance(fitting, Fit) else vars(fitting)),
            "outputs": self.outputs,
            "ngff": self.ngff,
            "keep_glass": self.keep_glass,
        }

    def estimate(self, view: View, output: str, pool: Pool) -> int:
        needs = self._needs(view, pool.on_one_worker(partial(survey, view)))
        pixels = view.box.area * np.mean(needs == DECODE)
        return int(pixels * sum(BYTES_PER_PIXEL[name] for name in self.outputs))

    def prepare(self, view: View, earlier: Header | None, pool: Pool) -> Prepared:
        surveyed = survey(view, pool)
        if isinstance(self.fitting, Fit):
            fit, warnings = self.fitting, mismatches(self.fitting, view, surveyed)
        elif earlier is not None:
            fit, warnings = _fit_of(earlier), []
        else:
            fit, warnings = fit_views([view], self.fitting, pool, surveyed), []
        header = Header(
            content="maps",
            ngff=self.ngff,
            pyramid=Pyramid.of(view),
            outputs=self.outputs,
            channels=_channels(fit, self.outputs),
            model=to_document("fit", fit),
        )
        return Prepared(header, self._needs(view, surveyed), warnings)

    def kernel(self, view: View, header: Header) -> MapKernel:
        fit = _fit_of(header)
        return MapKernel(view, fit.coefficients(CONCENTRATION_STEP, _score_step(fit)), self.outputs)

    def summarize(self, header: Header, counts: Counter[str]) -> Summary:
        pixels = {name: counts[name] for name in NAMES.values()}
        pixels[NAMES[GLASS]] = header.pyramid.box(0).area - sum(pixels.values())
        areas = summarize_areas(header.pyramid, pixels | {"anomaly": counts["anomaly"]})
        empty = [] if pixels["tissue"] or pixels["blood"] else ["no tissue found"]
        return summarize_fit(_fit_of(header), empty) | areas

    def _needs(self, view: View, surveyed: Survey) -> NDArray[np.uint8]:
        decoded = (surveyed.chunks() | self.keep_glass) & view.squares_in_roi(view.chunk)
        return np.where(decoded, DECODE, SKIP if view.roi is None else MARK).astype(np.uint8)


def _fit_of(header: Header) -> Fit:
    return from_document("fit", header.model, Fit, "the store")


def _score_step(fit: Fit) -> float:
    return fit.threshold / SCORE_STEPS_PER_THRESHOLD


def _channels(fit: Fit, outputs: tuple[Output, ...]) -> tuple[Channel, ...]:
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
    mask = Channel(outputs[0], 1.0, (255, 255, 255), INK if outputs[0] == "classes" else 1)
    return tuple(channels or [mask])
