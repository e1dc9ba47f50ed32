"""LinPICT: a curve for each cluster and channel, blended by the pixel's nearness to the clusters.

Lou and Le, "A Linear, Pixel-specific Color Normalization Algorithm for Hematology Imaging".
"""

from functools import cached_property, partial

import numpy as np
from msgspec import Struct

from wsiproc.core.arrays import Float32, Floats, Pixels
from wsiproc.normalization.clusters import ClusterProfile
from wsiproc.normalization.colour_maps import map_clusters
from wsiproc.normalization.curves import LEVELS, monotone_curve, spline_curve

#: Every curve leaves these levels as they are, so black and white stay nearly so.
DARK_ANCHORS, BRIGHT_ANCHORS = (-50.0, 0.0), (260.0, 300.0, 400.0)
#: The steady form stretches a cluster no more than this, or flat glass would turn to noise.
MAX_SPREAD = 4.0


class ClusterTransfer(Struct, frozen=True, dict=True, tag="clusters"):
    """Takes the quantiles and mean of each source cluster to those of the target's."""

    source: ClusterProfile
    target: ClusterProfile

    def __post_init__(self) -> None:
        if len(self.source.clusters) != len(self.target.clusters):
            raise ValueError("source and target must have the same number of clusters")

    @property
    def warnings(self) -> tuple[str, ...]:
        return ()

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        map_clusters(rgb, out, *self._arguments)

    @property
    def curves(self) -> Float32:
        """The output level for each cluster, channel and input level, `(k, 3, 256)`."""
        curve = partial(_curve, published=self.source.published)
        pairs = zip(_knots(self.source), _knots(self.target), strict=True)
        return np.array([list(map(curve, *pair, strict=True)) for pair in pairs], np.float32)

    @cached_property
    def _arguments(self) -> tuple[Float32, Float32, Float32]:
        centres, curves = [cluster.centre for cluster in self.source.clusters], self.curves
        if self.source.surround is not None:  # One more cluster, whose curves change nothing.
            centres.append(self.source.surround)
            curves = np.concatenate([curves, np.tile(LEVELS, (1, 3, 1))], dtype=np.float32)
        return np.array(centres, np.float32), np.array(self.source.scale, np.float32), curves


def _knots(profile: ClusterProfile) -> Floats:
    """Three rising levels for each cluster and channel. A skewed mean can pass a quantile."""
    levels = np.array([(cluster.low, cluster.mean, cluster.high) for cluster in profile.clusters])
    return np.sort(levels.swapaxes(1, 2))


def _curve(source: Floats, target: Floats, published: bool) -> Floats:
    if published:
        return spline_curve(*_anchored(source, target))
    reach = MAX_SPREAD * np.abs(source - source[1])
    return monotone_curve(*_anchored(source, target.clip(target[1] - reach, target[1] + reach)))


def _anchored(source: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The knots plus the anchors, without any knot within a grey level of black or the middle one.

    Saturated glass and one-colour clusters give equal knots, which no curve can pass through.
    """
    distinct = np.abs(source - source[1]) >= 1
    distinct[1] = True
    distinct &= source >= 1
    x = np.concatenate([DARK_ANCHORS, source[distinct], BRIGHT_ANCHORS])
    return x, np.concatenate([DARK_ANCHORS, target[distinct], BRIGHT_ANCHORS])
