"""Checks of the values that users pass. Each takes the value's name, for its message."""

import os
from collections.abc import Collection, Iterable
from numbers import Integral, Real

from wsiproc.core.errors import UsageError


def choose(name: str, value: object, choices: Collection[str]) -> str:
    text = str(value) if isinstance(value, float) else value  # As in `ngff=0.5`.
    if not (isinstance(text, str) and text in choices):
        raise UsageError(f"{name} cannot be {value!r}; choose from {', '.join(choices)}")
    return text


def choose_several(name: str, values: object, choices: Collection[str]) -> tuple[str, ...]:
    """Return one or more `choices`, given as a list or with commas, in their usual order."""
    if isinstance(values, str):
        values = [value.strip() for value in values.split(",")]
    given = list(values) if isinstance(values, Iterable) else [values]
    chosen = {choose(name, value, choices) for value in given or [""]}
    return tuple(choice for choice in choices if choice in chosen)


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def whole_number(name: str, value: object, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and lowest <= int(value) <= highest
    ):
        raise UsageError(f"{name} must be a whole number from {lowest} to {highest}, not {value!r}")
    return int(value)


def number(name: str, value: object, lowest: float, under: float = float("inf")) -> float:
    if not (isinstance(value, Real) and lowest <= float(value) < under):
        limit = f" and under {under}" * (under < float("inf"))
        raise UsageError(f"{name} must be at least {lowest}{limit}, not {value!r}")
    return float(value)


def positive(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise UsageError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def share(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise UsageError(f"{name} must be from 0 to 1, not {value!r}")
    return float(value)


def file_path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} must be the path of a file, not {value!r:.80}")
    return os.fspath(value)


def level_or_mpp(level: int | None, mpp: float | None) -> None:
    if level is not None and mpp is not None:
        raise UsageError("give a level or an mpp, not both")
