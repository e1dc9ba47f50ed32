"""The failures that a user can expect. Each message names the cause and the remedy."""


class WsiprocError(Exception):
    """Base of every expected failure."""


class UsageError(WsiprocError, ValueError):
    """An option or an array that cannot be right for any slide."""


class SlideError(WsiprocError):
    """An input that is missing, damaged, or not a brightfield image."""


class TileError(SlideError):
    """One tile of a slide cannot be decoded."""


class NoTissueError(WsiprocError):
    """There is nothing to fit."""


class DarkFieldError(NoTissueError, SlideError):
    """There is nothing to fit because the image is not brightfield."""


class StainError(UsageError):
    """Slides whose stains cannot be pooled, or normalised to each other."""


class FormatError(WsiprocError):
    """A saved fit, result, slide list or region file that cannot be read."""


class OutputError(WsiprocError):
    """An output that cannot, or must not, be written."""


class ClusterError(WsiprocError):
    """A cluster that cannot be reached or cannot do the job."""
