"""The report of one slide."""

import numpy as np

from wsiproc.outputs.result import Result
from wsiproc.outputs.scene import Scene, fitted
from wsiproc.reports.findings import OCTAVES, Place, places, score_histogram
from wsiproc.reports.pages import render
from wsiproc.reports.pictures import crop, overview
from wsiproc.slides.slide import Slide

#: The overview's longer side and its area. They keep a page under 5 MB even if all is noise.
OVERVIEW_SIDE, OVERVIEW_AREA = 1600, 1.3e6
PANEL_SIDE = 640


def slide_page(name: str, result: Result, slide: Slide | None) -> str:
    size, small = fitted(result, OVERVIEW_SIDE, OVERVIEW_AREA), fitted(result, PANEL_SIDE)
    scene = Scene.whole(result, max(size))
    # Coarse masks are sampled, not averaged, so an overlay needs several mask pixels per pixel.
    masks = Scene.whole(result, 2 * max(size))
    picture, true_colour = overview(scene, size, slide)
    return render(
        "slide.html",
        name=name,
        result=result,
        overview=picture,
        true_colour=true_colour,
        has_slide=slide is not None,
        overlays=[(layer, masks.overlay(layer, size)) for layer in masks.labels()],
        scale_bar=result.mpp and _scale_bar(result.mpp * result.shapes[0][1]),
        stains=[scene.stain(i, small) for i in (0, 1)] if scene.holds("concentrations") else [],
        score=scene.score(small) if scene.holds("score") else None,
        crops=[_crop(result, place, slide) for place in places(masks)],
        histogram=_histogram(scene) if scene.holds("score") else None,
    )


def _crop(result: Result, place: Place, slide: Slide | None) -> dict[str, object]:
    scene, (height, width) = Scene(result, 0, place.box), result.shapes[0]
    x, y = np.add(result.origin, np.multiply(place.box[:2], result.downsample)).round().astype(int)
    return {
        "layer": place.layer,
        "picture": crop(scene, slide),
        "overlay": scene.overlay(place.layer, place.box[2:]),
        "x": x,
        "y": y,
        "left": (place.box.x + place.box.width / 2) / width,
        "top": (place.box.y + place.box.height / 2) / height,
    }


def _histogram(scene: Scene) -> dict[str, object] | None:
    """Stacked bars, and the ticks below them, in shares of the chart's width and height."""
    counts = score_histogram(scene)
    tops = np.cumsum([*counts.values()], axis=0)
    if not (total := tops[-1].sum()):
        return None
    tallest, span = tops.max(), OCTAVES[-1] - OCTAVES[0]
    threshold = scene.result.fit.threshold
    decades = 10 ** (np.round(np.log10(threshold)) + np.arange(-3, 4))
    ticks = (np.log2(decades / threshold) - OCTAVES[0]) / span
    return {
        "pixels": total,
        "tallest": tallest / total,
        "width": 1 / tops.shape[1],
        "series": {
            name: [(top / tallest, count / tallest) for top, count in zip(upper, own, strict=True)]
            for (name, own), upper in zip(counts.items(), tops, strict=True)
            if own.any()
        },
        "threshold": -OCTAVES[0] / span,
        "ticks": {score: x for score, x in zip(decades, ticks, strict=True) if 0.03 < x < 0.95},
    }


def _scale_bar(width_um: float) -> tuple[str, float]:
    """A round length of up to a fifth of the width, and its share of the width."""
    decade = 10 ** np.floor(np.log10(width_um / 5))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= width_um / 4.999)
    return f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm", length / width_um
