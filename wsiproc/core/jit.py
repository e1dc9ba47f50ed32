"""The numba options of all compiled code, and a safe use of numba's cache.

Code is serial and releases the GIL, so that dask owns the threads. There is no `fastmath`: it lets
a loop's vector body and its scalar tail round differently, and a pixel would then depend on where
its block ends.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial, wraps
from numbers import Number
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding

_njit: Callable[..., Any] = partial(numba.njit, error_model="numpy")


def kernel[*Arguments, Value](
    function: Callable[[*Arguments], Value], nogil: bool = True
) -> Callable[[*Arguments], Value]:
    """Compile a function that Python calls with positional arguments, once per installation."""
    forms: dict[object, Callable[..., Value]] = {}

    @wraps(function)
    def call(*arguments: *Arguments) -> Value:
        if (form := forms.get(key := _type_of(arguments))) is None:
            types = tuple(map(numba.typeof, arguments))
            form = forms[key] = _compile(cast(FunctionType, function), types, nogil)
        return form(*arguments)

    return call


def brief[*Arguments, Value](
    function: Callable[[*Arguments], Value],
) -> Callable[[*Arguments], Value]:
    """A `kernel` that takes microseconds. It keeps the GIL, since regaining that takes longer."""
    return kernel(function, nogil=False)


def helper[*Arguments, Value](
    function: Callable[[*Arguments], Value],
) -> Callable[[*Arguments], Value]:
    """Compile a function into the kernels that call it, which must be of the same package."""
    return _njit(function)


def inlined[*Arguments, Value](
    function: Callable[[*Arguments], Value],
) -> Callable[[*Arguments], Value]:
    """A long `helper` for one pixel. As a call it would keep its loop from being vectorised."""
    return _njit(function, forceinline=True)


def _type_of(value: object) -> object:
    """Tells apart all that `numba.typeof` does, in a tenth of its time."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(_type_of, value)) if isinstance(value, tuple) else type(value)


@cache
def _compile(function: FunctionType, types: tuple[Hashable, ...], nogil: bool) -> FunctionType:
    """Load or compile one form of a kernel, under a name that no other form has.

    numba numbers the forms of one name through a shared index. Two workers that compile at once,
    for other types or processors, could take the same number and then load each other's code.
    numba also misses edits to other files, so the name covers those and the constants from them.
    """
    names = function.__globals__
    constants = [item for item in names.items() if isinstance(item[1], Number | tuple)]
    key = repr((types, constants, _environment(Path(function.__code__.co_filename).parent)))
    form = FunctionType(function.__code__, names)
    form.__qualname__ += f"_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    with suppress(RuntimeError, OSError):  # No writable cache: compile in each process.
        try:
            return _njit([types], cache=True, nogil=nogil)(form)
        except EOFError, pickle.UnpicklingError:  # A power cut has torn its files.
            _njit(form, cache=True).recompile()  # Empties its index.
            return _njit([types], cache=True, nogil=nogil)(form)
    return _njit([types], nogil=nogil)(form)


@cache
def _environment(package: Path) -> object:
    files = sorted((path.name, path.stat()) for path in package.glob("*.py"))
    return (
        [(name, status.st_mtime_ns, status.st_size) for name, status in files],
        [os.environ.get(name) for name in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")],
        (numba.__version__, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()),
    )
