"""Options that could not change a call's result. They are refused, so that none is ignored."""

from collections.abc import Iterable, Mapping
from typing import Any

from wsiproc.core.errors import UsageError

#: The options of a fit, besides its `method`.
FITTING = ("blood", "percentile", "stains", "background", "seed")


def refuse_idle(options: Mapping[str, Any], names: Iterable[str], reason: str) -> None:
    """Refuse those of the named options that were given."""
    idle = [name for name in names if options.get(name) is not None and options[name] is not False]
    if idle:
        raise UsageError(f"{reason}; leave out {' and '.join(idle)}")


def refuse_refit(options: Mapping[str, Any], *also: str) -> None:
    refuse_idle(options, ("method", *FITTING, *also), "a saved fit is applied whole")


def refuse_idle_in_normalizer(
    options: Mapping[str, Any], method: str, fits_source: bool, fits_target: bool
) -> None:
    """Refuse the options of a fit that bear on neither end of a normaliser."""
    if method == "linpict":
        refuse_idle(options, FITTING[:-1], "the method linpict fits no stains and no glass")
    if not fits_source:
        refuse_idle(options, ["background"], "the saved fit holds the slide's glass")
    if not (fits_source or fits_target):
        vectors = [] if options.get("stains") is None or _is_name(options["stains"]) else ["stains"]
        names = ["blood", "percentile", "seed", *vectors]
        refuse_idle(options, names, "both the source and the target are fitted already")
    if options.get("blood") != "published":
        refuse_idle(
            options, ["percentile"], "a normaliser has a threshold only with --blood published"
        )


def _is_name(stains: Any) -> bool:
    """A name also says what saved fits are, and so lets unlike ones be joined."""
    return isinstance(stains, str) and stains.isalpha()
