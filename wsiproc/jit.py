"""The numba options of every kernel, in one place."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` serially and without the GIL, so that dask owns the threads.

    There is no `fastmath`: it lets a loop's vector body and its scalar tail round differently,
    and a pixel would then depend on where its block ends. Numba's disk cache does not notice
    edits in other files, so a kernel calls only kernels of its own module.
    """
    try:
        compiled = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # No writable cache folder: compile once in each process.
        compiled = numba.njit(function, nogil=True, error_model="numpy")
    return cast(Function, compiled)
