"""The normaliser: a small frozen value that maps any pixels of a slide to a target's colours."""

from collections.abc import Callable
from dataclasses import dataclass

from wsiproc.core.arrays import AnyArray, Triple
from wsiproc.core.files import PathLike, write_json
from wsiproc.core.options import NormalizeMethod, StainType
from wsiproc.fitting.documents import from_document, read_document, to_document
from wsiproc.normalization.clusters import ClusterProfile
from wsiproc.normalization.linpict import ClusterTransfer
from wsiproc.normalization.palette_transfer import PaletteTransfer
from wsiproc.normalization.recolor import recolor
from wsiproc.normalization.reinhard import LabTransfer
from wsiproc.normalization.stain_transfer import StainTransfer

Transfer = PaletteTransfer | StainTransfer | LabTransfer | ClusterTransfer


@dataclass(frozen=True)
class Normalizer:
    """Maps the pixels of one slide to a target's colours. Made by `wsiproc.fit_normalizer`.

    Each result depends on that pixel's colour alone, so tiles normalised apart have no seams.
    """

    method: NormalizeMethod
    transfer: Transfer
    icc: bool = False  #: Whether the source was converted to sRGB through its profile.

    def __post_init__(self) -> None:
        if type(self.transfer) is not transfer_type(self.method):
            raise ValueError(f"its transfer is not that of the method {self.method}")

    @property
    def warnings(self) -> tuple[str, ...]:
        """Doubts about the source or the target, and a note for each gain that was limited."""
        return self.transfer.warnings

    @property
    def background(self) -> Triple | None:
        """The RGB levels of the source's glass. None under `linpict`, which measures no glass."""
        source = self.transfer.source
        return None if isinstance(source, ClusterProfile) else source.background

    @property
    def stain_type(self) -> StainType | None:
        """The source's type of stain. None under `linpict`."""
        source = self.transfer.source
        return None if isinstance(source, ClusterProfile) else source.stain_type

    def __call__(self, rgb: AnyArray) -> AnyArray:
        """Normalise `(..., y, x, 3 or 4)` uint8 pixels, NumPy or dask.

        Returns:
            A new array of the same shape and kind as `rgb`. Alpha is kept.
        """
        return recolor(rgb, self.transfer.fill)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the normaliser as JSON, for `wsiproc.load_normalizer`."""
        write_json(path, to_document("normalizer", self), overwrite)


def load_normalizer(path: PathLike) -> Normalizer:
    """Read a normaliser from the JSON file that `Normalizer.save` wrote.

    Raises:
        FormatError: The file is no normaliser, is damaged, or comes from a newer wsiproc.
    """
    return from_document("normalizer", read_document(path, "normalizer"), Normalizer, path)


def transfer_type(method: NormalizeMethod) -> Callable[..., Transfer]:
    """The class of transfer that a method makes. All stain estimators make a `StainTransfer`."""
    own = {"palette": PaletteTransfer, "reinhard": LabTransfer, "linpict": ClusterTransfer}
    return own.get(method, StainTransfer)
