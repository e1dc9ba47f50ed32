"""The commands. Heavy imports happen inside them, so that `--help` is quick."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import wsiproc
from wsiproc.cli import printing
from wsiproc.cli.parameters import Slides, output_option, with_options
from wsiproc.cli.printing import conclude, report_on, say
from wsiproc.core import options as declared
from wsiproc.core.options import CohortOptions, ReplaceOptions, TileFormat

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Results = Annotated[
    list[str],
    typer.Argument(metavar="RESULT...", help="Outputs, or folders (searched recursively)."),
]


def _print_version(asked: bool) -> None:
    if asked:
        say(f"wsiproc {wsiproc.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Stain maps, blood and ink masks, and colour normalisation for pathology slides.

    Start with `wsiproc demo`. For research use, not for diagnosis.
    """


@app.command()
@with_options(*declared.RUN, CohortOptions)
def run(
    slides: Slides,
    output: Annotated[
        str, output_option("A .zarr store for one slide, or a folder. May be a URL.")
    ],
    **options: Any,
) -> None:
    """Write stain concentrations, anomaly score and masks to OME-Zarr.

    The same command again resumes unfinished slides, repairs damaged ones and skips the rest.
    """
    report_on(partial(wsiproc.run_many, slides, output, **options))


@app.command()
@with_options(*declared.NORMALIZE, declared.FolderFormatOptions, CohortOptions)
def normalize(
    slides: Slides,
    output: Annotated[
        str, output_option("A .tiff, .ome.tiff, .zarr, .png or .jpg for one slide, or a folder.")
    ],
    **options: Any,
) -> None:
    """Write slides in the colours of a target, or of a typical H&E without one."""
    report_on(partial(wsiproc.normalize_many, slides, output, **options))


@app.command()
@with_options(*declared.FIT, ReplaceOptions, CohortOptions)
def fit(
    slides: Slides,
    output: Annotated[str, output_option("A .json file for one fit, or a folder.")],
    pool: Annotated[bool, typer.Option("--pool", help="Make one fit of all the slides.")] = False,
    **options: Any,
) -> None:
    """Fit stains, glass and thresholds, and save them as JSON."""
    if not pool:
        conclude(wsiproc.fit_many(slides, output, on_record=printing.print_record, **options))
        return
    from wsiproc.outputs.ownership import is_kept
    from wsiproc.outputs.summary import summarize_fit

    if not output.lower().endswith(".json") or options.keys() & {"shard", "dry_run"}:
        raise wsiproc.UsageError("--pool writes one .json file, and takes no --shard or --dry-run")
    overwrite = options.pop("overwrite", False)
    is_kept(output, "file", None, overwrite)  # Refuse before the work.
    pooled = wsiproc.fit(slides, **options)
    pooled.save(output, overwrite=overwrite)
    printing.print_summary(f"pooled fit -> {output}", output, summarize_fit(pooled))


@app.command()
@with_options(*declared.WRITE_TILES, CohortOptions)
def tiles(
    slides: Slides,
    output: Annotated[str, output_option("A folder. Each slide gets NAME.tiles in it.")],
    images: Annotated[bool, typer.Option("--images", help="Write each tile's image too.")] = False,
    format: Annotated[
        TileFormat | None, typer.Option(help="The format of the images.", show_default="png")
    ] = None,
    **options: Any,
) -> None:
    """Write a table of tiles with their tissue, blood, ink and sharpness, and the images."""
    if format is not None and not images:
        raise wsiproc.UsageError("--format is that of the images; ask for them with --images")
    kind = (format or "png") if images else None
    report_on(partial(wsiproc.write_tiles, slides, output, images=kind, **options))


@app.command()
@with_options(*declared.EXPORT)
def export(
    result: Annotated[
        str, typer.Argument(metavar="RESULT", help="A .zarr result; for stains, also a saved fit.")
    ],
    output: Annotated[str, output_option("A .geojson for regions, or a .json for stain vectors.")],
    **options: Any,
) -> None:
    """Write tissue, blood and ink regions, or the stain vectors, for QuPath."""
    printing.print_export(result, wsiproc.export(result, output, **options))


@app.command()
@with_options(ReplaceOptions)
def report(
    results: Results,
    output: Annotated[str, output_option("The .html page.")],
    slides: Annotated[
        list[str] | None,
        typer.Option(
            help="A source slide, or a folder or list of them, for true colours. May be repeated.",
            metavar="SLIDE",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Write one self-contained HTML page on a slide, or on a cohort."""
    say(f"report -> {wsiproc.report(results, output, slides=slides, **options)}")


@app.command()
def check(results: Results) -> None:
    """Read outputs in full, and say whether they are as they were written."""
    printing.conclude_checks(wsiproc.check(results, on_checked=printing.print_checked))


@app.command()
@with_options(declared.OpenOptions)
def info(
    slide: Annotated[str, typer.Argument(metavar="SLIDE", help="A slide or an image.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    **options: Any,
) -> None:
    """Show a slide's levels and resolution, and the reader that it takes."""
    opened = wsiproc.open_slide(slide, **options)
    if as_json:
        say(*json.dumps(printing.slide_facts(opened), indent=2).splitlines())
    else:
        say(*printing.slide_lines(opened))


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it all.")] = Path(
        "wsiproc-demo"
    ),
) -> None:
    """Draw a sample slide, process it and write its report. Nothing is downloaded."""
    from wsiproc.cli.demo import run_demo

    run_demo(folder)
