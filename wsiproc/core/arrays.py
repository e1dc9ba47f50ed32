"""The types of the arrays that pass between packages."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Triple = tuple[float, float, float]
Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating]
Float32 = NDArray[np.float32]
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]
#: An array whose dtype is known only when the program runs.
Array = NDArray[Any]
#: A NumPy or a dask array. dask gives its operations no types.
type AnyArray = Any


class ImageArray(Protocol):
    """`(y, x, 3)` uint8 pixels: a NumPy or dask array, or anything else that NumPy converts."""

    def __array__(self) -> Array: ...
