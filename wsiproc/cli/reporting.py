"""The commands that read results. Heavy imports happen inside them."""

from typing import Annotated, Any

import typer

from wsiproc.cli import parameters as shared
from wsiproc.cli.parameters import READ, option, output_option, with_options
from wsiproc.cli.printing import conclude_checks, print_checked, say

REGIONS = "Regions"


def _regions(
    classes: Annotated[
        str | None,
        option("Any of tissue, blood, ink and anomaly.", REGIONS, default="tissue,blood,ink"),
    ] = None,
    level: Annotated[
        int | None,
        option("The result's level to trace.", REGIONS, default="the finest that stays light"),
    ] = None,
    mpp: Annotated[
        float | None, option("Trace at this many µm per pixel, by majority: smoother.", REGIONS)
    ] = None,
    source_mpp: Annotated[
        float | None, option("The slide's µm per pixel, if the result lacks it.", REGIONS)
    ] = None,
    min_area: Annotated[
        float | None, option("Drop regions and fill holes of under this many µm².", REGIONS)
    ] = None,
    split: Annotated[
        bool, option("One annotation for each region, not each class.", REGIONS, "--split")
    ] = False,
    uncropped: Annotated[
        bool,
        option("OpenSlide's coordinates, for QuPath with --no-crop.", REGIONS, "--uncropped"),
    ] = False,
) -> None: ...


@with_options(_regions, shared.replacing)
def export(
    result: Annotated[
        str,
        typer.Argument(metavar="RESULT", help="A .zarr result; for stains, also a saved fit."),
    ],
    output: Annotated[str, output_option("A .geojson for regions, or a .json for stain vectors.")],
    **options: Any,
) -> None:
    """Write tissue, blood and ink regions, or the stain vectors, for QuPath."""
    from wsiproc.verbs.export import export

    written = export(result, output, **options)
    if written.downsample is None:
        say(f"{result} -> {output} (stain vectors)")
        return
    traced = [
        *([] if written.level is None else [f"level {written.level}"]),
        f"downsample {written.downsample:.5g}",
        *([] if written.mpp is None else [f"{written.mpp:.4g} µm/px"]),
    ]
    say(
        f"{result} -> {output} ({', '.join(traced)})",
        *(f"  {name:<12} {count:,} polygons" for name, count in written.polygons.items()),
    )


@with_options(shared.replacing)
def report(
    results: Annotated[
        list[str],
        typer.Argument(metavar="RESULT...", help="Results, or folders (searched recursively)."),
    ],
    output: Annotated[str, output_option("The .html page.")],
    slides: Annotated[
        list[str] | None,
        option(
            "A source slide, or a folder or list of them, for true colours. May be repeated.",
            READ,
            metavar="SLIDE",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Write one self-contained HTML page on a slide, or on a cohort."""
    from wsiproc.verbs.report import report

    say(f"report -> {report(results, output, slides=slides, **options)}")


def check(
    results: Annotated[
        list[str],
        typer.Argument(metavar="RESULT...", help="Outputs, or folders (searched recursively)."),
    ],
) -> None:
    """Read outputs in full, and say whether they are as they were written."""
    from wsiproc.verbs.check import check

    conclude_checks(check(results, on_checked=print_checked))
