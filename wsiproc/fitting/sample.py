"""The pixels that a fit sees."""

from dataclasses import dataclass

from wsiproc.core.arrays import Mask, Pixels, Triple


@dataclass(frozen=True)
class Sample:
    """A small image whole, or cells of the class grid drawn from a slide and laid side by side.

    Either way the class grid starts at the corner of `rgb`, so each pixel has the context that it
    has on the slide.
    """

    rgb: Pixels  #: `(y, x, 3)`, contiguous.
    background: Triple
    mpp: float | None = None
    valid: Mask | None = None  #: `(y, x)`: False outside the ROI and on padding.
    name: str = "the image"
    is_array: bool = False  #: Whether the caller passed an array, which may be in BGR order.
