"""Stain maps, masks and colour normalisation for gigapixel pathology slides.

Names are imported on first use, so that `import wsiproc` loads none of numba, dask and zarr.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wsiproc.core.errors import (
    ClusterError,
    FormatError,
    FunctionError,
    NoTissueError,
    OutputError,
    SlideError,
    StainError,
    TileError,
    UsageError,
    WsiprocError,
)
from wsiproc.core.version import VERSION

if TYPE_CHECKING:
    from wsiproc.core.geometry import Box
    from wsiproc.engine.records import Record
    from wsiproc.fitting.maps import Maps
    from wsiproc.fitting.model import Fit, load_fit
    from wsiproc.normalization.augment import augment, render_stain
    from wsiproc.normalization.normalizer import Normalizer, load_normalizer
    from wsiproc.outputs.result import Result, open_result
    from wsiproc.slides.slide import Slide, open_slide
    from wsiproc.tiling.dataset import TileDataset
    from wsiproc.verbs.check import Checked, check
    from wsiproc.verbs.export import Export, export
    from wsiproc.verbs.fit import fit, fit_many
    from wsiproc.verbs.fit_normalizer import fit_normalizer
    from wsiproc.verbs.map_tiles import map_tiles, map_tiles_many
    from wsiproc.verbs.normalize import normalize, normalize_many
    from wsiproc.verbs.report import report
    from wsiproc.verbs.run import run, run_many
    from wsiproc.verbs.tiles import tiles
    from wsiproc.verbs.write_tiles import write_tiles

__version__ = VERSION

_MODULES = {
    "core.geometry": "Box",
    "engine.records": "Record",
    "fitting.maps": "Maps",
    "fitting.model": "Fit load_fit",
    "normalization.augment": "augment render_stain",
    "normalization.normalizer": "Normalizer load_normalizer",
    "outputs.result": "Result open_result",
    "slides.slide": "Slide open_slide",
    "tiling.dataset": "TileDataset",
    "verbs.check": "Checked check",
    "verbs.export": "Export export",
    "verbs.fit": "fit fit_many",
    "verbs.fit_normalizer": "fit_normalizer",
    "verbs.map_tiles": "map_tiles map_tiles_many",
    "verbs.normalize": "normalize normalize_many",
    "verbs.report": "report",
    "verbs.run": "run run_many",
    "verbs.tiles": "tiles",
    "verbs.write_tiles": "write_tiles",
}
__all__ = [
    "Box",
    "Checked",
    "ClusterError",
    "Export",
    "Fit",
    "FormatError",
    "FunctionError",
    "Maps",
    "NoTissueError",
    "Normalizer",
    "OutputError",
    "Record",
    "Result",
    "Slide",
    "SlideError",
    "StainError",
    "TileDataset",
    "TileError",
    "UsageError",
    "WsiprocError",
    "augment",
    "check",
    "export",
    "fit",
    "fit_many",
    "fit_normalizer",
    "load_fit",
    "load_normalizer",
    "map_tiles",
    "map_tiles_many",
    "normalize",
    "normalize_many",
    "open_result",
    "open_slide",
    "render_stain",
    "report",
    "run",
    "run_many",
    "tiles",
    "write_tiles",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # So that type checkers still report a misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"wsiproc.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'wsiproc' has no attribute {name!r}")
