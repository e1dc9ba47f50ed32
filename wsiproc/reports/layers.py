"""The masks that can be drawn or exported."""

from typing import NamedTuple

from wsiproc.core.options import Output
from wsiproc.masks.classes import COLOURS, NAMES


class Layer(NamedTuple):
    """The pixels that have one value in a stored mask."""

    name: str
    output: Output
    value: int
    colour: tuple[int, int, int]


LAYERS = {
    layer.name: layer
    for layer in (
        *(Layer(NAMES[value], "classes", value, colour) for value, colour in COLOURS.items()),
        Layer("anomaly", "anomaly", 1, (0, 200, 210)),
    )
}


def stain_title(name: str) -> str:
    """A stain's name as QuPath and pathologists write it."""
    return "DAB" if name == "dab" else name.replace("_", " ").capitalize()
