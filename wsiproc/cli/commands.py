"""The commands. Heavy imports happen inside them, so that `--help` is quick."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import wsiproc
from wsiproc.cli import parameters as shared
from wsiproc.cli.parameters import WRITE, Slides, option, output_option, with_options
from wsiproc.cli.printing import (
    conclude,
    print_record,
    print_summary,
    reporting,
    say,
    slide_facts,
    slide_lines,
)
from wsiproc.cli.reporting import check, export, report
from wsiproc.cli.tiling import tiles
from wsiproc.core.options import OUTPUTS, Compression, ImageFormat

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_ENGINE = (*shared.PER_SLIDE, shared.cluster)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"wsiproc {wsiproc.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        option("Print the version.", None, "--version", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Stain maps, blood and ink masks, and colour normalisation for pathology slides.

    Start with `wsiproc demo`. For research use, not for diagnosis.
    """


@app.command()
@with_options(shared.stain_method, shared.saved_fit, *_ENGINE, shared.blocks)
def run(
    slides: Slides,
    output: Annotated[
        str, output_option("A .zarr store for one slide, or a folder. May be a URL.")
    ],
    outputs: Annotated[str, option("The maps to store.", WRITE, default=True)] = ",".join(OUTPUTS),
    keep_glass: Annotated[bool, option("Process bare glass too.", WRITE, "--keep-glass")] = False,
    **options: Any,
) -> None:
    """Write stain concentrations, anomaly score and masks to OME-Zarr.

    The same command again resumes unfinished slides, repairs damaged ones and skips the rest.
    """
    with reporting() as hooks:
        records = wsiproc.run_many(
            slides, output, outputs=outputs, keep_glass=keep_glass, **hooks, **options
        )
    conclude(records)


@app.command()
@with_options(shared.colour_method, shared.saved_fit, *_ENGINE, shared.blocks)
def normalize(
    slides: Slides,
    output: Annotated[
        str, output_option("A .tiff, .ome.tiff, .zarr, .png or .jpg for one slide, or a folder.")
    ],
    format: Annotated[
        ImageFormat | None, option("The format in a folder.", WRITE, default="tiff")
    ] = None,
    compression: Annotated[
        Compression | None, option("Of TIFF tiles.", WRITE, default="jpeg")
    ] = None,
    quality: Annotated[int | None, option("Of JPEG, 1 to 100.", WRITE, default="90")] = None,
    **options: Any,
) -> None:
    """Write slides in the colours of a target, or of a typical H&E without one."""
    options |= {"format": format, "compression": compression, "quality": quality}
    with reporting() as hooks:
        records = wsiproc.normalize_many(slides, output, **hooks, **options)
    conclude(records)


@app.command()
@with_options(shared.stain_method, *_ENGINE)
def fit(
    slides: Slides,
    output: Annotated[str, output_option("A .json file for one fit, or a folder.")],
    pool: Annotated[bool, option("Make one fit of all the slides.", shared.FIT, "--pool")] = False,
    **options: Any,
) -> None:
    """Fit stains, glass and thresholds, and save them as JSON."""
    if not pool:
        conclude(wsiproc.fit_many(slides, output, on_record=print_record, **options))
        return
    from wsiproc.outputs.stamps import is_done
    from wsiproc.outputs.summary import summarize_fit

    if not output.lower().endswith(".json") or options.keys() & {"shard", "dry_run"}:
        raise wsiproc.UsageError("--pool writes one .json file, and takes no --shard or --dry-run")
    overwrite = options.pop("overwrite", False)
    is_done(output, None, overwrite)  # Refuse before the work, not after it.
    pooled = wsiproc.fit(slides, **options)
    pooled.save(output, overwrite=overwrite)
    print_summary(f"pooled fit -> {output}", output, summarize_fit(pooled))


for _command in (tiles, export, report, check):
    app.command()(_command)


@app.command()
@with_options(shared.opening)
def info(
    slide: Annotated[str, typer.Argument(metavar="SLIDE", help="A slide or an image.")],
    as_json: Annotated[bool, option("Print JSON.", None, "--json")] = False,
    **options: Any,
) -> None:
    """Show a slide's levels and resolution, and the reader that it takes."""
    opened = wsiproc.open_slide(slide, **options)
    say(
        *(
            json.dumps(slide_facts(opened), indent=2).splitlines()
            if as_json
            else slide_lines(opened)
        )
    )


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it all.")] = Path(
        "wsiproc-demo"
    ),
) -> None:
    """Draw a sample slide, process it and write its report. Nothing is downloaded."""
    from wsiproc.cli.demo import run_demo

    run_demo(folder)
