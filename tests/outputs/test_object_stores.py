"""Results on S3, against two server programs."""

import secrets

import numpy as np
import pytest
import s3fs

import wsiproc
from tests.builders import Stop, assert_same_values, cli, stop_after, whole
from tests.servers import Cluster, s3_server
from wsiproc.verbs.run import MapOperation

pytestmark = pytest.mark.xdist_group("s3")
SMALL_BLOCKS = {"block_size": 1024, "workers": 1}


@pytest.fixture(scope="module", params=["moto", "rclone"])
def s3(request, tmp_path_factory):
    with (
        s3_server(request.param, tmp_path_factory.mktemp("s3")) as environment,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        files = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        files.mkdir("bucket")
        yield files


@pytest.fixture
def prefix(s3):
    return f"s3://bucket/{secrets.token_hex(4)}"


@pytest.mark.parametrize("ngff", ["0.4", "0.5"])
def test_an_interrupted_run_resumes_and_equals_one_on_disk(s3, prefix, result, slide_path, ngff):
    url = f"{prefix}/a.zarr"
    with pytest.raises(Stop):
        wsiproc.run(slide_path, url, ngff=ngff, progress=stop_after(2), **SMALL_BLOCKS)
    with pytest.raises(wsiproc.FormatError, match="unfinished"):
        wsiproc.open_result(url)
    remote = wsiproc.run(slide_path, url, ngff=ngff)
    assert_same_values(url, result.path)
    np.testing.assert_array_equal(remote.maps(2).score, result.maps(2).score)
    assert not [key for key in s3.find(url) if "journal" in key]


def test_overwrite_first_marks_the_old_store_unfinished(s3, prefix, result, slide_path, small):
    url = f"{prefix}/a.zarr"
    wsiproc.run(np.tile(small, (2, 2, 1)), url, ngff="0.5")
    with pytest.raises(wsiproc.OutputError, match="--overwrite"):
        wsiproc.run(slide_path, url)
    with pytest.raises(Stop):
        wsiproc.run(slide_path, url, overwrite=True, progress=stop_after(1), **SMALL_BLOCKS)
    with pytest.raises(wsiproc.FormatError, match="unfinished"):
        wsiproc.open_result(url)
    wsiproc.run(slide_path, url, overwrite=True)
    assert_same_values(url, result.path)
    assert not [key for key in s3.find(url) if key.endswith("zarr.json")]


def test_objects_that_are_not_ours_stay(s3, prefix, small):
    s3.pipe(f"{prefix}/a.zarr/notes.txt", b"mine")
    with pytest.raises(wsiproc.OutputError, match="not this command's kind"):
        wsiproc.run(small, f"{prefix}/a.zarr", overwrite=True)
    with pytest.raises(wsiproc.OutputError, match="only zarr"):
        wsiproc.normalize(small, f"{prefix}/a.tiff")
    assert len(s3.find(prefix)) == 1


def test_a_rival_between_blocks_keeps_its_store(prefix, result, slide_path):
    def rival(name, done, total):
        wsiproc.run(slide_path, f"{prefix}/a.zarr", overwrite=True)

    with pytest.raises(wsiproc.OutputError, match="another run"):
        wsiproc.run(slide_path, f"{prefix}/a.zarr", seed=1, progress=rival, **SMALL_BLOCKS)
    assert_same_values(wsiproc.open_result(f"{prefix}/a.zarr").path, result.path)


def test_a_rival_within_a_block_leaves_nothing_marked_finished(prefix, slide_path, monkeypatch):
    kernel = MapOperation.__call__

    def with_rival(*arguments):
        monkeypatch.undo()
        wsiproc.run(slide_path, f"{prefix}/a.zarr", overwrite=True)
        return kernel(*arguments)

    monkeypatch.setattr(MapOperation, "__call__", with_rival)
    with pytest.raises(wsiproc.OutputError, match="another run"):
        wsiproc.run(slide_path, f"{prefix}/a.zarr", seed=1, **SMALL_BLOCKS)
    with pytest.raises(wsiproc.FormatError, match="unfinished"):
        wsiproc.open_result(f"{prefix}/a.zarr")


def test_a_cluster_writes_a_cohort_and_its_summary(s3, prefix, result, slide_path, tmp_path):
    with Cluster(tmp_path, workers=1) as cluster:
        done = cli("run", slide_path, "-o", prefix, "--ngff", "0.5", "--scheduler", cluster.address)
    assert (done.returncode, done.stderr) == (0, "")
    assert_same_values(f"{prefix}/section.zarr", result.path)
    assert s3.cat(f"{prefix}/summary.csv").splitlines()[1].startswith(b"section,done")


def test_a_normalised_store_is_a_valid_input_where_it_lies(prefix, small):
    wsiproc.normalize(small, f"{prefix}/a.zarr")
    expected = wsiproc.fit_normalizer(small)(small)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(f"{prefix}/a.zarr")), expected)


def test_a_missing_bucket_is_one_error(s3, small):
    with pytest.raises(wsiproc.OutputError, match="s3://absent"):
        wsiproc.run(small, "s3://absent/a.zarr")
