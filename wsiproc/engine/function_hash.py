"""A hash of a user's function that changes whenever its results could.

It covers the function's code and all that the code refers to: defaults, enclosed and global values,
and the user's other functions, classes and modules. An installed library counts by its version.
Comments, line numbers and file names do not count, nor does a file that the function reads.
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
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
from xxhash import xxh3_128

_PLAIN = (type(None), type(...), bool, int, float, complex, str)
#: The locks, queues and open files of these modules are taken to have no say in a result.
_STATELESS = ("_thread", "threading", "queue", "_queue", "multiprocessing")


class FunctionHash:
    def __init__(self, function: object) -> None:
        self.modules: set[ModuleType] = set()  #: The user's own, which the function draws on.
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
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, ModuleType):
            is_own = self._is_own(value.__name__)
            yield Path(value.__file__ or "").read_bytes() if is_own else _release(value.__name__)
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif _top(kind.__module__) == "numba" and hasattr(value, "py_func"):
            yield value.py_func, getattr(value, "targetoptions", None)
        elif _top(kind.__module__) == "torch" and hasattr(value, "detach"):
            yield value.detach().cpu().numpy()  # A pickled tensor holds its address in memory.
        elif isinstance(value, weakref.ref):
            yield value()
        elif kind.__module__ == "_io" and hasattr(value, "name"):
            yield value.name
        elif _top(kind.__module__) not in _STATELESS:
            yield from self._pickled(value)

    def _function(self, function: FunctionType) -> Iterator[object]:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        is_own = self._is_own(module)
        yield (code, vars(function)) if is_own else (_release(module), code.co_qualname)
        if not (is_own or function.__closure__):  # A library's closure may wrap a user's function.
            return
        steps = [step for each in _codes(code) for step in dis.get_instructions(each)]
        names = sorted({name for each in _codes(code) for name in each.co_names})
        used: list[object] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is not set yet.
                used.append(cell.cell_contents)
        package, source = function.__globals__.get("__package__"), ""
        for step in steps if is_own else ():
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                used.append(function.__globals__.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                used.extend(self._imported(source := step.argval, package))
            elif step.opname == "IMPORT_FROM":  # It may name a module of a package.
                used.extend(self._imported(f"{source}.{step.argval}".lstrip("."), package))
        for value in used:
            yield from self._members(value, names, ())

    def _members(
        self, value: object, names: list[str], above: tuple[object, ...]
    ) -> Iterator[object]:
        """A value; or of a user's module, the members that a function's code names."""
        if not (isinstance(value, ModuleType) and self._is_own(value.__name__)):
            yield value
        elif value not in above:
            for name in (name for name in names if name in vars(value)):
                yield from self._members(vars(value)[name], names, (*above, value))

    def _imported(self, name: str, package: str | None) -> Iterator[ModuleType]:
        """The user's modules that an import inside a function may mean. No library is loaded."""
        for full in [name, *([f"{package}.{name}".rstrip(".")] if package else [])]:
            with suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(_top(full))
                if self._is_own_file(full, _location(spec)):
                    yield importlib.import_module(full)

    def _class(self, kind: type) -> Iterator[object]:
        yield kind.__qualname__
        if not self._is_own(kind.__module__):
            yield _release(kind.__module__)
            return
        yield kind.__bases__
        for name, member in vars(kind).items():  # Python adds notes of its own under such names.
            is_method = isinstance(member, FunctionType) and "annotate" not in name
            if is_method or not name.startswith(("__", "_abc_")):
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
        module = sys.modules.get(name)
        if module is not None and name != "__main__":
            if not self._is_own_file(
                name, vars(module).get("__file__") or _location(vars(module).get("__spec__"))
            ):
                return False
            self.modules.add(module)
        return _top(name) not in sys.stdlib_module_names - {"__main__"}

    def _is_own_file(self, name: str, file: str | None) -> bool:
        if file is None or _top(name) in ("wsiproc", *sys.stdlib_module_names):
            return False
        is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
        is_python = file.startswith(sysconfig.get_path("stdlib"))
        return _top(name) == self._package or not (is_installed or is_python)


def _top(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _location(spec: ModuleSpec | None) -> str | None:
    """A module's file, or the folder of a package that has no `__init__.py`."""
    if spec is None or spec.has_location:
        return spec.origin if spec else None
    return next(iter(spec.submodule_search_locations or ()), None)


def _release(module: str) -> tuple[str, str]:
    return module, str(getattr(sys.modules.get(_top(module)), "__dict__", {}).get("__version__"))


def _codes(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
