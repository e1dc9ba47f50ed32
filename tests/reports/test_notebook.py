"""The pictures that Jupyter shows."""

import io

import numpy as np
import pytest
from PIL import Image
from wsiproc.reports.notebook import fit_png, result_png, slide_png

import wsiproc
from wsiproc.masks.classes import BLOOD, COLOURS, INK
from wsiproc.synthetic import BACKGROUND, STAIN_MATRIX


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]), int)


def count(image, colour, tolerance=0):
    return np.sum(np.abs(image - colour).max(axis=-1) <= tolerance)


def test_jupyter_finds_the_pictures(slide_path, result):
    slide = wsiproc.open_slide(slide_path)
    assert slide._repr_png_() == slide_png(slide)
    assert result.fit._repr_png_() == fit_png(result.fit)
    assert result._repr_png_() == result_png(result)


def test_a_slide_shows_its_thumbnail(slide_path, section):
    image, glass = pixels(slide_png(wsiproc.open_slide(slide_path))), np.mean(section.classes == 0)
    assert count(image, BACKGROUND, 3) / (640 * 453) == pytest.approx(glass, abs=0.03)


def test_a_fit_shows_its_stains_and_glass(result):
    image = pixels(fit_png(result.fit))
    assert count(image, BACKGROUND, 1) > 10_000
    for vector in STAIN_MATRIX.T:
        assert count(image, BACKGROUND * np.exp(-0.8 * vector), 5) > 100


def test_a_result_shows_blood_and_ink(result):
    image = pixels(result_png(result))
    assert count(image, COLOURS[BLOOD]) > 500 and count(image, COLOURS[INK]) > 100


@pytest.mark.parametrize("outputs", ["concentrations", "score", "classes", "anomaly"])
@pytest.mark.parametrize("rows", [1, 560])
def test_any_result_has_a_picture(result, small, tmp_path, outputs, rows):
    rgb = small[280:281] if rows == 1 else small
    made = wsiproc.run(rgb, tmp_path / "a.zarr", outputs=outputs, fit=result.fit)
    below_caption = pixels(result_png(made))[36:]
    assert below_caption.min() < 240
