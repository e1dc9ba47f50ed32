"""OME-Zarr on web servers that forbid listing, or fail now and then."""

import re
from collections import Counter
from importlib.metadata import requires

import numpy as np
import pytest

import wsiproc
from tests.builders import all_maps, halved, whole, write_ome_zarr
from tests.servers import web_server


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def test_the_web_client_is_installed_with_the_package():
    assert any(re.fullmatch(r"aiohttp[^;]*", line) for line in requires("wsiproc"))


@pytest.mark.parametrize("refusal", [403, 404])
@pytest.mark.parametrize("layout", [{}, {"version": 3}, {"version": 3, "shards": (1, 512, 512)}])
def test_a_host_that_forbids_listing_serves_a_slide(small, tmp_path, refusal, layout):
    rgb = np.pad(small, [(256, 0), (0, 0), (0, 0)])
    path = write_ome_zarr(tmp_path / "a.zarr", *halved(rgb, 1), chunk=256, **layout)
    with web_server(tmp_path, lambda path, is_file: not is_file and refusal) as url:
        remote = wsiproc.run(f"{url}/a.zarr", tmp_path / "remote.zarr")
        assert wsiproc.run_many(f"{url}/a.zarr", remote.path)[0].status == "skipped"
    assert all_maps(remote) == all_maps(wsiproc.run(path, tmp_path / "local.zarr"))


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_failure_is_retried(small, tmp_path, status):
    write_ome_zarr(tmp_path / "a.zarr", small, chunk=256)
    asked = Counter()

    def every_first_time(path, is_file):
        asked[path] += 1
        return asked[path] == 1 and status

    with web_server(tmp_path, every_first_time) as url:
        slide = wsiproc.open_slide(f"{url}/a.zarr", skip_bad_tiles=True)
        np.testing.assert_array_equal(whole(slide), small)


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("layout", [{}, {"version": 3, "shards": (1, 512, 512)}])
def test_a_lasting_failure_is_neither_a_bad_tile_nor_glass(
    small, tmp_path, monkeypatch, status, layout
):
    write_ome_zarr(tmp_path / "a.zarr", small, chunk=256, **layout)
    monkeypatch.setattr("wsiproc.core.folder.WebFolder._options", {"retry_wait": 0})
    failing = []
    with web_server(tmp_path, lambda *_: bool(failing) and status) as url:
        slide = wsiproc.open_slide(f"{url}/a.zarr", skip_bad_tiles=True)
        failing.append(True)
        with pytest.raises(wsiproc.SlideError, match=f"cannot be read.*{status}") as raised:
            whole(slide)
    assert not isinstance(raised.value, wsiproc.TileError)


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_a_result_is_read_and_checked_on_the_web(small, tmp_path, ngff):
    result = wsiproc.run(small, tmp_path / "a.zarr", ngff=ngff)
    with web_server(tmp_path, lambda path, is_file: not is_file and 403) as url:
        assert all_maps(f"{url}/a.zarr") == all_maps(result)
        assert wsiproc.check(f"{url}/a.zarr")[0].status == "whole"
        with pytest.raises(wsiproc.OutputError, match="can only be read"):
            wsiproc.run(small, f"{url}/a.zarr", overwrite=True)


def test_an_address_that_holds_no_zarr_says_so(tmp_path):
    (tmp_path / "a.svs").write_text("slide")
    with (
        web_server(tmp_path, lambda *_: None) as url,
        pytest.raises(wsiproc.SlideError, match="copy the slide to a disk"),
    ):
        wsiproc.open_slide(f"{url}/a.svs")
