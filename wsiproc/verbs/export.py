"""Regions and stain vectors in the forms that QuPath reads."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from wsiproc.core.checks import level_or_mpp
from wsiproc.core.declaring import documented
from wsiproc.core.errors import OutputError, UsageError
from wsiproc.core.files import PathLike
from wsiproc.core.geometry import Box
from wsiproc.core.layers import AREAS
from wsiproc.core.options import EXPORT, RegionOptions
from wsiproc.core.version import VERSION
from wsiproc.fitting.model import Fit, load_fit, stain_title
from wsiproc.outputs.formats import JSON, format_of
from wsiproc.outputs.ownership import SIGNATURES, is_kept, signed_file
from wsiproc.outputs.result import Result, open_maps
from wsiproc.regions.geojson import FeatureWriter
from wsiproc.regions.tracing_grid import TracingGrid, default_grid, grid_at


@dataclass(frozen=True)
class Export:
    """What `export` wrote. For stain vectors, only the path."""

    path: Path  #: The file.
    polygons: dict[str, int] = field(default_factory=dict)  #: For each class asked for.
    level: int | None = None  #: The stored level that was traced; None if `mpp` was given.
    downsample: float | None = None  #: The slide's level-0 pixels per pixel traced.
    mpp: float | None = None  #: The resolution that was traced, if known.


@documented(*EXPORT)
def export(
    result: PathLike | Result | Fit,
    output: PathLike,
    *,
    classes: str | Sequence[str] | None = None,
    level: int | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    min_area: float | None = None,
    split: bool = False,
    uncropped: bool = False,
    overwrite: bool = False,
) -> Export:
    """Write a result's regions (`.geojson`) or its stain vectors (`.json`) for QuPath.

    Args:
        result: A finished result. For stain vectors, also a fit or a saved one.
        output: Its ending decides what is written.
    """
    keywords = locals()
    options = RegionOptions.of(keywords)
    ending = Path(output).suffix.lower()
    if ending not in (".geojson", ".json"):
        raise UsageError(f"{output}: must end in .geojson for regions, or .json for stain vectors")
    if not isinstance(result, Fit):
        is_fit = not isinstance(result, Result) and format_of(result) is JSON
        result = load_fit(str(result)) if is_fit else open_maps(result)
    if ending == ".json":
        if options != RegionOptions() or classes is not None:
            raise UsageError(f"{output}: would hold stain vectors; for regions, end it in .geojson")
        _write_stains(result if isinstance(result, Fit) else result.fit, output, overwrite)
        return Export(Path(output))
    if isinstance(result, Fit):
        raise UsageError("a fit holds no regions; give a result, or a .json output for its stains")

    labels = [AREAS[name] for name in options.classes]
    level_or_mpp(level, mpp)
    known = result.mpp if options.source_mpp is None else options.source_mpp * result.downsample
    if known is None and (mpp is not None or options.min_area):
        raise UsageError(f"{result.path}: its resolution is unknown; give it with --source-mpp")
    for label in labels:  # Refuse a missing mask or level, or the output, before the work.
        result.read(label.layer, Box(0, 0, 1, 1), 0 if level is None else level)
    is_kept(output, "regions", None, overwrite)

    if mpp is not None and known is not None:
        grid = grid_at(result, float(mpp), known)
    elif level is not None:
        grid = TracingGrid(result, int(level))
    else:
        grid = default_grid(result, {label.layer for label in labels})
    facts: dict[str, Any] = {
        "level": grid.level if mpp is None else None,
        "downsample": grid.scale * result.downsample,
        "mpp": known and known * grid.scale,
    }
    min_pixels = options.min_area / (known * grid.scale) ** 2 if known else 0
    with signed_file(output, "regions", overwrite) as file:
        frame = "openslide" if uncropped else "qupath"
        file.write(msgspec.json.encode({"version": VERSION, "frame": frame, **facts}))
        file.write(b',"features":[')
        writer = FeatureWriter(file, grid, uncropped)
        try:
            counts = {label.name: writer.add(label, min_pixels, split) for label in labels}
        except sqlite3.OperationalError as error:
            raise OutputError(f"{output}: no room for temporary files ({error})") from error
        file.write(b"\n]}\n")
    return Export(Path(output), counts, **facts)


def _write_stains(fit: Fit, output: PathLike, overwrite: bool) -> None:
    """QuPath wants every value as a string. Unit vectors are the same in any logarithm's base."""
    document = {"Name": f"wsiproc {fit.method}"}
    for number, (name, vector) in enumerate(zip(fit.stain_names, fit.stain_matrix.T, strict=True)):
        document[f"Stain {number + 1}"] = stain_title(name)
        document[f"Values {number + 1}"] = " ".join(f"{part:.5f}" for part in vector)
    document["Background"] = " ".join(f"{part:.0f}" for part in fit.background)
    with signed_file(output, "stains", overwrite) as file:
        file.write(json.dumps(document).encode().removeprefix(SIGNATURES["stains"]) + b"\n")
