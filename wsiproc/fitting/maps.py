"""What a fit makes of pixels."""

from dataclasses import dataclass

from wsiproc.core.arrays import AnyArray
from wsiproc.core.layers import BLOOD, INK, TISSUE


@dataclass(frozen=True)
class Maps:
    """NumPy or dask arrays of `(..., y, x)`. A map that was not asked for is None."""

    concentrations: AnyArray  #: `(..., y, x, 2)` float32, natural-log density, not clipped.
    score: AnyArray  #: float32, the published anomaly score.
    #: uint8: 0 glass, 1 tissue, 2 blood, 3 ink, 254 outside the ROI, 255 unreadable.
    classes: AnyArray
    #: bool: the score is over the fit's threshold, and the pixel is not glass.
    anomaly: AnyArray

    @property
    def tissue(self) -> AnyArray:
        """Tissue that is neither blood nor ink."""
        return self._is(TISSUE)

    @property
    def blood(self) -> AnyArray:
        """Where the class is blood."""
        return self._is(BLOOD)

    @property
    def ink(self) -> AnyArray:
        """Where the class is ink."""
        return self._is(INK)

    def _is(self, value: int) -> AnyArray:
        return None if self.classes is None else self.classes == value
