"""The dataset in other processes: pickles, PyTorch's loader and many slides."""

import importlib
import os
import pickle
import subprocess
import sys

import numpy as np
import psutil
import pytest

import wsiproc
from wsiproc.synthetic import write_slide


@pytest.fixture(scope="module")
def torch():
    return (importlib.import_module if os.environ.get("CI") else pytest.importorskip)("torch")


@pytest.fixture
def tiles(slide_path, small):
    outputs = ("rgb", "concentrations", "score", "classes", "anomaly")
    return wsiproc.tiles([slide_path, small], 200, outputs=outputs, normalize=True, augment=True)


@pytest.mark.torch
@pytest.mark.filterwarnings("error:.*not writable")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_give_the_items_of_each_epoch(torch, tiles, start):
    loader = torch.utils.data.DataLoader(
        tiles, 4, num_workers=2, multiprocessing_context=start, persistent_workers=True, timeout=120
    )
    seen = set()
    for epoch in (0, 1, 7):
        tiles.set_epoch(epoch)
        batches, items = list(loader), list(tiles)
        for name in items[0]:
            loaded = torch.cat([batch[name] for batch in batches])
            np.testing.assert_array_equal(loaded, [item[name] for item in items])
        seen.add(items[0]["rgb"].tobytes())
    assert len(seen) == 3


def test_a_plain_pickle_is_a_copy_at_the_same_epoch(tiles):
    tiles.set_epoch(3)
    copy, before = pickle.loads(pickle.dumps(tiles)), tiles[1]["rgb"]
    tiles.set_epoch(4)
    np.testing.assert_array_equal(copy[1]["rgb"], before)
    np.testing.assert_array_equal(copy.table, tiles.table)
    with pytest.raises(wsiproc.UsageError, match="epoch must be"):
        tiles.set_epoch(-1)


def test_torch_and_pandas_are_not_imported_and_no_shared_memory_is_named(slide_path):
    script = """
import sys, psutil, wsiproc
wsiproc.tiles(sys.argv[1], coords=[(0, 0)])[0]
assert not {"torch", "pandas"} & sys.modules.keys()
assert not psutil.Process().children()  # Named memory would start a resource tracker.
"""
    done = subprocess.run([sys.executable, "-c", script, slide_path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_hundreds_of_slides_pickle_small_and_hold_no_handles(small, tmp_path):
    write_slide(tmp_path / "0.tiff", small)
    for index in range(1, 300):
        (tmp_path / f"{index}.tiff").hardlink_to(tmp_path / "0.tiff")
    process = psutil.Process()
    handles = process.num_fds()
    fit, coords = wsiproc.fit(small), [[(200, 200), (300, 300)]] * 300
    tiles = wsiproc.tiles(tmp_path, 64, fit=fit, coords=coords, normalize=True)
    assert len({item["slide"] for item in tiles}) == len(tiles.table) / 2 == 300
    assert process.num_fds() <= handles + 4
    assert len(pickle.dumps(tiles)) < 300 * 2000
