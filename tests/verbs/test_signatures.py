"""The declared options, the signatures, `help()` and the commands agree."""

import inspect
import re
from typing import get_type_hints

import pytest
import typer

import wsiproc
from wsiproc.cli.commands import app
from wsiproc.core import options as declared
from wsiproc.core.declaring import options_of
from wsiproc.core.options import CohortOptions, FolderFormatOptions, OpenOptions, ReplaceOptions

GROUPS = {
    "open_slide": [OpenOptions],
    "fit": declared.FIT,
    "fit_many": [*declared.FIT, ReplaceOptions, CohortOptions],
    "fit_normalizer": declared.NORMALIZER,
    "run": declared.RUN,
    "run_many": [*declared.RUN, CohortOptions],
    "normalize": declared.NORMALIZE,
    "normalize_many": [*declared.NORMALIZE, FolderFormatOptions, CohortOptions],
    "map_tiles": declared.MAP_TILES,
    "map_tiles_many": [*declared.MAP_TILES, CohortOptions],
    "tiles": declared.TILES,
    "write_tiles": [*declared.WRITE_TILES, CohortOptions],
    "export": declared.EXPORT,
}
CALLS = [name for name in wsiproc.__all__ if inspect.isfunction(getattr(wsiproc, name))]
#: Each command's verb, and the flags that it has besides the verb's options.
COMMANDS = {
    "info": ("open_slide", {"as_json"}),
    "fit": ("fit_many", {"pool"}),
    "run": ("run_many", set()),
    "normalize": ("normalize_many", set()),
    "tiles": ("write_tiles", {"format"}),
    "export": ("export", set()),
    "report": ("report", set()),
    "check": ("check", set()),
}


def optional(name):
    parameters = inspect.signature(getattr(wsiproc, name)).parameters.values()
    return {each.name: each for each in parameters if each.default is not each.empty}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_names_types_and_describes_each_option(name):
    call = getattr(wsiproc, name)
    parameters = inspect.signature(call).parameters
    assert set(get_type_hints(call)) == {*parameters, "return"}
    assert all(
        each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) for each in parameters.values()
    )
    for option, parameter in optional(name).items():
        assert parameter.kind is parameter.KEYWORD_ONLY or option in ("target", "size")
        assert re.search(rf"^ +{option}: \S", call.__doc__, re.M), option


@pytest.mark.parametrize("name", GROUPS)
def test_a_signature_has_exactly_the_declared_options_and_defaults(name):
    taken = {key: each.default for key, each in optional(name).items() if key != "images"}
    assert taken.keys() == options_of(*GROUPS[name]).keys()
    assert all(group.of(taken) == group() for group in GROUPS[name])


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_exactly_the_options_of_its_verb(name):
    commands, (verb, own) = typer.main.get_command(app).commands, COMMANDS[name]
    assert commands.keys() == {*COMMANDS, "demo"}
    flags = {each.name for each in commands[name].params if each.param_type_name == "option"}
    python_only = {"client", "progress", "on_record", "on_checked"}
    assert flags - {"output"} == (optional(verb).keys() - python_only) | own
