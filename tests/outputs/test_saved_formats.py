"""Files that each format version wrote. Every later release must open them, whole.

Never write these files again: a new version adds a folder of its own.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import wsiproc
from tests.builders import whole
from wsiproc.fitting.documents import VERSIONS

FOLDERS = sorted((Path(__file__).parents[1] / "formats").iterdir())
NORMALIZERS = [
    p for folder in FOLDERS for p in sorted(folder.glob("*.json")) if "fit" not in p.name
]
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


@pytest.mark.parametrize("saved", NORMALIZERS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_normaliser_still_gives_its_colours(saved):
    found = wsiproc.load_normalizer(saved)(pixels(saved.with_name("pixels.png")))
    np.testing.assert_allclose(found.astype(int), pixels(saved.with_suffix(".png")), atol=1)


@every_version
def test_saved_fits_know_their_stain_type(folder):
    assert wsiproc.open_result(folder / "maps-0.4.zarr").summary["stain_type"] == "he"
    assert wsiproc.load_fit(folder / "fit-hdab.json").stain_type == "hdab"
    with pytest.raises(wsiproc.StainError, match="hdab"):
        wsiproc.fit_normalizer(folder / "fit-hdab.json", method="reinhard")


def test_a_fit_of_version_1_serves_the_default_normaliser():
    rgb, old, new = pixels(FOLDERS[0] / "pixels.png"), *(f / "fit.json" for f in FOLDERS[:2])
    assert np.array_equal(wsiproc.fit_normalizer(old, old)(rgb), rgb)
    mixed = wsiproc.fit_normalizer(new, old)
    assert np.abs(mixed(rgb).astype(int) - rgb).mean() < 1 and "fit again" in mixed.warnings[0]
    estimated, measured = (wsiproc.fit_normalizer(saved) for saved in (old, new))
    assert estimated.method == "palette"
    assert np.abs(estimated(rgb).astype(int) - measured(rgb)).mean() < 12


@pytest.mark.parametrize("value", [None, "x", {"stains": 1}, {"maxima": [1e300, -1e300]}])
def test_damage_to_version_1_is_named(value, tmp_path):
    document = json.loads((FOLDERS[0] / "fit.json").read_text())
    document["profile"] = document["profile"] | value if isinstance(value, dict) else value
    (tmp_path / "fit.json").write_text(json.dumps(document))
    with pytest.raises(wsiproc.FormatError, match="damaged fit"):
        wsiproc.load_fit(tmp_path / "fit.json")


@every_version
def test_a_normalised_store_opens(folder):
    np.testing.assert_array_equal(pixels(folder / "rgb.zarr"), pixels(folder / "bksvd.png"))


@every_version
def test_a_folder_of_tiles_serves_its_slide_and_can_be_replaced(folder, tmp_path):
    saved = shutil.copytree(folder / "cohort", tmp_path / "cohort")
    slide = shutil.copy(folder / "pixels.png", tmp_path / "one.png")
    tiles = wsiproc.tiles(slide, 12, coords=saved, fit=saved)
    assert tiles.table["x"].tolist() == [0, 300, 600] and wsiproc.check(saved)[0].ok
    np.testing.assert_array_equal(tiles[1]["rgb"], pixels(saved / "one.tiles/images/x300_y0.png"))
    options = {"size": 12, "coords": [(0, 0)], "overwrite": True}
    assert wsiproc.write_tiles(slide, saved, **options)[0].status == "done"
