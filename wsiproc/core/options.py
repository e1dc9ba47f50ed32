"""The option values that the command line and the Python API share. Light to import."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Literal, get_args

from wsiproc.core.errors import UsageError

Method = Literal["bksvd", "macenko", "vahadane", "ruifrok"]
NormalizeMethod = Literal[
    "palette", "bksvd", "macenko", "vahadane", "ruifrok", "reinhard", "linpict"
]
StainType = Literal["he", "hdab", "other"]
Blood = Literal["auto", "calibrated", "published", "off"]
Output = Literal["concentrations", "score", "classes", "anomaly"]
Ngff = Literal["0.4", "0.5"]
ImageFormat = Literal["tiff", "ome.tiff", "zarr", "png", "jpg"]
Compression = Literal["jpeg", "lossless"]

OUTPUTS: tuple[Output, ...] = get_args(Output)
MAX_SERIES = 999_999


def choose(name: str, value: Any, choices: Any) -> Any:
    """Return `value` if the `Literal` type `choices` allows it."""
    if value not in get_args(choices):
        raise UsageError(f"{name} cannot be {value!r}; choose from {', '.join(get_args(choices))}")
    return value


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and lowest <= int(value) <= highest
    ):
        raise UsageError(f"{name} must be a whole number from {lowest} to {highest}, not {value!r}")
    return int(value)


def share(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise UsageError(f"{name} must be from 0 to 1, not {value!r}")
    return float(value)


def level_or_mpp(level: int | None, mpp: float | None) -> None:
    if level is not None and mpp is not None:
        raise UsageError("give a level or an mpp, not both")


def choose_several(name: str, values: str | Sequence[str], choices: Any) -> tuple[Any, ...]:
    """Return one or more `choices`, given as a list or with commas, in their usual order."""
    given = [value.strip() for value in values.split(",")] if isinstance(values, str) else values
    chosen = {choose(name, value, choices) for value in given or [""]}
    return tuple(choice for choice in get_args(choices) if choice in chosen)
