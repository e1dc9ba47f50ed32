"""The templates, and the filters that they use."""

import base64
import io
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike
from PIL import Image

from wsiproc.core.layers import AREAS, DRAWN, SECTION, SHARES
from wsiproc.core.version import VERSION
from wsiproc.fitting.model import stain_title
from wsiproc.stains.density import WHITE, to_rgb
from wsiproc.stains.vectors import TITLES


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def image_url(image: Image.Image) -> str:
    """Overlays, which have a palette, as PNG; all else as JPEG."""
    format = "png" if image.mode == "P" else "jpeg"
    buffer = io.BytesIO()
    image.save(buffer, format, **({"quality": 82, "optimize": True} if format == "jpeg" else {}))
    return data_url(buffer.getvalue(), f"image/{format}")


def _css_colour(rgb: ArrayLike) -> str:
    return "#" + bytes(np.rint(rgb).astype(np.uint8)).hex()


def _stain_colour(vector: ArrayLike, amount: float = 1.5) -> str:
    """The CSS colour of an amount of a stain on white."""
    return _css_colour(to_rgb(amount * np.asarray(vector), WHITE))


def _figure(value: float) -> str:
    """Three significant digits, never with an exponent."""
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("wsiproc.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "version": VERSION,
        "LABELS": DRAWN,
        "AREAS": AREAS,
        "SECTION": SECTION,
        "SHARES": SHARES,
        "STAIN_TYPES": TITLES,
    }
    environment.filters |= {
        "url": image_url,
        "figure": _figure,
        "percent": _percent,
        "css": _css_colour,
        "stain_css": _stain_colour,
        "stain_title": stain_title,
    }
    return environment
