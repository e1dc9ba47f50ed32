"""Captioned pictures side by side, as Jupyter shows a slide, a fit or a result."""

import io
from collections.abc import Sequence

from PIL import Image

PANEL_SIDE, MARGIN, CAPTION = 440, 12, 24
TEXT, PAPER = "#1f2430", "#ffffff"


def sheet_png(panels: Sequence[tuple[str, Image.Image]], columns: int = 1) -> bytes:
    """A grid of pictures of one size, each under its caption."""
    from PIL import ImageDraw, ImageFont

    font = ImageFont.load_default(14)
    width = max(max(image.width, int(font.getlength(text))) for text, image in panels) + MARGIN
    height = panels[0][1].height + CAPTION + MARGIN
    rows = -(-len(panels) // columns)
    sheet = Image.new("RGB", (MARGIN + columns * width, MARGIN + rows * height), PAPER)
    for index, (caption, image) in enumerate(panels):
        x, y = MARGIN + index % columns * width, MARGIN + index // columns * height
        ImageDraw.Draw(sheet).text((x, y), caption, TEXT, font)
        sheet.paste(image, (x, y + CAPTION))
    sheet.save(content := io.BytesIO(), "png")
    return content.getvalue()
