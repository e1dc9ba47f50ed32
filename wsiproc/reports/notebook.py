"""The pictures that Jupyter shows for a slide, a fit and a result."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wsiproc.fitting.model import Fit
from wsiproc.outputs.result import Result
from wsiproc.outputs.scene import Scene, encode, fitted
from wsiproc.reports.layers import stain_title
from wsiproc.slides.slide import Slide
from wsiproc.stains.density import to_rgb

SLIDE_SIDE, PANEL_SIDE = 640, 440
MARGIN, CAPTION = 12, 24
TEXT, PAPER = "#1f2430", "#ffffff"

Panel = tuple[str, Image.Image]


def slide_png(slide: Slide) -> bytes:
    """A thumbnail of the scanned bounds, under the slide's size and resolution."""
    resolution = "resolution unknown" if slide.mpp is None else f"{slide.mpp:.4g} microns per pixel"
    caption = f"{slide.levels[0].width:,} x {slide.levels[0].height:,} px, {resolution}"
    return _sheet([(caption, Image.fromarray(slide.thumbnail(SLIDE_SIDE)))], columns=1)


def fit_png(fit: Fit) -> bytes:
    """Each stain from the slide's glass to its 99th percentile, with its vector; then the glass."""
    panels = []
    for name, vector, top in zip(
        fit.stain_names, fit.stain_matrix.T, fit.profile.maxima, strict=True
    ):
        ramp = to_rgb(np.linspace(0, top, PANEL_SIDE)[None, :, None] * vector, fit.background)
        caption = f"{stain_title(name)}   " + "  ".join(f"{part:.3f}" for part in vector)
        panels.append((caption, Image.fromarray(ramp).resize((PANEL_SIDE, 32))))
    glass = tuple(round(part) for part in fit.background)
    caption = "Glass   {}  {}  {}".format(*glass) + f"      ({fit.method})"
    return _sheet([*panels, (caption, Image.new("RGB", (PANEL_SIDE, 32), glass))], columns=1)


def result_png(result: Result) -> bytes:
    """The slide with blood and ink marked, and the stains and the score, as far as it has them."""
    size = fitted(result, PANEL_SIDE)
    scene = Scene.whole(result, 2 * max(size))
    picture, keys = scene.picture(size).convert("RGBA"), []
    for layer in scene.layers():
        if layer.name != "tissue" and (layer.name != "anomaly" or not scene.holds("classes")):
            picture.alpha_composite(scene.overlay(layer, size).convert("RGBA"))
            if (share := result.summary.get(f"{layer.name}_share")) is not None:
                keys.append(f"{layer.name} {share:.1%}")
    panels = [(", ".join(["Overview", *keys]), picture)]
    if scene.holds("score"):
        panels.append(("Anomaly score", scene.score(size)))
    if scene.holds("concentrations"):
        names = map(stain_title, result.fit.stain_names)
        panels += [(name, scene.stain(index, size)) for index, name in enumerate(names)]
    return _sheet(panels, columns=min(len(panels), 2))


def _sheet(panels: list[Panel], columns: int) -> bytes:
    """Captioned pictures of one size in a grid, as PNG."""
    font = ImageFont.load_default(14)
    width = max(max(image.width, int(font.getlength(text))) for text, image in panels) + MARGIN
    height = panels[0][1].height + CAPTION + MARGIN
    rows = -(-len(panels) // columns)
    sheet = Image.new("RGB", (MARGIN + columns * width, MARGIN + rows * height), PAPER)
    for index, (caption, image) in enumerate(panels):
        x, y = MARGIN + index % columns * width, MARGIN + index // columns * height
        ImageDraw.Draw(sheet).text((x, y), caption, TEXT, font)
        sheet.paste(image, (x, y + CAPTION))
    return encode(sheet, "png")
