"""The pictures that Jupyter shows."""

import io

import numpy as np
import pytest
from PIL import Image

import wsiproc
from wsiproc.core.layers import LABELS
from wsiproc.synthetic import BACKGROUND, STAIN_MATRIX


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]), int)


def count(image, colour, tolerance=0):
    return np.sum(np.abs(image - colour).max(axis=-1) <= tolerance)


def test_jupyter_finds_the_pictures(slide_path, result):
    slide = wsiproc.open_slide(slide_path)
    assert slide._repr_png_().startswith(b"\x89PNG")
    assert result.fit._repr_png_().startswith(b"\x89PNG")
    assert result._repr_png_().startswith(b"\x89PNG")


def test_a_slide_shows_its_thumbnail(slide_path, section):
    image, glass = (
        pixels(wsiproc.open_slide(slide_path)._repr_png_()),
        np.mean(section.classes == 0),
    )
    assert count(image, BACKGROUND, 3) / (640 * 453) == pytest.approx(glass, abs=0.03)


def test_a_fit_shows_its_stains_and_glass(result):
    image = pixels(result.fit._repr_png_())
    assert count(image, BACKGROUND, 1) > 10_000
    for vector in STAIN_MATRIX.T:
        assert count(image, BACKGROUND * np.exp(-0.8 * vector), 5) > 100


def test_a_result_shows_blood_and_ink(result):
    image = pixels(result._repr_png_())
    assert count(image, LABELS["blood"].colour) > 500 and count(image, LABELS["ink"].colour) > 100


@pytest.mark.parametrize("outputs", ["concentrations", "score", "classes", "anomaly"])
@pytest.mark.parametrize("rows", [1, 560])
def test_any_result_has_a_picture(result, small, tmp_path, outputs, rows):
    rgb = small[280:281] if rows == 1 else small
    made = wsiproc.run(rgb, tmp_path / "a.zarr", outputs=outputs, fit=result.fit)
    below_caption = pixels(made._repr_png_())[36:]
    assert below_caption.min() < 240
