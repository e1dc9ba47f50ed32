"""Files that each format version wrote. Every later release must open them, whole.

Never write these files again: a new version adds a folder of its own.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import wsiproc
from tests.builders import whole
from wsiproc.model.documents import VERSIONS

FOLDERS = sorted((Path(__file__).parent / "formats").iterdir())
every_version = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def pixels(path):
    return whole(wsiproc.open_slide(path))


def test_the_newest_version_has_its_files():
    assert str(max(VERSIONS.values())) in [folder.name for folder in FOLDERS]


@every_version
@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_a_store_opens_and_its_fit_still_gives_its_maps(folder, ngff):
    result = wsiproc.open_result(folder / f"maps-{ngff}.zarr")
    assert result.fit == wsiproc.load_fit(folder / "fit.json")
    assert (result.mpp, result.origin, result.shapes) == (0.5, (0, 0), [(12, 640), (6, 320)])
    stored, applied = result.maps(), result.fit.apply(pixels(folder / "pixels.png"))
    np.testing.assert_allclose(stored.concentrations, applied.concentrations, atol=0.004)
    np.testing.assert_allclose(stored.score, applied.score, atol=result.fit.threshold / 250)
    np.testing.assert_array_equal(stored.classes, applied.classes)
    np.testing.assert_array_equal(stored.anomaly, applied.anomaly)
    np.testing.assert_array_equal(result.maps(1).classes, applied.classes[::2, ::2])
    assert result.summary["pixels"]["blood"] == applied.blood.sum() > 0


@every_version
def test_a_fit_of_other_stains_opens(folder):
    fit, saved = wsiproc.load_fit(folder / "fit-hdab.json"), (folder / "fit-hdab.json").read_text()
    assert (fit.stain_names, fit.blood, fit.method) == (
        ("hematoxylin", "dab"),
        "published",
        "macenko",
    )
    assert fit.threshold == json.loads(saved)["anomaly"]["threshold"]


@every_version
@pytest.mark.parametrize("method", ["bksvd", "reinhard", "linpict"])
def test_a_normaliser_still_gives_its_colours(folder, method):
    found = wsiproc.load_normalizer(folder / f"{method}.json")(pixels(folder / "pixels.png"))
    np.testing.assert_allclose(found.astype(int), pixels(folder / f"{method}.png"), atol=1)


@every_version
def test_a_normalised_store_opens(folder):
    np.testing.assert_array_equal(pixels(folder / "rgb.zarr"), pixels(folder / "bksvd.png"))
