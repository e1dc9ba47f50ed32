"""What `run` and `normalize` do to one chunk."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Pixels
from wsiproc.core.geometry import Box
from wsiproc.core.jit import kernel
from wsiproc.core.options import Output
from wsiproc.fitting.pixel_maps import Coefficients, map_pixels
from wsiproc.masks.classes import BLOOD, INK, NAMES, OUTSIDE, TISSUE, UNREADABLE
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.outputs.layout import IMAGE, Planes
from wsiproc.slides.view import View, apply_marks


@dataclass(frozen=True)
class MapKernel:
    """Concentrations and score as scaled int16, and the masks. Counts each class but glass."""

    view: View
    coefficients: Coefficients
    outputs: tuple[Output, ...]

    def __call__(self, box: Box, decode: bool, counts: Counter[str]) -> Planes:
        planes = self._map(box, counts) if decode else self._mark(box, counts)
        return {
            name: array
            for name, array in planes.items()
            if name in self.outputs or (name == IMAGE and len(array))
        }

    def _map(self, box: Box, counts: Counter[str]) -> Planes:
        rgb, marks = self.view.read_marked(box)
        stains, scores = 2 * ("concentrations" in self.outputs), int("score" in self.outputs)
        image = np.empty((stains + scores, box.height, box.width), np.int16)
        classes, anomaly = np.empty((2, 1, box.height, box.width), np.uint8)
        score = image[-1] if scores else np.empty((0, 0), np.int16)
        map_pixels(
            rgb, box.x, box.y, self.coefficients, image[:stains], score, classes[0], anomaly[0]
        )
        apply_marks(marks, classes, anomaly, image)
        for value in (TISSUE, BLOOD, INK, *(() if marks is None else (OUTSIDE, UNREADABLE))):
            counts[NAMES[value]] += _count(classes.ravel(), np.uint8(value))
        counts["anomaly"] += _count(anomaly.ravel(), np.uint8(1))
        return {IMAGE: image, "classes": classes, "anomaly": anomaly}

    def _mark(self, box: Box, counts: Counter[str]) -> Planes:
        """A chunk that is glass or outside the ROI, without decoding it."""
        outside = self.view.outside(box)
        if outside is None or not outside.any():
            return {}
        counts[NAMES[OUTSIDE]] += int(np.count_nonzero(outside))
        return {"classes": outside[None] * np.uint8(OUTSIDE)}


@dataclass(frozen=True)
class ColourKernel:
    view: View
    normalizer: Normalizer

    def __call__(self, box: Box, decode: bool, counts: Counter[str]) -> Planes:
        rgb, marks = self.view.read_marked(box)
        if marks is not None:
            counts[NAMES[UNREADABLE]] += int(np.count_nonzero(marks))
        return {IMAGE: self.normalizer(rgb).transpose(2, 0, 1)}


@kernel
def _count(values: Pixels, wanted: np.uint8) -> int:
    total = 0
    for start in range(0, len(values), 2**15):
        part, found = values[start : start + 2**15], np.uint16(0)  # Narrow sums vectorise widely.
        for i in range(len(part)):
            found = np.uint16(found + np.uint16(part[i] == wanted))
        total += int(found)
    return total
