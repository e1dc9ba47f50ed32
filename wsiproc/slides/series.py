"""Choosing the scan among the images of one file."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from wsiproc.core.errors import SeriesError

_KINDS = r"(label|macro|overview|thumbnail|preview)([ _]?image)?"
_IS_ASIDE = re.compile(rf"(.*\.\w+ - |slide ?)?{_KINDS}", re.IGNORECASE)
_MAY_BE_ASIDE = re.compile(rf"(?<![a-z]){_KINDS}(?![a-z])", re.IGNORECASE)


class Series(NamedTuple):
    name: str
    width: int
    height: int
    is_pyramid: bool
    is_reduced: bool = False  #: The file marks it as a smaller copy of another.

    @property
    def area(self) -> int:
        return self.width * self.height


def choose_series(found: Sequence[Series], wanted: int | None) -> int:
    """The index `wanted`, or else that of the only scan among labels and previews."""
    if wanted is not None:
        check_series(wanted, len(found))
        return wanted
    by_size = sorted(range(len(found)), key=lambda index: -found[index].area)
    # The largest image is the scan unless its whole name says otherwise: "liver macro 3" is one.
    scans = [index for index in by_size if not _IS_ASIDE.fullmatch(found[index].name.strip())]
    largest, *others = scans or by_size
    rivals = [
        index
        for index in others
        if not (found[index].is_reduced or _MAY_BE_ASIDE.search(found[index].name))
        and (found[index].is_pyramid or 2 * found[index].area > found[largest].area)
    ]
    if rivals or found[by_size[0]].area > 16 * found[largest].area:
        listed = "; ".join(
            f"{index}: {found[index].name!r}, {found[index].width:,} x {found[index].height:,} px"
            for index in sorted({by_size[0], largest, *rivals})
        )
        raise SeriesError(f"it holds several scans ({listed}); choose one with --series")
    return largest


def check_series(wanted: int | None, count: int) -> None:
    if wanted is not None and wanted >= count:
        raise SeriesError(f"has no series {wanted}; its last is {count - 1}")
