"""A user's function, with the identity by which its output is known, and its way to a worker."""

import importlib
import io
import logging
import pickle
import secrets
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from wsiproc.core.errors import UsageError
from wsiproc.engine.function_hash import FunctionHash, file_of, is_installed

#: Takes a dict of arrays and numbers, and returns a dict of arrays.
type TileFunction = Callable[[dict[str, Any]], object]
#: A function may change its own state, as by loading a model at its first call. It is then still
#: the same function, so this leads from its hash after a run to its hash before.
_hash_before: dict[str, str] = {}
_registering = threading.Lock()


class UserFunction:
    def __init__(self, function: TileFunction, identity: str, parcel: _Parcel | None) -> None:
        self.function, self.identity, self._parcel = function, identity, parcel

    @cached_property
    def function(self) -> TileFunction:
        """Unpickled at the first call, so that a scheduler need not import what it uses."""
        return _unpack(self._parcel)

    def sendable(self, error: Exception) -> Exception:
        """The function's exception; or its traceback as text, if a worker cannot send it back."""
        try:
            if self._parcel is not None:
                pickle.loads(cloudpickle.dumps(error))
        except Exception:
            return RuntimeError("".join(traceback.format_exception(error)))
        return error

    def __getstate__(self) -> dict[str, object]:
        return {"identity": self.identity, "_parcel": self._parcel}


@contextmanager
def user_function(function: TileFunction, is_remote: bool) -> Iterator[UserFunction]:
    """Identify a function for the length of a run."""
    if not callable(function):
        raise UsageError(f"the first argument must be a function of a tile, not {function!r}")
    found = FunctionHash(function)
    if found.opaque:
        logging.getLogger("wsiproc").warning(
            "the function refers to a %s, whose changes cannot be seen, so no later call will "
            "resume or keep its output; create that value inside a cached function",
            found.opaque[0],
        )
    identity = _hash_before.get(found.value, found.value)
    try:
        yield UserFunction(function, identity, _pack(function, found) if is_remote else None)
    finally:
        _hash_before[FunctionHash(function).value] = identity


class _Parcel(NamedTuple):
    pickled: bytes
    code: tuple[tuple[str, str], ...]  #: Of each module that a worker must import for itself.
    token: str  #: A worker keeps the function, and what it has cached, for one run only.


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        """Send a cached function's code, which would go by its name; and a new lock for a lock."""
        if isinstance(value, type(_unpack)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, threading.Lock | type(threading.RLock())):
            return threading.Lock if isinstance(value, threading.Lock) else threading.RLock, ()
        return super().reducer_override(value)


def _pack(function: TileFunction, found: FunctionHash) -> _Parcel:
    """Send the user's own code along, since a worker may lack it or have an older form loaded."""
    loose = {module for module in found.modules if not is_installed(file_of(module))}
    with _registering, ExitStack() as registered:
        for module in loose:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(pickled := io.BytesIO()).dump(function)
        except Exception as error:
            raise UsageError(
                f"the function cannot be sent to a cluster ({error}); create that value inside "
                "a function that has functools.cache"
            ) from error
    imported = found.modules if found.imports_own else found.modules - loose
    code = tuple((module.__name__, _code_of(module)) for module in imported)
    return _Parcel(pickled.getvalue(), code, secrets.token_hex(8))


@lru_cache(maxsize=1)
def _unpack(parcel: _Parcel) -> TileFunction:
    for name, code in parcel.code:
        if _code_of(importlib.import_module(name)) != code:
            raise ImportError(f"this worker's {name} is not the client's; restart the workers")
    return pickle.loads(parcel.pickled)


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _code_of(module: ModuleType) -> str:
    """A hash of a loaded module's functions, methods, numbers and text, but of no other state."""
    values = [value for name, value in sorted(vars(module).items()) if not name.startswith("__")]
    classes = [v for v in values if isinstance(v, type) and v.__module__ == module.__name__]
    methods = [value for kind in classes for value in vars(kind).values()]
    functions = (getattr(value, "__wrapped__", value) for value in (*values, *methods))
    code = [function.__code__ for function in functions if isinstance(function, FunctionType)]
    return FunctionHash((code, [v for v in values if isinstance(v, int | float | str)])).value
