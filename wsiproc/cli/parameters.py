"""The options that several commands share, each declared once.

A group is a function whose parameters are the options. None means that an option was not given,
and leaves the default to the Python API.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from wsiproc.core.options import Blood, Method, Ngff, NormalizeMethod

Command = Callable[..., None]

Slides = Annotated[
    list[str],
    typer.Argument(
        metavar="SLIDE...",
        help="Slides, images, folders (searched recursively) or CSV lists with a `path` column.",
    ),
]


def option(help: str, panel: str | None = None, *names: str, **settings: Any) -> Any:
    default = settings.pop("default", False)
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=default, **settings)


def output_option(help: str) -> Any:
    return typer.Option("--output", "-o", metavar="OUT", help=help)


def with_options(*groups: Command) -> Callable[[Command], Command]:
    """Add the groups' options to a command, which receives those given as `**options`."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [p for group in groups for p in inspect.signature(group).parameters.values()]
        unset = {parameter.name: parameter.default for parameter in shared}

        @wraps(command)
        def call(**given: Any) -> None:
            command(**{k: v for k, v in given.items() if k not in unset or v is not unset[k]})

        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared)]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


FIT, READ, WRITE, COMPUTE = "Fitting", "Reading", "Writing", "Computing"


def stain_method(
    method: Annotated[Method | None, option("The stain estimator.", FIT, default="bksvd")] = None,
) -> None: ...


def colour_method(
    method: Annotated[
        NormalizeMethod | None,
        option(
            "palette, a stain estimator, reinhard, or linpict for blood smears.",
            FIT,
            default="palette",
        ),
    ] = None,
    target: Annotated[
        str | None,
        option("A slide, an image or a saved fit to take the colours from.", FIT, metavar="REF"),
    ] = None,
    clusters: Annotated[int | None, option("LinPICT's clusters.", FIT, default="3")] = None,
    published: Annotated[
        bool, option("LinPICT as its paper gives it, not the steady form.", FIT, "--published")
    ] = False,
) -> None: ...


def fitting(
    blood: Annotated[
        Blood | None,
        option(
            "What counts as blood, and is kept out of the fit. auto: calibrated for H&E, else off.",
            FIT,
            default="auto",
        ),
    ] = None,
    percentile: Annotated[
        float | None, option("P of the anomaly score's Laplace threshold.", FIT, default="0.95")
    ] = None,
    stains: Annotated[
        str | None,
        option(
            "auto tells them from the tissue. Or he, hdab, other, a saved fit, or 'r,g,b;r,g,b'.",
            FIT,
            default="auto",
        ),
    ] = None,
    background: Annotated[
        str | None, option("The glass, as a grey level or 'r,g,b'.", FIT, default="measured")
    ] = None,
    seed: Annotated[int | None, option("Seeds the pixel sample.", FIT, default="0")] = None,
) -> None: ...


def saved_fit(
    fit: Annotated[
        str | None, option("Apply this saved fit instead of fitting.", FIT, metavar="JSON")
    ] = None,
) -> None: ...


def opening(
    source_mpp: Annotated[
        float | None, option("The slide's µm per pixel, in place of what its file says.", READ)
    ] = None,
    icc: Annotated[
        bool, option("Convert to sRGB through the slide's colour profile.", READ, "--icc")
    ] = False,
    skip_bad_tiles: Annotated[
        bool, option("Go on past tiles that cannot be decoded.", READ, "--skip-bad-tiles")
    ] = False,
    series: Annotated[
        int | None, option("Which scan of a file that holds several, from 0.", READ)
    ] = None,
) -> None: ...


def reading(
    level: Annotated[int | None, option("The level to work at.", READ, default="0")] = None,
    mpp: Annotated[float | None, option("Work at this many µm per pixel instead.", READ)] = None,
    roi: Annotated[
        str | None, option("Keep to the regions of a QuPath export.", READ, metavar="GEOJSON")
    ] = None,
) -> None: ...


def replacing(
    overwrite: Annotated[
        bool, option("Redo an output that wsiproc wrote before.", WRITE, "--overwrite")
    ] = False,
) -> None: ...


def cohort(
    dry_run: Annotated[
        bool,
        option("List each slide's resolution, output and size; write nothing.", WRITE, "--dry-run"),
    ] = False,
    shard: Annotated[
        str | None,
        option("Take every Nth slide from the Ith, in a job array.", COMPUTE, metavar="I/N"),
    ] = None,
) -> None: ...


def blocks(
    ngff: Annotated[
        Ngff | None,
        option("OME-Zarr version: QuPath reads 0.4; 0.5 is sharded.", WRITE, default="0.4"),
    ] = None,
    block_size: Annotated[
        int | None, option("Pixels along one task's side. Changes no value.", COMPUTE)
    ] = None,
) -> None: ...


def threads(
    workers: Annotated[int | None, option("Threads.", COMPUTE, default="all cores")] = None,
) -> None: ...


def cluster(
    scheduler: Annotated[
        str | None, option("A dask scheduler's address, or its scheduler file.", COMPUTE)
    ] = None,
) -> None: ...


#: What every command that works through slides takes.
PER_SLIDE = (fitting, reading, opening, replacing, cohort, threads)
