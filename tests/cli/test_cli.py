"""The commands, as processes."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import wsiproc
from tests.builders import COMMAND, cli, files_of, save_image

COMMANDS = ["demo", "info", "fit", "run", "normalize", "tiles", "export", "report"]


def test_help_and_import_load_no_heavy_library():
    script = f"""
import sys, wsiproc.cli
for sys.argv[1:] in [["--help"], *([name, "--help"] for name in {COMMANDS})]:
    try:
        wsiproc.cli.main()
    except SystemExit as end:
        assert not end.code
assert not {{"numba", "dask", "zarr", "numpy"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"wsiproc {name}" in done.stdout for name in COMMANDS)


def test_every_public_name_resolves():
    assert all(callable(getattr(wsiproc, name)) for name in wsiproc.__all__)


def test_info(slide_path):
    facts = json.loads(cli("info", slide_path, "--json").stdout)
    assert facts["mpp"] == 0.5 and facts["reader"].startswith("direct")
    assert [(level["width"], level["height"]) for level in facts["levels"]] == [
        (2401, 1699),
        (601, 425),
    ]
    assert "0.25 µm/px" in cli("info", slide_path, "--source-mpp", "0.25").stdout


def test_run_prints_its_summary_and_skips_when_run_again(result, slide_path, tmp_path):
    first, second = (cli("run", slide_path, "-o", tmp_path / "a.zarr") for _ in range(2))
    assert (first.returncode, first.stderr, second.returncode) == (0, "", 0)
    assert f"({result.summary['blood_share']:.1%})" in first.stdout
    assert "already finished" in second.stdout
    assert files_of(tmp_path / "a.zarr") == files_of(result.path)
    refused = cli("run", slide_path, "-o", tmp_path / "a.zarr", "--seed", "1")
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1 and "seed" in refused.stderr


def test_options_are_spelt_as_the_keywords_are(slide_path, tmp_path):
    options = {"method": "macenko", "blood": "published", "percentile": 0.9, "seed": 3, "mpp": 1.0}
    options |= {"stains": "0.6,0.7,0.3;0.1,0.9,0.3", "background": "240,241,242"}
    arguments = [part for name, value in options.items() for part in (f"--{name}", value)]
    assert cli("fit", slide_path, "-o", tmp_path / "a.json", *arguments).returncode == 0
    fit = wsiproc.load_fit(tmp_path / "a.json")
    assert fit == wsiproc.fit(slide_path, **options) and fit.background == (240, 241, 242)
    cli(
        "run",
        slide_path,
        "-o",
        tmp_path / "a.zarr",
        "--fit",
        tmp_path / "a.json",
        "--outputs",
        "score",
    )
    result = wsiproc.open_result(tmp_path / "a.zarr")
    assert (result.fit, result.outputs) == (fit, ("score",))


def test_a_pooled_fit_serves_as_a_target(slide_path, small, tmp_path):
    other, pooled = save_image(tmp_path / "b.png", small), tmp_path / "pool.json"
    assert cli("fit", slide_path, other, "--pool", "-o", pooled).returncode == 0
    assert wsiproc.load_fit(pooled) == wsiproc.fit([slide_path, other])
    assert cli("fit", other, "--pool", "-o", pooled).returncode == 1
    assert cli("normalize", other, "--target", pooled, "-o", tmp_path / "n.png").returncode == 0
    expected = wsiproc.fit_normalizer(small, pooled)(small)
    np.testing.assert_array_equal(wsiproc.open_slide(tmp_path / "n.png").thumbnail(), expected)


def test_a_failed_slide_gives_exit_1_after_the_others(slide_path, tmp_path):
    done = cli("run", tmp_path / "no\x1b[2J\nsuch.svs", slide_path, "-o", tmp_path / "out")
    assert done.returncode == 1 and done.stdout.endswith("1 done, 1 failed\n")
    assert done.stderr.count("\n") == 1 and "\x1b" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["-o", "a.png"],
        ["-o", "a.zarr", "--percentile", "95"],
        ["-o", "a.zarr", "--outputs", "blod"],
        ["-o", "a.zarr", "--level", "0", "--mpp", "1"],
        ["-o", "a.zarr", "--method", "reinhard"],
        ["-o", "a.zarr", "--workers", "0"],
        ["-o", "a.zarr", "--block-size", "0"],
        [],
    ],
    ids=" ".join,
)
def test_wrong_usage_gives_exit_2(slide_path, tmp_path, arguments):
    done = cli("run", slide_path, *arguments, cwd=tmp_path)
    assert done.returncode == 2 and "Traceback" not in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_stays_off_stdout(slide_path, tmp_path):
    screen, terminal = os.openpty()
    command = [*COMMAND, "run", slide_path, "-o", tmp_path / "a.zarr"]
    environment = {**os.environ, "TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        assert b"MP/s" in shown.read(2**16)
    assert b"hematoxylin" in done.stdout and b"MP/s" not in done.stdout


def test_the_demo_runs_twice_and_replaces_nothing_of_the_users(tmp_path):
    for _ in range(2):
        done = cli("demo", tmp_path / "demo")
        assert done.returncode == 0, done.stderr
    assert 0.05 < wsiproc.open_result(tmp_path / "demo/slide.zarr").summary["blood_share"] < 0.15
    assert "<html" in (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    (tmp_path / "slide.tiff").write_text("mine")
    assert cli("demo", tmp_path).returncode == 1 and (tmp_path / "slide.tiff").read_text() == "mine"
