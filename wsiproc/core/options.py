"""Every option, with its type, default, check and help. Light to import, so `--help` is quick."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from wsiproc.core import checks
from wsiproc.core.declaring import Options, option
from wsiproc.core.geometry import MAX_SIDE, MAX_TILE_SIDE
from wsiproc.core.layers import AREAS, FOUND, LAYERS

Method = Literal["bksvd", "macenko", "vahadane", "ruifrok"]
NormalizeMethod = Literal["palette", Method, "reinhard", "linpict"]
StainType = Literal["he", "hdab", "other"]
Blood = Literal["auto", "calibrated", "published", "off"]
Ngff = Literal["0.4", "0.5"]
TileFormat = Literal["png", "jpg"]
Compression = Literal["jpeg", "lossless"]
#: Is called with a slide's name, the number of its pixels that are done, and the number to do.
type Progress = Callable[[str, int, int], object]

MIN_CLUSTERS, MAX_CLUSTERS = 2, 16
MAX_HALO = 1024
MIN_TISSUE = 0.5


def _whole(lowest: int, highest: int) -> Callable[[str, object], int]:
    return partial(checks.whole_number, lowest=lowest, highest=highest)


_ARRAYS = ("rgb", *LAYERS)
_arrays = partial(checks.choose_several, choices=_ARRAYS)


class OpenOptions(Options, panel="Reading"):
    source_mpp: float | None = option(
        None, "The slide's µm per pixel, in place of what its file says.", checks.positive
    )
    icc: bool | None = option(None, "Convert to sRGB through the slide's colour profile.")
    skip_bad_tiles: bool | None = option(None, "Go on past tiles that cannot be decoded.")
    series: int | None = option(
        None, "Which scan of a file that holds several, from 0.", _whole(0, 999_999)
    )


class ReadOptions(OpenOptions):
    level: int | None = option(None, "The pyramid level to work at.", shown="0")
    mpp: float | None = option(None, "Work at this many µm per pixel instead.", checks.positive)
    roi: str | None = option(
        None, "Keep to the regions of a QuPath export.", checks.file_path, metavar="GEOJSON"
    )

    def __post_init__(self) -> None:
        checks.level_or_mpp(self.level, self.mpp)


class FitOptions(Options, panel="Fitting"):
    method: Method = option("bksvd", "The stain estimator.")
    blood: Blood = option(
        "auto", "What is blood, and is kept out of the fit. auto is calibrated for H&E, else off."
    )
    percentile: float = option(
        0.95,
        "P of the anomaly score's Laplace threshold.",
        partial(checks.number, lowest=0.5, under=1),
    )
    stains: object = option(
        "auto", "auto tells them from the tissue. Or he, hdab, other, a fit, or 'r,g,b;r,g,b'."
    )
    background: object = option(None, "The glass, as a grey level or 'r,g,b'.", shown="measured")
    seed: int = option(0, "Seeds the pixel sample.", _whole(0, 2**63 - 1))


class SavedFitOptions(Options, panel="Fitting"):
    fit: object = option(None, "Apply this saved fit instead of fitting.", metavar="JSON")


class NormalizeOptions(Options, panel="Fitting"):
    method: NormalizeMethod = option(
        "palette", "palette, a stain estimator, reinhard, or linpict for blood smears."
    )
    clusters: int = option(3, "LinPICT's clusters.", _whole(MIN_CLUSTERS, MAX_CLUSTERS))
    published: bool = option(False, "LinPICT as its paper gives it, not the steady form.")


class TargetOptions(Options, panel="Fitting"):
    target: object = option(
        None,
        "The slides, fit or normaliser to take the colours from.",
        shown="a typical H&E",
        metavar="REF",
    )


class MapOptions(Options, panel="Writing"):
    outputs: tuple[str, ...] = option(
        tuple(LAYERS),
        "The maps to store.",
        partial(checks.choose_several, choices=LAYERS),
        shown=",".join(LAYERS),
    )


class FunctionOptions(Options, panel="Writing"):
    halo: int = option(0, "The pixels of context on each side of a tile.", _whole(0, MAX_HALO))
    inputs: tuple[str, ...] = option(
        ("rgb",), f"The arrays of a tile: any of {', '.join(_ARRAYS)}.", _arrays, shown="rgb"
    )


class ZarrOptions(Options, panel="Writing"):
    ngff: Ngff = option("0.4", "The OME-Zarr version: QuPath reads 0.4; 0.5 is sharded.")


class GlassOptions(Options, panel="Writing"):
    keep_glass: bool = option(False, "Process bare glass too.")


class ImageOptions(Options, panel="Writing"):
    compression: Compression = option("jpeg", "The compression of a TIFF's tiles.")
    quality: int = option(90, "The quality of JPEG, from 1 to 100.", _whole(1, 100))


class FolderFormatOptions(Options, panel="Writing"):
    format: str | None = option(
        None, "The format in a folder, such as ome.tiff, zarr, png or jpg.", shown="tiff"
    )


class ReplaceOptions(Options, panel="Writing"):
    overwrite: bool = option(False, "Redo an output that wsiproc wrote before.")


class GridOptions(Options, panel="Choosing tiles"):
    size: int = option(256, "A tile's side, in the pixels that are read.", _whole(1, MAX_TILE_SIDE))
    stride: int | None = option(None, "The step between tiles.", _whole(1, MAX_SIDE), "size")


class FilterOptions(Options, panel="Choosing tiles"):
    """Each is named after its end of the range, and the column of the tile table that it limits."""

    min_tissue: float | None = option(
        None,
        "The least share of tissue, without blood and ink.",
        checks.share,
        shown=f"{MIN_TISSUE}, or none with coords",
    )
    max_blood: float | None = option(None, "The greatest share of blood.", checks.share)
    max_ink: float | None = option(None, "The greatest share of ink.", checks.share)
    min_sharpness: float | None = option(None, "The least sharpness, from 0 to 1.", checks.share)


class TileOptions(Options, panel="Choosing tiles"):
    result: object = option(
        None, "Take the fit and the masks from this result, or folder of them.", metavar="ZARR"
    )
    coords: object = option(
        None, "Take the tiles of this table, or folder of them, without a scan.", metavar="CSV"
    )
    normalize: bool = option(False, "Normalise the images to a typical H&E.")


class ItemOptions(Options, panel="Serving tiles"):
    outputs: tuple[str, ...] = option(
        ("rgb",), f"The arrays of an item: any of {', '.join(_ARRAYS)}.", _arrays, shown="rgb"
    )
    augment: bool | float = option(False, "Vary the stains of rgb: True, or a strength up to 1.")
    transform: object = option(None, "Takes each item, and returns what is given in its place.")


class RegionOptions(Options, panel="Regions"):
    classes: tuple[str, ...] = option(
        tuple(FOUND),
        f"Any of {', '.join(AREAS)}.",
        partial(checks.choose_several, choices=AREAS),
        shown=",".join(FOUND),
    )
    level: int | None = option(None, "The level to trace.", shown="the finest that stays light")
    mpp: float | None = option(
        None, "Trace at this many µm per pixel instead, by majority.", checks.positive
    )
    source_mpp: float | None = option(
        None, "The slide's µm per pixel, in place of what the result says.", checks.positive
    )
    min_area: float = option(
        0, "Drop regions and fill holes of under this many µm².", partial(checks.number, lowest=0)
    )
    split: bool = option(False, "Make an annotation of each region, not of each class.")
    uncropped: bool = option(False, "Use OpenSlide's coordinates, for QuPath with --no-crop.")


class ThreadOptions(Options, panel="Computing"):
    workers: int | None = option(None, "The number of threads.", _whole(1, 1024), "all cores")


class PoolOptions(ThreadOptions):
    scheduler: str | None = option(
        None, "A dask scheduler's address, or its scheduler file.", checks.file_path
    )
    client: object = option(None, "A `dask.distributed.Client`.", metavar="")


class BlockOptions(Options, panel="Computing"):
    block_size: int | None = option(
        None, "The pixels along one task's side. It changes no value.", _whole(1, 2**16)
    )


class ProgressOptions(Options, panel="Computing"):
    progress: Progress | None = option(
        None, "Is called with a slide's name, the pixels done and the pixels to do.", metavar=""
    )


class CohortOptions(Options, panel="Computing"):
    shard: str | tuple[int, int] | None = option(
        None, "Take every Nth slide from the Ith, as 'I/N' in a job array.", metavar="I/N"
    )
    dry_run: bool = option(False, "List each slide's resolution, output and size; write nothing.")
    on_record: Callable[..., object] | None = option(
        None, "Is called with each slide's `Record` as soon as it is known.", metavar=""
    )


# The groups that each verb takes, in Python and on the command line.
FIT = (FitOptions, ReadOptions, PoolOptions)
NORMALIZER = (*FIT, NormalizeOptions, TargetOptions)
_PYRAMID = (SavedFitOptions, ZarrOptions, ReplaceOptions, BlockOptions, ProgressOptions)
RUN = (*FIT, MapOptions, GlassOptions, *_PYRAMID)
MAP_TILES = (FunctionOptions, *FIT, GlassOptions, *_PYRAMID)
NORMALIZE = (*NORMALIZER, ImageOptions, *_PYRAMID)
_TILING = (GridOptions, FilterOptions, TileOptions, SavedFitOptions, FitOptions, NormalizeOptions)
TILES = (*_TILING, TargetOptions, ItemOptions, ReadOptions, PoolOptions)
WRITE_TILES = (*_TILING, TargetOptions, ReadOptions, ReplaceOptions, ThreadOptions, ProgressOptions)
EXPORT = (RegionOptions, ReplaceOptions)
