"""Running a colour map over the arrays that users pass in."""

from collections.abc import Callable
from functools import partial

import numpy as np

from wsiproc.core.arrays import AnyArray, Pixels
from wsiproc.core.pixels import check_pixels, is_dask

#: Called as `fill(rgb, out, *arguments)`. Both arrays are flat, with their channels interleaved.
Fill = Callable[..., None]


def recolor(rgb: AnyArray, fill: Fill, *arguments: object) -> AnyArray:
    """A new array like `rgb`, NumPy or dask, with each colour mapped and any alpha kept."""
    pixels = check_pixels(rgb)
    if is_dask(pixels):
        block = partial(_recolor, fill=fill, arguments=arguments)
        return pixels.rechunk({-1: -1}).map_blocks(block, meta=np.empty((0,) * pixels.ndim, "u1"))
    return _recolor(pixels, fill, arguments)


def _recolor(pixels: Pixels, fill: Fill, arguments: tuple[object, ...]) -> Pixels:
    flat = pixels[..., :3].ravel()
    flat.flags.writeable = False  # Else numba would compile each kernel again for read-only input.
    out = np.empty((*pixels.shape[:-1], 3), np.uint8)
    fill(flat, out.ravel(), *arguments)
    return out if pixels.shape[-1] == 3 else np.concatenate([out, pixels[..., 3:]], axis=-1)
