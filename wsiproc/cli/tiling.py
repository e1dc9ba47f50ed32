"""`wsiproc tiles`."""

from typing import Annotated, Any, Literal

from wsiproc.cli import parameters as shared
from wsiproc.cli.parameters import FIT, WRITE, Slides, option, output_option, with_options
from wsiproc.cli.printing import conclude, reporting
from wsiproc.core.errors import UsageError

CHOOSE = "Choosing tiles"


def _choosing(
    size: Annotated[int | None, option("A tile's side in pixels.", CHOOSE, default="256")] = None,
    stride: Annotated[int | None, option("The step between tiles.", CHOOSE, default="size")] = None,
    min_tissue: Annotated[
        float | None,
        option("The least share of tissue, without blood and ink.", CHOOSE, default="0.5"),
    ] = None,
    max_blood: Annotated[
        float | None, option("The greatest share of blood, such as 0.25.", CHOOSE)
    ] = None,
    max_ink: Annotated[float | None, option("The greatest share of ink.", CHOOSE)] = None,
    min_sharpness: Annotated[float | None, option("The least sharpness, 0 to 1.", CHOOSE)] = None,
    coords: Annotated[
        str | None,
        option("Take the tiles of this table, or of a folder of them.", CHOOSE, metavar="CSV"),
    ] = None,
    result: Annotated[
        str | None,
        option("Use the fit and masks of this result, or folder of them.", CHOOSE, metavar="ZARR"),
    ] = None,
) -> None: ...


def _normalizing(
    normalize: Annotated[
        bool, option("Normalise the images to a typical H&E.", FIT, "--normalize")
    ] = False,
) -> None: ...


@with_options(
    _choosing,
    shared.colour_method,
    _normalizing,
    shared.saved_fit,
    *shared.PER_SLIDE,
)
def tiles(
    slides: Slides,
    output: Annotated[str, output_option("A folder. Each slide gets NAME.tiles in it.")],
    images: Annotated[bool, option("Write each tile as an image too.", WRITE, "--images")] = False,
    format: Annotated[
        Literal["png", "jpg"] | None, option("Of the images.", WRITE, default="png")
    ] = None,
    **options: Any,
) -> None:
    """Write a table of tiles with their tissue, blood, ink and sharpness, and the images."""
    from wsiproc.verbs.tiles import write_tiles

    if format is not None and not images:
        raise UsageError("--format is that of the images; ask for them with --images")
    with reporting() as report:
        kind = (format or "png") if images else None
        records = write_tiles(slides, output, images=kind, **report, **options)
    conclude(records)
