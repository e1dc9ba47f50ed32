"""`wsiproc demo`: the whole job on a drawn slide, beside the answers that it was drawn with."""

import filecmp
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import wsiproc
from wsiproc.cli.printing import report_on, say
from wsiproc.core.files import whole_file
from wsiproc.core.layers import BLOOD
from wsiproc.stains.vectors import angles
from wsiproc.synthetic import STAIN_MATRIX, draw_section, write_slide


def run_demo(folder: Path) -> None:
    slide, store = folder / "slide.tiff", folder / "slide.zarr"
    say(f"Drawing {slide}. The first run also compiles the kernels.")
    section = draw_section()
    with TemporaryDirectory() as scratch:
        drawn = Path(scratch, slide.name)
        write_slide(drawn, section.rgb)
        if not (slide.is_file() and filecmp.cmp(drawn, slide, shallow=False)):
            with whole_file(slide, overwrite=False) as path:
                path.write_bytes(drawn.read_bytes())
    report_on(partial(wsiproc.run_many, slide, store))
    result = wsiproc.open_result(store)
    found, drawn_blood = result.maps().blood.compute(), section.classes == BLOOD
    error = angles(result.fit.stain_matrix, STAIN_MATRIX).max()
    jaccard = np.sum(found & drawn_blood) / np.sum(found | drawn_blood)
    say(f"Against the drawing: stains within {error:.1f} degrees, blood Jaccard {jaccard:.2f}.")
    page = wsiproc.report(result, folder / "report.html", slides=slide, overwrite=True)
    say(f"Open {page} in a browser.")
