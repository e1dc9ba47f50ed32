"""How an option is declared, and what follows from that: its check and its place in `help()`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import (
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from wsiproc.core.checks import choose, flag
from wsiproc.core.errors import UsageError

#: The arguments of a public call by name. None stands for one that was not given.
type Keywords = Mapping[str, object]


class Option(NamedTuple):
    help: str
    check: Callable[[str, object], object] | None
    default: str  #: As the help shows it; empty if there is none to show.
    metavar: str | None  #: What the command line calls its value. Empty: Python only.
    kind: object = object  #: Its type, without None.
    panel: str = ""


def option(
    default: object,
    help: str,
    check: Callable[[str, object], object] | None = None,
    shown: str | None = None,
    metavar: str | None = None,
) -> Any:  # As for `dataclasses.field`, the annotation gives the type.
    """Declare a field of `Options`. A `bool` or a `Literal` needs no check."""
    shown = shown or ("" if default is None or default is False else str(default))
    return field(default=default, metadata={"option": Option(help, check, shown, metavar)})


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True)
class Options:
    """A frozen group of options. Its `vars` go into the identity of any output that it changes."""

    panel: ClassVar[str] = ""  #: Its heading in a command's help.

    def __init_subclass__(cls, panel: str | None = None) -> None:
        cls.panel = panel or cls.panel
        dataclass(cls, frozen=True, kw_only=True)

    @classmethod
    def of(cls, keywords: Keywords) -> Self:
        """The checked values of this group's options, with defaults for those not given."""
        values = {}
        for name, declared in options_of(cls).items():
            if (value := keywords.get(name)) is None:
                continue
            if declared.kind is bool:
                value = flag(name, value)
            elif get_origin(declared.kind) is Literal:
                value = choose(name, value, get_args(declared.kind))
            values[name] = declared.check(name, value) if declared.check else value
        return cls(**values)


def options_of(*groups: type[Options]) -> dict[str, Option]:
    """The options by name. A later group's declaration replaces an earlier one."""
    return {
        each.name: each.metadata["option"]._replace(kind=_without_none(each.type), panel=g.panel)
        for g in groups
        for each in fields(g)
        if each.metadata
    }


def documented[Function: Callable[..., object]](
    *groups: type[Options],
) -> Callable[[Function], Function]:
    """Add the help of these options to the docstring of a public call that takes them."""

    def decorate(call: Function) -> Function:
        lines = [
            f"    {name}: {each.help}" + f" Default: {each.default}." * bool(each.default)
            for name, each in options_of(*groups).items()
        ]
        call.__doc__ = "\n".join([inspect.getdoc(call) or "", "", "Keyword Args:", *lines])
        return call

    return decorate


def refuse_idle(keywords: Keywords, names: Iterable[str], reason: str) -> None:
    """Refuse the named options if they were given, since they could not change the result."""
    idle = [n for n in names if keywords.get(n) is not None and keywords[n] is not False]
    if idle:
        raise UsageError(f"{reason}; leave out {' and '.join(idle)}")


def _without_none(kind: object) -> object:
    rest = [part for part in get_args(kind) if part is not NoneType]
    return rest[0] if get_origin(kind) in (Union, UnionType) and len(rest) == 1 else kind
