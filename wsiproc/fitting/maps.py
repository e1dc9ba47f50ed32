"""What a fit makes of pixels."""

from dataclasses import dataclass
from typing import Any

from wsiproc.masks.classes import BLOOD, INK, TISSUE


@dataclass(frozen=True)
class Maps:
    """NumPy or dask arrays of `(..., y, x)`. A map that was not asked for is None."""

    concentrations: Any  #: `(..., y, x, 2)` float32, natural-log density, not clipped.
    score: Any  #: float32, the published anomaly score.
    classes: Any  #: uint8: 0 glass, 1 tissue, 2 blood, 3 ink, 254 outside the ROI, 255 unreadable.
    anomaly: Any  #: bool: the score is over the fit's threshold, and the pixel is not glass.

    @property
    def tissue(self) -> Any:
        """Tissue that is neither blood nor ink."""
        return self._is(TISSUE)

    @property
    def blood(self) -> Any:
        return self._is(BLOOD)

    @property
    def ink(self) -> Any:
        return self._is(INK)

    def _is(self, value: int) -> Any:
        return None if self.classes is None else self.classes == value
