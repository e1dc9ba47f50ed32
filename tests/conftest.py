import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import wsiproc
from wsiproc.synthetic import BACKGROUND, Section, draw_section, write_slide

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public test data. Tests on it skip without it, except in CI."""
    if "WSIPROC_DATA" not in os.environ and not os.environ.get("CI"):
        pytest.skip("set WSIPROC_DATA to test on real images")
    return Path(os.environ["WSIPROC_DATA"])


@pytest.fixture(scope="session")
def section():
    """A drawn section with odd sides, set in a wide margin of glass."""
    drawn = draw_section(1301, 1099)
    margin = [(600, 0), (1100, 0)]
    rgb = np.pad(drawn.rgb, [*margin, (0, 0)])
    rgb[:600] = rgb[:, :1100] = BACKGROUND
    rgb.flags.writeable = False
    concentrations = np.pad(drawn.concentrations, [*margin, (0, 0)])
    return Section(rgb, concentrations, np.pad(drawn.classes, margin))


@pytest.fixture(scope="session")
def slide_path(section, tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "section.tiff"
    write_slide(path, section.rgb)
    return path


@pytest.fixture(scope="session")
def result(slide_path, tmp_path_factory):
    """An undisturbed run with the default settings. Tests must not change it."""
    return wsiproc.run(slide_path, tmp_path_factory.mktemp("result") / "section.zarr")


@pytest.fixture(scope="session")
def small():
    """Pixels that are quick to process."""
    rgb = draw_section(640, 560, seed=1).rgb
    rgb.flags.writeable = False
    return rgb
