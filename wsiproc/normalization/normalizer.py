"""The normaliser: a small frozen value that maps any pixels of a slide to a target's colours."""

from dataclasses import dataclass
from typing import Any

from wsiproc.core.arrays import Triple
from wsiproc.core.files import PathLike
from wsiproc.core.options import NormalizeMethod, StainType
from wsiproc.fitting.documents import from_document, read_document, to_document, write_document
from wsiproc.normalization.clusters import ClusterProfile
from wsiproc.normalization.linpict import ClusterTransfer
from wsiproc.normalization.palette_transfer import PaletteTransfer
from wsiproc.normalization.recolor import recolor
from wsiproc.normalization.reinhard import LabTransfer
from wsiproc.normalization.stain_transfer import StainTransfer

Transfer = PaletteTransfer | StainTransfer | LabTransfer | ClusterTransfer


@dataclass(frozen=True)
class Normalizer:
    """A function of each pixel's colour alone. Made by `wsiproc.fit_normalizer`."""

    method: NormalizeMethod
    transfer: Transfer
    icc: bool = False  #: Whether the source was converted to sRGB through its profile.

    def __post_init__(self) -> None:
        if type(self.transfer) is not transfer_type(self.method):
            raise ValueError(f"its transfer is not that of the method {self.method}")

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was doubtful in the source or the target, and which gains were held back."""
        return self.transfer.warnings

    @property
    def background(self) -> Triple | None:
        """The source's glass. None under `linpict`, which has no such notion."""
        source = self.transfer.source
        return None if isinstance(source, ClusterProfile) else source.background

    @property
    def stain_type(self) -> StainType | None:
        """The source's. None under `linpict`."""
        source = self.transfer.source
        return None if isinstance(source, ClusterProfile) else source.stain_type

    def __call__(self, rgb: Any) -> Any:
        """Normalise `(..., y, x, 3 or 4)` uint8 pixels: NumPy in, NumPy out; dask in, dask out.

        The result has the same shape and type. Alpha is kept.
        """
        return recolor(rgb, self.transfer.fill)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the normaliser as JSON, for `wsiproc.load_normalizer`."""
        write_document(path, to_document("normalizer", self), overwrite)


def load_normalizer(path: PathLike) -> Normalizer:
    """Read a normaliser that `Normalizer.save` wrote."""
    return from_document("normalizer", read_document(path, "normalizer"), Normalizer, path)


def transfer_type(method: NormalizeMethod) -> Any:
    """The kind of map that a method makes. The stain estimators share one."""
    own = {"palette": PaletteTransfer, "reinhard": LabTransfer, "linpict": ClusterTransfer}
    return own.get(method, StainTransfer)
