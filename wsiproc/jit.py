"""The numba options of every kernel, and the cache that compiles each once per installation."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from wsiproc.errors import OutputError
from wsiproc.files import whole_file

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, inline: bool = False, nogil: bool = True) -> Function:
    """Compile `function` serially and without the GIL, so that dask owns the threads.

    There is no `fastmath`: it lets a loop's vector body and its scalar tail round differently,
    and a pixel would then depend on where its block ends. The cache does not notice edits to the
    code of other packages, so a kernel calls only kernels of its own.
    """
    compiled: Any = numba.njit(function, nogil=nogil, error_model="numpy", forceinline=inline)
    with suppress(RuntimeError):  # No writable cache folder: compile once in each process.
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def brief(function: Function) -> Function:
    """A `kernel` of microseconds, which keeps the GIL: winning it back would take longer."""
    return kernel(function, nogil=False)


def inlined(function: Function) -> Function:
    """A long `kernel` for one pixel. As a call it would keep its loop from being vectorised."""
    return kernel(function, inline=True)


@cache
def _stamps(package: Path) -> list[tuple[str, int, int]]:
    files = sorted((path.name, path.stat()) for path in package.glob("*.py"))
    return [(name, stat.st_mtime_ns, stat.st_size) for name, stat in files]


class _Cache(FunctionCache):
    """numba's cache, with each compiled form in a file that is named after all that decides it.

    numba's own numbers its files through a shared index. Two workers that compile at once, for
    other types or another processor, can take one number, and one then loads the other's code.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            saved = pickle.loads(self._path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # Compiled code needs only the runtime. numba would ready its whole compiler, and SciPy.
        rtsys.initialize(context)
        return self._impl.rebuild(context, saved)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            with suppress(OutputError), whole_file(self._path(signature, compiled.codegen)) as path:
                path.write_bytes(dumps(self._impl.reduce(compiled)))

    def _path(self, signature: Any, codegen: Any) -> Path:
        # Constants are compiled in, and some come from other files.
        names = self._py_func.__globals__
        constants = [
            (name, value) for name, value in names.items() if isinstance(value, (Number, tuple))
        ]
        source = _stamps(Path(self._py_func.__code__.co_filename).parent)
        key = repr((signature, codegen.magic_tuple(), numba.__version__, source, constants))
        name = f"{self._impl.filename_base}.{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"
        return Path(self.cache_path, name)
