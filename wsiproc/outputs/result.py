"""`Result`, and opening one."""

from wsiproc.core.errors import FormatError
from wsiproc.core.files import PathLike, reading
from wsiproc.core.folder import open_folder
from wsiproc.core.sheets import PANEL_SIDE, sheet_png
from wsiproc.fitting.model import stain_title
from wsiproc.outputs.finished import FinishedStore
from wsiproc.outputs.header import read_header
from wsiproc.outputs.scene import Scene, fitted
from wsiproc.outputs.summary import Summary


class Result(FinishedStore):
    """What `run` or `map_tiles` wrote. Level `n` is `2 ** n` times coarser than level 0."""

    def __repr__(self) -> str:
        return f"<Result {self.path!r}: {', '.join(self.outputs)}>"

    def _repr_png_(self) -> bytes | None:
        """The slide with its masks marked, and the stains and the score, as far as it has them."""
        if self.header.content != "maps":
            return None
        size = fitted(self, PANEL_SIDE)
        scene = Scene.whole(self, 2 * max(size))
        picture, keys = scene.picture(size).convert("RGBA"), []
        for label in scene.labels():
            if label.name != "tissue" and (label.role != "flag" or not scene.holds("classes")):
                picture.alpha_composite(scene.overlay(label, size).convert("RGBA"))
                if (share := self.summary.get(f"{label.name}_share")) is not None:
                    keys.append(f"{label.name} {share:.1%}")
        panels = [(", ".join(["Overview", *keys]), picture)]
        if scene.holds("score"):
            panels.append(("Anomaly score", scene.score(size)))
        if scene.holds("concentrations"):
            names = map(stain_title, self.fit.stain_names)
            panels += [(name, scene.stain(index, size)) for index, name in enumerate(names)]
        return sheet_png(panels, columns=min(len(panels), 2))


def open_result(path: PathLike | Result) -> Result:
    """Open the store that `run` or `map_tiles` finished at a path or URL.

    Only its attributes are read now. A chunk that is lost or damaged raises when it is read.
    """
    if isinstance(path, Result):
        return path
    folder = open_folder(path)
    with reading(path):
        header = read_header(folder)
    if header is None or header.content == "rgb":
        raise FormatError(f"{path}: not a result; give the .zarr folder that `wsiproc run` wrote")
    if not header.finished or header.summary is None:
        raise FormatError(f"{path}: is unfinished; run the same command again to resume it")
    channels = sum(layer.channels or 1 for layer in header.all_layers if not layer.is_mask)
    if not header.outputs or len(header.channels) != max(channels, 1):
        raise FormatError(f"{path}: damaged store: its channels do not match its outputs")
    fit = header.fit(path)
    # The summary in a store of format 1 has no stain type.
    summary = header.summary | (Summary(stain_type=fit.stain_type) if fit else Summary())
    return Result(folder.path, summary, header, fit)


def open_maps(path: PathLike | Result) -> Result:
    """Open a result that must hold the maps of `run`."""
    if (result := open_result(path)).header.content != "maps":
        raise FormatError(f"{result.path}: was made by map_tiles; give a result of `wsiproc run`")
    return result
