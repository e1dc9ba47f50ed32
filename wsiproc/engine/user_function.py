"""A user's function, with the identity by which its output is known, and its way to a worker."""

import logging
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from types import ModuleType
from typing import Any

import cloudpickle

from wsiproc.core.errors import UsageError
from wsiproc.engine.function_hash import FunctionHash

#: Takes a dict of arrays and numbers, and returns a dict of arrays.
type TileFunction = Callable[[dict[str, Any]], object]
#: A function may change its own state, as by loading a model at its first call. It is then still
#: the same function, so this leads from its hash after a run to its hash before.
_hash_before: dict[str, str] = {}
_registering = threading.Lock()


class UserFunction:
    def __init__(self, function: TileFunction, identity: str, pickled: bytes) -> None:
        self.function, self.identity, self._pickled = function, identity, pickled

    @cached_property
    def function(self) -> TileFunction:
        """Unpickled at the first call, so that a scheduler need not import what it uses."""
        return pickle.loads(self._pickled)

    def __getstate__(self) -> dict[str, object]:
        return {"identity": self.identity, "_pickled": self._pickled}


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
        yield UserFunction(function, identity, _dump(function, found.modules) if is_remote else b"")
    finally:
        _hash_before[FunctionHash(function).value] = identity


def _dump(function: TileFunction, modules: set[ModuleType]) -> bytes:
    """Send the user's own code along if possible, since a worker may lack it or have it stale."""
    with _registering, ExitStack() as registered, suppress(Exception):
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(function)
    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        raise UsageError(
            f"the function cannot be sent to a cluster ({error}); create that value inside it"
        ) from error
