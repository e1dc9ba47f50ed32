"""Regions and stain vectors in the forms that QuPath reads."""

import json
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import msgspec

from wsiproc.core.errors import OutputError, UsageError
from wsiproc.core.files import PathLike
from wsiproc.core.geometry import Box
from wsiproc.core.options import choose_several, level_or_mpp
from wsiproc.core.version import VERSION
from wsiproc.fitting.model import Fit, load_fit
from wsiproc.outputs.result import Result, open_result
from wsiproc.outputs.signed import check_replaceable, signed_file
from wsiproc.regions.geojson import FeatureWriter
from wsiproc.regions.tracing_grid import Grid, default_grid, grid_at
from wsiproc.reports.layers import LAYERS, stain_title
from wsiproc.slides.slide import positive

Region = Literal["tissue", "blood", "ink", "anomaly"]

_REGIONS_SIGNATURE = b'{"type":"FeatureCollection","wsiproc":'
_STAINS_SIGNATURE = b'{"Name": "wsiproc '


@dataclass(frozen=True)
class Export:
    """What `export` wrote. For stain vectors, only the path."""

    path: Path
    polygons: dict[str, int] = field(default_factory=dict)  #: For each class asked for.
    level: int | None = None  #: The stored level that was traced; None if `mpp` was given.
    downsample: float | None = None  #: The slide's level-0 pixels per pixel traced.
    mpp: float | None = None


def export(
    result: PathLike | Result | Fit,
    output: PathLike,
    *,
    classes: str | Sequence[str] | None = None,
    level: int | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    min_area: float = 0,
    split: bool = False,
    uncropped: bool = False,
    overwrite: bool = False,
) -> Export:
    """Write a result's regions (`.geojson`) or its stain vectors (`.json`) for QuPath.

    Args:
        result: A finished result. For stain vectors, also a fit or a saved one.
        output: Its ending decides what is written.
        classes: Any of tissue, blood, ink and anomaly; by default the first three.
        level: Trace this level of the result. The default is the finest that stays light.
        mpp: Trace at this resolution instead, each pixel taking the commonest class under it.
        source_mpp: The slide's µm per pixel, in place of what the result says.
        min_area: Drop regions and fill holes of under this many µm².
        split: Make an annotation of each region, not one of each class.
        uncropped: Count from the slide's corner, as OpenSlide does, not from its scanned bounds.
        overwrite: Replace an earlier export.
    """
    ending = Path(output).suffix.lower()
    if ending not in (".geojson", ".json"):
        raise UsageError(f"{output}: must end in .geojson for regions, or .json for stain vectors")
    if not isinstance(result, Result | Fit):
        is_fit = os.fspath(result).lower().endswith(".json")
        result = load_fit(result) if is_fit else open_result(result)
    if ending == ".json":
        given = any(option is not None for option in (classes, level, mpp, source_mpp))
        if given or min_area or split or uncropped:
            raise UsageError(f"{output}: would hold stain vectors; for regions, end it in .geojson")
        _write_stains(result if isinstance(result, Fit) else result.fit, output, overwrite)
        return Export(Path(output))
    if isinstance(result, Fit):
        raise UsageError("a fit holds no regions; give a result, or a .json output for its stains")

    wanted = ("tissue", "blood", "ink") if classes is None else classes
    layers = [LAYERS[name] for name in choose_several("classes", wanted, Region)]
    level_or_mpp(level, mpp)
    if not (isinstance(min_area, Real) and 0 <= min_area < float("inf")):
        raise UsageError(f"min_area must be a number of µm², 0 or more, not {min_area!r}")
    known = result.mpp
    if source_mpp is not None:
        known = positive("source_mpp", source_mpp) * result.downsample
    if known is None and (mpp is not None or min_area):
        raise UsageError(f"{result.path}: its resolution is unknown; give it with --source-mpp")
    for layer in layers:  # Refuses a missing mask or level before the work.
        result.read(layer.output, Box(0, 0, 1, 1), 0 if level is None else level)
    check_replaceable(output, _REGIONS_SIGNATURE, overwrite)

    if mpp is not None and known is not None:
        grid = grid_at(result, positive("mpp", mpp), known)
    elif level is not None:
        grid = Grid(result, int(level))
    else:
        grid = default_grid(result, {layer.output for layer in layers})
    facts: dict[str, Any] = {
        "level": grid.level if mpp is None else None,
        "downsample": grid.scale * result.downsample,
        "mpp": known and known * grid.scale,
    }
    min_pixels = float(min_area) / (known * grid.scale) ** 2 if known else 0
    with signed_file(output, _REGIONS_SIGNATURE, overwrite) as file:
        frame = "openslide" if uncropped else "qupath"
        file.write(msgspec.json.encode({"version": VERSION, "frame": frame, **facts}))
        file.write(b',"features":[')
        writer = FeatureWriter(file, grid, uncropped)
        try:
            counts = {layer.name: writer.add(layer, min_pixels, split) for layer in layers}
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
    with signed_file(output, _STAINS_SIGNATURE, overwrite) as file:
        file.write(json.dumps(document).encode().removeprefix(_STAINS_SIGNATURE) + b"\n")
