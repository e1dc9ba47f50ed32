"""From the declared options to the parameters of a command."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Literal, get_origin

import typer

from wsiproc.core.declaring import Option, Options, options_of

Command = Callable[..., None]
Slides = Annotated[
    list[str],
    typer.Argument(
        metavar="SLIDE...",
        help="Slides, images, folders (searched recursively) or CSV lists with a `path` column.",
    ),
]


def output_option(help: str) -> object:
    return typer.Option("--output", "-o", metavar="OUT", help=help)


def with_options(*groups: type[Options]) -> Callable[[Command], Command]:
    """Add the groups' options to a command, which receives those that were given as keywords."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        declared = {name: each for name, each in options_of(*groups).items() if each.metavar != ""}
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own]
        parameters += [_parameter(name, each) for name, each in declared.items()]

        @wraps(command)
        def call(**values: object) -> None:
            unset = [k for k in declared if values[k] is None or values[k] is False]
            command(**{name: value for name, value in values.items() if name not in unset})

        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


def _parameter(name: str, declared: Option) -> inspect.Parameter:
    """A flag for a bool. Any type but a number or a choice is taken as text."""
    kind = declared.kind
    if kind not in (bool, int, float) and get_origin(kind) is not Literal:
        kind = str
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=declared.help,
        rich_help_panel=declared.panel,
        show_default=declared.default or False,
        metavar=declared.metavar,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, option],
    )
