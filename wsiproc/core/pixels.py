"""The one check of the pixel arrays that users pass in."""

import sys

import numpy as np

from wsiproc.core.arrays import AnyArray, Pixels
from wsiproc.core.errors import UsageError
from wsiproc.core.jit import kernel


def is_dask(array: object) -> bool:
    """Whether `array` is a dask array, without the cost of importing dask."""
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def check_pixels(rgb: AnyArray) -> AnyArray:
    """Return `rgb` as `(..., y, x, 3 or 4)` uint8, NumPy or dask, or raise a `UsageError`."""
    if getattr(rgb, "mode", "RGB") not in ("RGB", "RGBA"):  # A Pillow image: CMYK is not RGBA.
        rgb = rgb.convert("RGBA" if rgb.has_transparency_data else "RGB")
    array = rgb if is_dask(rgb) else np.asarray(rgb)
    if is_dask(array) and np.isnan(array.shape).any():
        raise UsageError("the dask array's size is unknown; call compute_chunk_sizes() on it first")
    if array.ndim >= 3 and array.shape[-1] not in (3, 4) and array.shape[-3] in (3, 4):
        raise UsageError(
            f"pixels of shape {array.shape} have their channels first; "
            "pass np.moveaxis(rgb, -3, -1)"
        )
    if array.ndim < 3 or array.shape[-1] not in (3, 4):
        raise UsageError(f"pixels must have the shape (..., y, x, 3), not {array.shape}")
    if array.dtype != np.uint8:
        raise UsageError(
            f"pixels must be uint8, not {array.dtype}; scale them to 0-255 and convert, "
            "for example with skimage.util.img_as_ubyte"
        )
    return array


def opaque(pixels: Pixels) -> Pixels:
    """Contiguous RGB, with anything transparent laid on white."""
    if pixels.shape[-1] == 3:
        return np.ascontiguousarray(pixels)
    rgba, rgb = pixels.ravel(), np.empty((*pixels.shape[:-1], 3), np.uint8)
    rgba.flags.writeable = False  # Else numba would compile again for read-only input.
    _lay_on_white(rgba, rgb.ravel())
    return rgb


@kernel
def _lay_on_white(rgba: Pixels, rgb: Pixels) -> None:
    for i in range(len(rgb) // 3):
        for c in range(3):
            shade = np.uint16((255 - rgba[4 * i + c]) * rgba[4 * i + 3] + 127)
            rgb[3 * i + c] = 255 - shade // np.uint16(255)
