"""A hash of a user's function that changes whenever its results could.

It covers the function's code and all that the code refers to: defaults, enclosed and global values,
and the user's other functions, classes and modules. An installed library counts by its version.
Comments and file names do not count, nor does a file that the function reads.
"""

import copyreg
import dis
import importlib
import importlib.util
import secrets
import sys
import sysconfig
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial, partialmethod
from importlib import metadata
from importlib.machinery import ModuleSpec
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
from xxhash import xxh3_128

_PLAIN = (type(None), type(...), bool, int, float, complex, str)
#: The locks, queues and open files of these modules are taken to have no say in a result.
_STATELESS = ("_thread", "threading", "queue", "_queue", "multiprocessing")
#: NumPy's shared generator, to which each of SciPy's distributions refers.
_GLOBAL_RANDOM = getattr(np.random.random, "__self__", None)


class FunctionHash:
    def __init__(self, function: object) -> None:
        self.modules: set[ModuleType] = set()  #: The user's own, which the function draws on.
        self.imports_own = False  #: Whether some of them are imported only when it is called.
        self.opaque: list[str] = []  #: The types of values that cannot be read. Each counts as new.
        self._known: dict[int, tuple[bytes, object]] = {}
        root = function
        while isinstance(root, partial):
            root = root.func
        #: The function's own package is followed even if it is installed.
        self._package = _top(root.__module__) if isinstance(root, FunctionType) else None
        self.value = self._hash(function).hex()

    def _hash(self, value: object) -> bytes:
        if type(value) in _PLAIN:
            return xxh3_128(ascii(value).encode()).digest()
        if type(value) in (bytes, bytearray):
            return xxh3_128(value).digest()  # type: ignore[arg-type]
        if id(value) not in self._known:
            self._known[id(value)] = b"circular", value  # Holding it keeps its id from reuse.
            try:
                parts = b"".join(map(self._hash, self._parts(value)))
            except Exception:  # Objects refuse pickling with errors of every type.
                self.opaque.append(type(value).__name__)
                parts = secrets.token_bytes(16)
            self._known[id(value)] = xxh3_128(type(value).__name__.encode() + parts).digest(), value
        return self._known[id(value)][0]

    def _parts(self, value: object) -> Iterator[object]:
        """The simpler values that together decide this one."""
        kind = type(value)
        if isinstance(value, tuple | list | Mapping) and kind.__module__ == "builtins":
            yield from value.items() if isinstance(value, Mapping) else value
        elif isinstance(value, set | frozenset):  # Its order differs between processes.
            yield from sorted(map(self._hash, value))
        elif isinstance(value, np.ndarray) and not (
            value.dtype.hasobject or hasattr(value, "mask")
        ):
            yield (
                str(value.dtype),
                value.shape,
                xxh3_128(value.ravel().view(np.uint8).data).digest(),
            )
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
            yield value.co_varnames, value.co_argcount, value.co_kwonlyargcount, value.co_flags
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, ModuleType):
            if self._is_own(value.__name__):
                yield from (item for item in sorted(vars(value).items()) if item[0][:2] != "__")
            else:
                yield value.__name__, _release(_top(value.__name__))
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif _top(kind.__module__) == "numba" and hasattr(value, "py_func"):
            yield value.py_func, getattr(value, "targetoptions", None)
        elif _top(kind.__module__) == "torch" and hasattr(value, "detach"):
            tensor = value.detach().cpu()  # Pickled, it would hold its address in memory.
            yield (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
        elif isinstance(value, weakref.ref):
            yield value()
        elif kind.__module__ == "_io" and hasattr(value, "name"):
            yield value.name
        elif isinstance(value, np.ufunc) and value.__name__.endswith("(vectorized)"):
            raise TypeError("`frompyfunc` hides its function")
        elif _top(kind.__module__) not in _STATELESS and value is not _GLOBAL_RANDOM:
            yield from self._pickled(value)

    def _function(self, function: FunctionType) -> Iterator[object]:
        code, names = function.__code__, function.__globals__
        is_own = self._is_own(module := names.get("__name__", ""))
        yield (code, vars(function)) if is_own else (module, _release(_top(module)), code.co_name)
        if is_own or function.__closure__:  # A library's closure may wrap a user's function.
            yield function.__defaults__, function.__kwdefaults__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is not set yet.
                yield cell.cell_contents
        steps = [step for each in _codes(code) for step in dis.get_instructions(each)] * is_own
        source = ""
        for step, after in pairwise(step for step in steps if step.opname != "EXTENDED_ARG"):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                value = names.get(step.argval)
                is_module = isinstance(value, ModuleType) and self._is_own(value.__name__)
                # Of a module that is only asked for one member, the others do not count.
                is_member = is_module and after.opname == "LOAD_ATTR"
                yield getattr(value, after.argval, None) if is_member else value
            elif step.opname == "IMPORT_NAME":
                yield from self._imported(source := step.argval, names.get("__package__"))
            elif step.opname == "IMPORT_FROM":  # It may name a module of a package.
                name = f"{source}.{step.argval}".lstrip(".")
                yield from self._imported(name, names.get("__package__"))

    def _imported(self, name: str, package: str | None) -> Iterator[object]:
        """What an import inside a function may mean. No library is loaded."""
        for full in [name, *([f"{package}.{name}".rstrip(".")] if package else [])]:
            with suppress(ImportError, ValueError):
                if not self._is_own_file(full, _location(importlib.util.find_spec(_top(full)))):
                    yield _release(_top(full))
                    continue
                yield importlib.import_module(full)
                self.imports_own = True

    def _class(self, kind: type) -> Iterator[object]:
        yield kind.__qualname__
        if not self._is_own(kind.__module__):
            yield kind.__module__, _release(_top(kind.__module__))
            return
        yield kind.__bases__
        for name, member in vars(kind).items():  # Python adds notes of its own under such names.
            is_method = callable(member) or isinstance(member, classmethod | partialmethod)
            if (is_method and "annotate" not in name) or not name.startswith(("__", "_abc_")):
                yield name, member

    def _pickled(self, value: object) -> Iterator[object]:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # A global name, such as that of a cached function.
            yield reduced, getattr(value, "__wrapped__", None)
        else:
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)

    def _is_own(self, name: str) -> bool:
        """Whether a module is the user's, as a script and a notebook are."""
        if (module := sys.modules.get(name)) is None or name == "__main__":
            return _top(name) not in sys.stdlib_module_names - {"__main__"}
        if is_own := self._is_own_file(name, file_of(module)):
            self.modules.add(module)
        return is_own

    def _is_own_file(self, name: str, file: str | None) -> bool:
        if file is None or _top(name) == "wsiproc":
            return False
        if is_installed(file):
            return _top(name) == self._package
        return not file.startswith(
            (sysconfig.get_path("stdlib"), str(Path(sys.base_prefix, "DLLs")))
        )


def is_installed(file: str | None) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(file or "").parts))


def file_of(module: ModuleType) -> str | None:
    return vars(module).get("__file__") or _location(vars(module).get("__spec__"))


def _top(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _location(spec: ModuleSpec | None) -> str | None:
    """A module's file, or the folder of a package that has no `__init__.py`."""
    if spec is None or spec.has_location:
        return spec.origin if spec else None
    return next(iter(spec.submodule_search_locations or ()), None)


@cache
def _release(package: str) -> str | None:
    """The installed version of a library, whether or not it is loaded."""
    if not package or package in sys.stdlib_module_names:
        return None
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return " ".join(map(metadata.version, sorted(_distributions().get(package, ()))))


_distributions = cache(metadata.packages_distributions)  # It reads every library's list of files.


def _codes(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
