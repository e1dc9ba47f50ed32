"""The failures that a user can expect. Each message names the cause and the remedy.

What a library or a file says goes in parentheses, which are left out of any message that is saved.
"""

import os
import re


def without_private(message: str, *paths: str | None) -> str:
    """A message as a file may hold it: without these paths, any other, or a library's words."""
    given = [path for path in paths if path]
    spellings = {*given, *map(os.path.abspath, given), *map(os.path.realpath, given)}
    for path in sorted(spellings, key=len, reverse=True):
        # Not within a word: a slide may be named `a`.
        pattern = rf"(?<!\w){re.escape(path)}(?!\w)"
        message = re.sub(pattern, "the file", re.sub(f"{pattern}: ", "", message))
    message = re.sub(r" \(.*\)", "", message, flags=re.DOTALL)
    return re.sub(r"^.*[/\\][^/\\]*?: ", "", message, flags=re.DOTALL)


class WsiprocError(Exception):
    """Base of every expected failure."""


class UsageError(WsiprocError, ValueError):
    """An option or an array that cannot be right for any slide."""


class SlideError(WsiprocError):
    """An input that is missing, damaged, or not a brightfield image."""


class TileError(SlideError):
    """One tile of a slide cannot be decoded."""


class SeriesError(SlideError):
    """A file that holds several scans, or not the one that was asked for."""


class ChangedError(SlideError):
    """A slide's files are no longer those that were opened."""


class NoTissueError(WsiprocError):
    """There is nothing to fit."""


class DarkFieldError(NoTissueError, SlideError):
    """There is nothing to fit because the image is not brightfield."""


class StainError(UsageError):
    """Slides whose stains cannot be pooled, or normalised to each other."""


class FormatError(WsiprocError):
    """A saved fit, result, slide list or region file that cannot be read."""


class DamageError(FormatError):
    """A store that is not as it was written. Its arguments are the store and what is wrong."""

    def __str__(self) -> str:
        return "{}: {}; run the command that wrote it again to repair it".format(*self.args)


class HeadlessError(DamageError):
    """A store that has lost its attributes."""


class UnreachableError(FormatError, OSError):
    """A store that may be whole, on storage that fails."""


class OutputError(WsiprocError):
    """An output that cannot, or must not, be written."""


class RivalError(OutputError):
    """Another run has finished or replaced the output meanwhile."""


class FunctionError(WsiprocError):
    """The function given to `map_tiles` failed on a tile. Its own exception is the `__cause__`."""


class ClusterError(WsiprocError):
    """A cluster that cannot be reached or cannot do the job."""
