"""A user's function on the engine, against SciPy and NumPy on the whole image."""

import importlib
import signal
import subprocess
import sys
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaozarrs
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from scipy import ndimage

import wsiproc
from tests.builders import (
    Stop,
    damage_tile,
    files_of,
    noise,
    posix_only,
    rectangle,
    stop_after,
    summary_rows,
    wait_for,
    whole,
    write_roi,
    write_tiff,
)
from tests.servers import Cluster

ROOT = Path(__file__).parents[2]


def blur(tile, mode="reflect"):
    green = tile["rgb"][..., 1].astype(np.float32)
    return {"blur": ndimage.gaussian_filter(green, 5, radius=15, mode=mode)}


def fails_on_the_right(tile):
    return {"red": tile["rgb"][..., 0] * (1 // (tile["x"] < 2000))}


@pytest.mark.parametrize("block_size", [1, 1024, 4096])
@pytest.mark.parametrize("mode", ["reflect", "constant", "mirror"])
def test_a_filter_equals_scipy_on_the_whole_image(tmp_path, block_size, mode):
    rgb = noise(1537, 1030)  # Its last chunks are narrower than the halo.
    options = {"halo": 15, "block_size": block_size, "workers": 2}
    result = wsiproc.map_tiles(partial(blur, mode=mode), rgb, tmp_path / "a.zarr", **options)
    np.testing.assert_array_equal(result.layer("blur"), blur({"rgb": rgb}, mode)["blur"])


@settings(max_examples=12)
@given(
    width=st.integers(1, 1100),
    height=st.integers(1, 600),
    halo=st.integers(0, 600),
    tile=st.sampled_from([64, 240]),
)
def test_any_halo_on_any_shape_equals_scipy(tmp_path_factory, width, height, halo, tile):
    folder, rgb = tmp_path_factory.mktemp("halo"), noise(width, height)
    slide = write_tiff(folder / "a.tiff", rgb, tile=(tile, tile))

    def total(item):
        values = item["rgb"][..., 0].astype(float)
        for axis in (0, 1):
            values = ndimage.correlate1d(values, np.ones(2 * halo + 1), axis, mode="constant")
        return {"total": values}

    result = wsiproc.map_tiles(total, slide, folder / "a.zarr", halo=halo, keep_glass=True)
    np.testing.assert_array_equal(result.layer("total"), total({"rgb": rgb})["total"])


@pytest.mark.parametrize("halo", [0, 5, 16])
def test_the_inputs_are_the_whole_slides_even_in_the_halo(slide_path, result, tmp_path, halo):
    inputs = ["rgb", "concentrations", "score", "classes", "anomaly"]

    def spread(tile):
        assert list(tile) == [*inputs, "x", "y", "slide"]
        shifted = ndimage.shift(tile["classes"], (halo, -halo), order=0)
        return {"shifted": shifted, "stains": tile["concentrations"], "flag": tile["anomaly"]}

    made = wsiproc.map_tiles(
        spread, slide_path, tmp_path / "a.zarr", halo=halo, inputs=inputs, keep_glass=True
    )
    assert made.fit == result.fit and made.summary["stain_type"] == "he"
    maps = made.fit.apply(rgb := whole(wsiproc.open_slide(slide_path)))
    for name, expected in spread({"rgb": rgb, **vars(maps), "x": 0, "y": 0, "slide": 0}).items():
        np.testing.assert_array_equal(made.layer(name), expected)


def test_x_and_y_are_the_corner_of_the_arrays_at_level_0(slide_path, tmp_path):
    def place(tile):
        rows, columns = np.indices(tile["rgb"].shape[:2], np.int32)
        return {"x": tile["x"] + 2 * columns, "y": tile["y"] + 2 * rows}

    made = wsiproc.map_tiles(place, slide_path, tmp_path / "a.zarr", halo=9, mpp=1, keep_glass=True)
    np.testing.assert_array_equal(
        [made.layer("y"), made.layer("x")], 2 * np.indices(made.shapes[0])
    )


def test_glass_is_skipped_as_run_skips_it_but_a_halo_reaches_further(slide_path, result, tmp_path):
    def ones(tile):
        return {"ones": np.ones(tile["rgb"].shape[:2], bool)}

    def chunks(store, array):
        return {key[len(array) :] for key in files_of(store.path) if key.startswith(array)}

    near, far = (
        wsiproc.map_tiles(ones, slide_path, tmp_path / f"{h}.zarr", halo=h) for h in (9, 800)
    )
    assert chunks(near, "labels/ones/0/0/") == chunks(result, "labels/classes/0/0/")
    reached = ndimage.maximum_filter(result.maps().classes.compute() > 0, 1601)
    assert far.layer("ones").compute()[reached].all()
    assert not near.layer("ones").compute()[reached].all()


def mixed(tile):
    rgb = tile["rgb"]
    return {
        "image": rgb[..., 0] > 99,
        "file": rgb[..., 1].astype(np.int64) << 50,
        "small": rgb[..., 2].astype(np.float16) / 4,
        "pair": (rgb[..., :2].astype("i2") - 300).astype(">i2"),
        "one": rgb[..., :1] > 9,
    }


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
@pytest.mark.parametrize("names", ["image file small pair one", "file", "pair", "one image"])
def test_layers_keep_their_dtype_and_other_programs_read_them(tmp_path, ngff, names):
    rgb, names = noise(700, 530), names.split()
    made = wsiproc.map_tiles(
        lambda tile: {name: mixed(tile)[name] for name in names},
        rgb,
        tmp_path / "a.zarr",
        ngff=ngff,
    )
    yaozarrs.validate_zarr_store(made.path)
    root, *others = Reader(parse_url(made.path))()
    labels = {node.zarr.basename(): node.data for node in others if node.data}
    channels = dict(zip(root.metadata["channel_names"], root.data[0], strict=True))
    assert wsiproc.open_result(made.path).outputs == tuple(names)
    assert [checked.status for checked in wsiproc.check(made)] == ["whole"]
    for name in names:
        expected, layer = mixed({"rgb": rgb})[name], made.layer(name).compute()
        assert layer.dtype.name == expected.dtype.name
        np.testing.assert_array_equal(layer, expected)
        part = made.read(name, wsiproc.Box(500, 3, 40, 9))
        np.testing.assert_array_equal(part, expected[3:12, 500:540])
        if name in ("image", "file"):
            np.testing.assert_array_equal(labels[name][1][0], expected[::2, ::2])
        else:
            first = channels[name if expected.ndim == 2 else f"{name} 0"]
            np.testing.assert_array_equal(first, np.atleast_3d(expected)[..., 0])


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "uint32", "f4", "f8"])
@pytest.mark.parametrize("channels", [2, 3])
def test_coarser_levels_of_an_image_are_means(tmp_path, dtype, channels):
    is_float = dtype[0] == "f"
    low, high = (0, 3e38) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def extremes(tile):
        return {"a": (low + tile["rgb"][..., :channels] / 255 * (high - low)).astype(dtype)}

    rgb = noise(600, 40)
    made = wsiproc.map_tiles(extremes, rgb, tmp_path / "a.zarr")
    means = extremes({"rgb": rgb})["a"].astype(float).reshape(20, 2, 300, 2, -1).mean(axis=(1, 3))
    expected = means.astype(dtype) if is_float else np.rint(means)
    np.testing.assert_allclose(made.layer("a", level=1), expected, rtol=1e-12)


def test_what_is_outside_the_roi_or_unreadable_is_zero(section, tmp_path):
    slide = write_tiff(tmp_path / "a.tif", section.rgb, tile=(256, 256), compression="zlib")
    damage_tile(slide, tmp_path / "b.tif", 6, 4)
    roi = write_roi(tmp_path / "roi.geojson", [rectangle(1300, 900, 2000, 1500)])
    options = {"roi": roi, "skip_bad_tiles": True, "halo": 15}
    made = wsiproc.map_tiles(blur, tmp_path / "b.tif", tmp_path / "a.zarr", **options)
    expected = np.zeros(made.shapes[0], bool)
    expected[900:1500, 1300:2000] = True
    expected[1024:1280, 1536:1792] = False
    np.testing.assert_array_equal(made.layer("blur") > 0, expected)
    assert made.summary["warnings"] == ["65,536 pixels could not be read"]


def test_a_run_resumes_and_is_repaired_and_kept(slide_path, tmp_path):
    calls = []

    def nuclei(tile):
        calls.append(1)
        return {"nuclei": tile["concentrations"][..., 0] > 1}

    run = partial(wsiproc.map_tiles, nuclei, slide_path, inputs="concentrations", block_size=1)
    clean, everything = files_of(run(tmp_path / "clean.zarr").path), len(calls)
    with pytest.raises(Stop):
        run(tmp_path / "a.zarr", progress=stop_after(6), workers=1)
    assert files_of(run(tmp_path / "a.zarr").path) == clean
    run(tmp_path / "a.zarr")
    assert len(calls) == 2 * everything
    (tmp_path / "a.zarr/labels/nuclei/0/0/2/3").unlink()
    assert files_of(run(tmp_path / "a.zarr").path) == clean


@pytest.mark.parametrize("finished", [False, True])
def test_a_changed_function_never_takes_over_old_work(tmp_path, finished):
    def scaled(factor):
        return lambda tile: {"red": tile["rgb"][..., 0] * factor}

    rgb, output = noise(1500, 1100), tmp_path / "a.zarr"
    with nullcontext() if finished else pytest.raises(Stop):
        progress = None if finished else stop_after(3)
        wsiproc.map_tiles(scaled(1.0), rgb, output, progress=progress, block_size=1, workers=1)
    with pytest.raises(wsiproc.OutputError, match="other settings: function; pass --overwrite"):
        wsiproc.map_tiles(scaled(2.0), rgb, output)
    made = wsiproc.map_tiles(scaled(2.0), rgb, output, overwrite=True)
    np.testing.assert_array_equal(made.layer("red"), rgb[..., 0] * 2.0)


SCRIPT = """
import os, sys, time, wsiproc
from tests.verbs.test_map_tiles import blur

def slow(tile):
    time.sleep(float(os.environ["PAUSE"]))
    os.write(1, b".")
    return blur(tile)

wsiproc.map_tiles(slow, *sys.argv[1:], halo=15, keep_glass=True, block_size=1, workers=2)
"""


@posix_only
def test_a_killed_run_resumes_in_another_process_and_equals_scipy(
    slide_path, tmp_path, monkeypatch
):
    command = [sys.executable, "-c", SCRIPT, slide_path, tmp_path / "a.zarr"]
    monkeypatch.setenv("PAUSE", "0.3")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=ROOT) as process:
        wait_for(lambda: len(list(tmp_path.glob("a.zarr/.journal-*/0.*"))) >= 4)
        process.send_signal(signal.SIGKILL)
    monkeypatch.setenv("PAUSE", "0")
    assert 0 < len(subprocess.check_output(command, cwd=ROOT)) <= 20 - 4
    expected = blur({"rgb": whole(wsiproc.open_slide(slide_path))})["blur"]
    np.testing.assert_array_equal(wsiproc.open_result(tmp_path / "a.zarr").layer("blur"), expected)


def assert_names_the_tile_and_the_line(**arguments):
    with pytest.raises(wsiproc.FunctionError, match=r"x=\d{4}, y=\d+.*ZeroDivision") as caught:
        wsiproc.map_tiles(fails_on_the_right, **arguments)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "in fails_on_the_right" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(wsiproc.FormatError):
        wsiproc.open_result(arguments["output"])


def test_an_exception_names_the_tile_and_keeps_the_traceback(slide_path, tmp_path):
    assert_names_the_tile_and_the_line(slide=slide_path, output=tmp_path / "a.zarr")


@pytest.mark.xdist_group("cluster")
def test_a_cluster_gives_scipys_values_and_the_functions_traceback(section, tmp_path):
    rgb = np.tile(section.rgb, (3, 2, 1))  # Too large to go to one worker whole.
    slide = write_tiff(tmp_path / "a.tif", rgb, rgb[::4, ::4], tile=(256, 256))
    expected = blur({"rgb": rgb})["blur"]
    with Cluster(tmp_path, workers=2) as cluster:
        shared = {"slide": slide, "scheduler": cluster.address, "keep_glass": True}
        for size in (1024, 4096):
            output = tmp_path / f"{size}.zarr"
            made = wsiproc.map_tiles(blur, output=output, halo=15, block_size=size, **shared)
            np.testing.assert_array_equal(made.layer("blur"), expected)
        assert_names_the_tile_and_the_line(output=tmp_path / "b.zarr", **shared)
        unsendable = (number for number in range(3))
        with pytest.raises(wsiproc.UsageError, match="cannot be sent to a cluster"):
            wsiproc.map_tiles(lambda tile: unsendable, output=tmp_path / "c.zarr", **shared)


HELPER = """
import functools, threading
LOCK = threading.Lock()

@functools.cache
def factor():
    return {}

def sent(tile):
    with LOCK:
        return {{"a": tile["rgb"][..., 0] * factor()}}

def importing(tile):
    import edited_helper
    return edited_helper.sent(tile)

def failing(tile):
    raise ValueError(threading.local())
"""


@pytest.mark.xdist_group("cluster")
def test_a_worker_never_runs_an_older_form_of_the_users_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # The workers start in this folder, and import from it.
    rgb, module = noise(64, 64), tmp_path / "edited_helper.py"
    module.write_text(HELPER.format(1.0))
    helper = importlib.import_module(module.stem)
    with Cluster(tmp_path, workers=1) as cluster:
        run = partial(wsiproc.map_tiles, slide=rgb, client=cluster.client)
        run(helper.importing, output=tmp_path / "a.zarr")
        module.write_text(HELPER.format(22.0))
        importlib.reload(helper)
        made = run(helper.sent, output=tmp_path / "b.zarr")
        np.testing.assert_array_equal(made.layer("a"), rgb[..., 0] * 22.0)
        with pytest.raises(wsiproc.FunctionError, match="restart the workers"):
            run(helper.importing, output=tmp_path / "c.zarr")
        with pytest.raises(wsiproc.FunctionError) as caught:  # Its cause cannot be pickled.
            run(helper.failing, output=tmp_path / "d.zarr")
        assert "in failing" in "".join(traceback.format_exception(caught.value))
        with pytest.raises(wsiproc.ClusterError, match="storage that all workers share"):
            run(helper.sent, output="memory://a.zarr")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: t["rgb"], "no dict of arrays"),
        (lambda t: {}, "no dict of arrays"),
        (lambda t: {"a": t["rgb"][4:-4, 4:-4]}, "leave the halo on"),
        (lambda t: {"a": 1.5}, "its shape is"),
        (lambda t: {"../a": t["rgb"]}, "its name must be"),
        (lambda t: {0: t["rgb"]}, "its name must be"),
        (lambda t: {"a": t["rgb"], "A": t["rgb"]}, "differ only in case"),
        (lambda t: {"a": t["rgb"] * 1j}, "not complex128"),
        (lambda t: {"a": t["rgb"].astype(int)}, "64-bit integers"),
        (lambda t: {"a": t["rgb"] * (0.5 if t["x"] else 1)}, "64 x 3, but elsewhere a as uint8"),
        (lambda t: Path("no such file").read_bytes(), "raised FileNotFoundError"),
    ],
)
def test_a_wrong_return_is_named(tmp_path, function, message):
    with pytest.raises(wsiproc.FunctionError, match=message):
        wsiproc.map_tiles(function, noise(700, 60), tmp_path / "a.zarr", halo=4)


def test_a_cohort_goes_on_past_a_failure_and_saves_none_of_its_words(
    slide_path, small, tmp_path, caplog
):
    def picky(tile):
        if tile["x"] > 1000:
            raise ValueError("patient) Smith")
        return blur(tile)

    slides, output = [slide_path, small], tmp_path / "out"
    planned = wsiproc.map_tiles_many(blur, slides, output, dry_run=True)
    assert planned[1].estimated_bytes == pytest.approx(640 * 560 * 4 * 4 / 3, abs=1)
    assert not output.exists()
    records = wsiproc.map_tiles_many(picky, slides, output)
    assert [record.status for record in records] == ["failed", "done"] and "in picky" in caplog.text
    assert "raised ValueError" in str(summary_rows(output))
    assert not any(b"Smith" in content for content in files_of(output).values())
    assert wsiproc.map_tiles_many(picky, slides, output)[1].status == "skipped"


def test_its_result_is_no_slide_and_no_result_of_run(small, tmp_path):
    (tmp_path / "slides").mkdir()
    write_tiff(tmp_path / "slides/a.tif", small)
    made = wsiproc.map_tiles(blur, small, tmp_path / "slides/blur.zarr")
    found = wsiproc.fit_many(tmp_path / "slides", tmp_path / "fits", dry_run=True)
    assert [record.name for record in found] == ["a"]
    for call in (
        lambda: wsiproc.export(made, tmp_path / "a.geojson"),
        lambda: wsiproc.report(made, tmp_path / "a.html"),
        lambda: wsiproc.tiles(small, result=made),
    ):
        with pytest.raises(wsiproc.FormatError, match="made by map_tiles"):
            call()
    with pytest.raises(wsiproc.OutputError, match="not this command's kind"):
        wsiproc.run(small, made.path, overwrite=True)
    with pytest.raises(wsiproc.UsageError, match="holds no fit"):
        _ = made.fit
    with pytest.raises(wsiproc.UsageError, match="holds no score, only blur"):
        made.layer("score")
    zarr.create_array(f"{made.path}/labels/mine", shape=(2, 2), dtype="u1", zarr_format=2)
    with pytest.raises(wsiproc.OutputError, match="someone added"):
        wsiproc.map_tiles(blur, small, made.path, overwrite=True)


def test_layer_gives_the_maps_of_run_too(result):
    for name in result.outputs:
        np.testing.assert_array_equal(result.layer(name, 1), getattr(result.maps(1), name))
    with pytest.raises(wsiproc.UsageError, match="0 or more"):
        result.read("classes", wsiproc.Box(-5, 0, 10, 10))
