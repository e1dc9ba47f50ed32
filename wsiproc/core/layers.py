"""The layers of a result and the classes in its masks. Stores, tables and pages follow them."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

Colour = tuple[int, int, int]
#: A layer's name is also that of a folder, on any system.
LAYER_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
MAX_CHANNELS = 1024
#: A pixel's class depends only on its own cell of a fixed grid with this side.
CELL = 16


@dataclass(frozen=True)
class Layer:
    """One array of a result, as users get it."""

    name: str
    dtype: str
    channels: int | None = None  #: The length of its third axis, if it has one.

    def __post_init__(self) -> None:
        if not LAYER_NAME.fullmatch(self.name):
            raise ValueError("its name must be 1 to 64 letters, digits, _ or -, the first a letter")
        if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", self.dtype):
            raise ValueError(f"it must hold booleans, integers or floats, not {self.dtype}")
        if self.channels is not None and not 1 <= self.channels <= MAX_CHANNELS:
            raise ValueError(f"it must have 1 to {MAX_CHANNELS} channels, not {self.channels}")
        if self.dtype.endswith("int64") and not self.is_mask:
            raise ValueError("viewers read no channels of 64-bit integers; use int32 or floats")

    @property
    def is_mask(self) -> bool:
        """A mask is stored as a label image. Its coarser levels pick pixels and average none."""
        return self.channels is None and not self.dtype.startswith("float")

    @property
    def mask_dtype(self) -> str:
        """The dtype of its label image, which cannot hold booleans."""
        return "uint8" if self.dtype == "bool" else self.dtype


LAYERS = {
    layer.name: layer
    for layer in (
        Layer("concentrations", "float32", channels=2),
        Layer("score", "float32"),
        Layer("classes", "uint8"),
        Layer("anomaly", "bool"),
    )
}


class Label(NamedTuple):
    """The pixels that have one value in a mask."""

    name: str
    value: int
    #: `section` is part of the tissue section, and `foreign` lies on it. A `flag` may lie on
    #: either, and a `mark` tells why a pixel has no class.
    role: Literal["glass", "section", "foreign", "flag", "mark"]
    colour: Colour
    layer: str = "classes"
    page_colour: Colour | None = None  #: For where `colour` would not show on pink tissue.

    @property
    def shown(self) -> Colour:
        return self.page_colour or self.colour


LABELS: dict[str, Label] = {}


def _declare(label: Label) -> int:
    LABELS[label.name] = label
    return label.value


GLASS = _declare(Label("glass", 0, "glass", (255, 255, 255)))
TISSUE = _declare(Label("tissue", 1, "section", (60, 180, 75)))
BLOOD = _declare(Label("blood", 2, "section", (255, 215, 0)))
INK = _declare(Label("ink", 3, "foreign", (0, 110, 255)))
OUTSIDE = _declare(Label("outside", 254, "mark", (128, 128, 128)))
UNREADABLE = _declare(Label("unreadable", 255, "mark", (255, 0, 255)))
ANOMALY = _declare(Label("anomaly", 1, "flag", (255, 64, 64), "anomaly", (0, 200, 210)))


def _having(*roles: str) -> dict[str, Label]:
    return {name: label for name, label in LABELS.items() if label.role in roles}


SECTION = _having("section")
#: The classes that a fit finds on the glass.
FOUND = _having("section", "foreign")
#: The labels that have an area in summaries, a share in tile tables and outlines in exports.
AREAS = _having("section", "foreign", "flag")
#: The labels that have a colour in viewers and on pages.
DRAWN = _having("section", "foreign", "flag", "mark")
#: The labels that have a share in summaries, each with the classes that it is a share of.
SHARES = {name: SECTION if name in SECTION else FOUND for name in AREAS if name != "tissue"}
