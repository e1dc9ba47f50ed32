"""No option is ignored: each changes the result, is refused by name, or is a computing option."""

import inspect
import json
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tifffile
import typer

import wsiproc
from tests.builders import damage_tile, files_of, rectangle, write_roi, write_tiff
from tests.slides.test_formats import swapped_profile
from wsiproc.cli.commands import app
from wsiproc.synthetic import draw_section, write_slide

#: They say where and how the work is done, or watch it, and change no value. Other tests hold that.
COMPUTING = {"workers", "scheduler", "client", "block_size", "progress", "on_record"}


@dataclass(frozen=True)
class Try:
    """A value to try, and the options beside which it has a say."""

    value: Any
    beside: dict = field(default_factory=dict)


def tries(files):
    """For each option of any verb. A name that differs by verb has `verb.option`."""
    normalized = {"normalize": True}
    return {
        "method": Try("macenko"),
        "blood": Try("off"),
        "percentile": Try(0.6, {"blood": "published"}),
        "stains": Try("other", {"target": files / "target.tiff"}),
        "background": Try(230),
        "seed": Try(5),
        "level": Try(1),
        "mpp": Try(0.7),
        "source_mpp": Try(0.35, {"mpp": 0.7}),
        "icc": Try(True, {"stains": "other", "target": files / "target.tiff"}),
        "skip_bad_tiles": Try(True),
        "roi": Try(files / "roi.geojson"),
        "series": Try(1),
        "clusters": Try(4, {"method": "linpict", "target": files / "target.tiff"}),
        "published": Try(True, {"method": "linpict", "target": files / "target.tiff"}),
        "target": Try(files / "target.tiff"),
        "fit": Try(files / "fit.json"),
        "outputs": Try("classes"),
        "keep_glass": Try(True),
        "ngff": Try("0.5", {"format": "zarr"}),
        "compression": Try("lossless"),
        "quality": Try(50),
        "format": Try("png"),
        "overwrite": Try(True),
        "shard": Try("2/2"),
        "dry_run": Try(True),
        "size": Try(100),
        "stride": Try(100),
        "min_tissue": Try(0.9),
        "max_blood": Try(0),
        "max_ink": Try(0, {"min_tissue": 0}),
        "min_sharpness": Try(0.99),
        "normalize": Try(True),
        "augment": Try(True),
        "transform": Try(sorted),
        "images": Try("jpg"),
        "result": Try(files / "coarse.zarr"),
        "coords": Try([(3, 5)]),
        "halo": Try(3),
        "inputs": Try("classes"),
        "tiles.seed": Try(5, normalized),
        "export.classes": Try("blood"),
        "export.min_area": Try(500),
        "export.split": Try(True),
        "export.uncropped": Try(True),
        "report.slides": Try(files / "slide.tiff"),
        "augment.strength": Try(0.5),
        "augment.fit": Try(wsiproc.load_fit(files / "fit.json")),
    }


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A slide with a colour profile, much glass and two levels; and what goes with it."""
    folder = tmp_path_factory.mktemp("options")
    section = draw_section(640, 512, seed=2).rgb
    glass = np.broadcast_to(section[:1, :1], (512, 1152, 3)) - np.uint8(1)
    rgb = np.hstack([section, glass])
    rgb[::7, 1300::5] -= 2
    scale = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter", "compression": "zlib"}
    profile = swapped_profile()
    write_tiff(folder / "slide.tiff", rgb, rgb[::2, ::2], iccprofile=profile, **scale)
    damage_tile(folder / "slide.tiff", folder / "damaged.tiff", 4, 4)
    write_slide(folder / "target.tiff", np.rint(255 * (section / 255) ** 1.3).astype(np.uint8))
    with tifffile.TiffWriter(folder / "two.ome.tiff") as writer:
        for scan in (section, section[::-1, :500]):
            writer.write(scan, tile=(128, 128))
    write_roi(folder / "roi.geojson", [rectangle(0, 0, 330, 512)])
    wsiproc.fit(folder / "target.tiff").save(folder / "fit.json")
    wsiproc.run(folder / "slide.tiff", folder / "coarse.zarr", method="vahadane", level=1)
    bounded = wsiproc.open_slide(folder / "slide.tiff")
    bounded.bounds = bounded.bounds._replace(x=16, width=700)
    bounded.qupath_origin = bounded.bounds[:2]
    wsiproc.run(bounded, folder / "maps.zarr")
    return folder


def pixels_or_bytes(path):
    """What an output holds, without the stamp or the settings that any option would change."""
    if path.suffix == ".json":
        return {key: value for key, value in json.loads(path.read_text()).items() if key != "stamp"}
    if path.suffix in (".tiff", ".png"):
        return np.asarray(wsiproc.open_slide(path).to_dask()).tobytes()
    if path.suffix in (".zarr", ".tiles"):
        hidden = (".zattrs", "zarr.json", ".wsiproc-stamp")
        return {
            name: data for name, data in files_of(path).items() if not str(name).endswith(hidden)
        }
    return path.read_bytes()


def writing(ending):
    def outcome(verb, source, folder, options):
        kind = options.pop("format", None) if verb is wsiproc.normalize else None
        verb(source, output := folder / f"out.{kind or ending}", **options)
        return pixels_or_bytes(output)

    return outcome


def cohort(verb, source, folder, options):
    records = verb(source, folder / "out", **options)
    if any(record.error for record in records):
        raise wsiproc.OutputError(records[0].error)
    return [r.status == "done" and pixels_or_bytes(Path(r.output)) for r in records]


def returned(verb, source, folder, options):
    return verb(source, **options)


def dataset(verb, source, folder, options):
    tiles = verb(source, **{"size": 128, **options})
    first = tiles[0] if len(tiles) else {}
    arrays = [np.asarray(part).tobytes() for part in getattr(first, "values", lambda: first)()]
    return tiles.table.tobytes(), tiles.fits, arrays


def pixels(verb, source, folder, options):
    rgb = wsiproc.open_slide(source).read(0, 0, 400, 400)
    return verb(rgb, **{"fit": wsiproc.fit(rgb), "seed": 0, **options}).tobytes()


def opened(verb, source, folder, options):
    slide = verb(source, **options)
    return slide.mpp, slide.read(0, 0, 400, 400).tobytes()


def shifted(tile):
    arrays = {name: value for name, value in tile.items() if isinstance(value, np.ndarray)}
    return {name: np.roll(array, 1, axis=1) for name, array in arrays.items()}


def mapping(outcome):
    def with_function(verb, source, folder, options):
        inputs = {"inputs": "concentrations,classes,anomaly"}
        return outcome(partial(verb, shifted), source, folder, inputs | options)

    return with_function


#: How to call each verb and see what came of it.
VERBS = {
    "fit": returned,
    "fit_normalizer": returned,
    "open_slide": opened,
    "run": writing("zarr"),
    "normalize": writing("tiff"),
    "export": writing("geojson"),
    "report": writing("html"),
    "fit_many": cohort,
    "run_many": cohort,
    "normalize_many": cohort,
    "write_tiles": cohort,
    "map_tiles": mapping(writing("zarr")),
    "map_tiles_many": mapping(cohort),
    "tiles": dataset,
    "augment": pixels,
}


def options_of(name):
    found = list(inspect.signature(getattr(wsiproc, name)).parameters)[1 + ("map_" in name) :]
    return sorted(set(found) - COMPUTING - {"output"})


def test_every_verb_and_every_option_of_a_command_is_tried():
    functions = {name for name in wsiproc.__all__ if inspect.isfunction(getattr(wsiproc, name))}
    without_options = {"check", "load_fit", "load_normalizer", "open_result", "render_stain"}
    assert functions - set(VERBS) == without_options
    verbs = {"info": "open_slide", "tiles": "write_tiles"}
    verbs |= {name: f"{name}_many" for name in ("fit", "run", "normalize")}
    for name, command in typer.main.get_command(app).commands.items():
        flags = {p.name for p in command.params if p.param_type_name == "option"} - {"output"}
        tried = set() if name == "demo" else set(options_of(verbs.get(name, name)))
        assert flags - tried - COMPUTING <= {"pool", "as_json", "format"}, name


@pytest.mark.parametrize(("name", "option"), [(v, o) for v in VERBS for o in options_of(v)])
def test_an_option_changes_the_result(files, tmp_path, name, option):
    known, call = tries(files), VERBS[name]
    tried = known.get(f"{name}.{option}") or known[option]
    takes = options_of(name) + ["format"] * (name == "normalize")
    beside = {key: value for key, value in tried.beside.items() if key in takes}
    if name == "write_tiles" and option != "images":
        beside["images"] = "png"
    source = files / {"export": "maps.zarr", "report": "maps.zarr"}.get(name, "slide.tiff")
    if option == "skip_bad_tiles":
        source = files / "damaged.tiff"
    if option == "series":
        source, beside = files / "two.ome.tiff", {**beside, "series": 0}

    def outcome(folder, **options):
        (tmp_path / folder).mkdir(exist_ok=True)
        try:
            return call(getattr(wsiproc, name), source, tmp_path / folder, beside | options)
        except wsiproc.TileError, wsiproc.OutputError:
            if options or option not in ("overwrite", "skip_bad_tiles"):
                raise
            return "failed"

    if option == "overwrite":  # It has a say over an earlier output with other settings.
        other = {"export": {"split": True}, "report": {}}.get(name, {"background": 230})
        outcome("plain", **other)
        shutil.copytree(tmp_path / "plain", tmp_path / "tried")
    plain = outcome("plain")
    assert outcome("tried", **{option: tried.value}) != plain


@pytest.mark.parametrize(
    ("verb", "output", "given", "idle"),
    [
        *(("normalize", "a.tiff", {}, idle) for idle in ({"percentile": 0.6}, {"ngff": "0.5"})),
        ("normalize", "a.tiff", {"compression": "lossless"}, {"quality": 50}),
        *(("normalize", "a.png", {}, idle) for idle in ({"quality": 50}, {"compression": "jpeg"})),
        ("normalize", "a.jpg", {}, {"compression": "lossless"}),
        ("normalize", "a.json", {}, {"quality": 50}),
        *(
            ("normalize", "a.png", {"fit": "fit.json"}, idle)
            for idle in ({"background": 230}, {"blood": "off"}, {"seed": 1}, {"roi": "roi.geojson"})
        ),
        ("normalize", "a.png", {"fit": "fit.json", "target": "target.tiff"}, {"background": 230}),
        *(
            ("normalize", "a.png", {"method": "linpict", "target": "target.tiff"}, idle)
            for idle in ({"background": 230}, {"blood": "off"}, {"stains": "hdab"})
        ),
        ("run", "a.zarr", {"fit": "fit.json"}, {"stains": "hdab"}),
        ("tiles", None, {"fit": "fit.json"}, {"blood": "off"}),
        ("tiles", None, {"fit": "fit.json", "normalize": True}, {"background": 230}),
        ("tiles", None, {"result": "coarse.zarr", "normalize": True}, {"blood": "off"}),
        *(
            ("tiles", None, {"coords": [(0, 0)]}, idle)
            for idle in ({"stride": 9}, {"blood": "off"})
        ),
    ],
)
def test_an_option_with_no_say_is_refused(files, tmp_path, monkeypatch, verb, output, given, idle):
    monkeypatch.chdir(files)
    arguments = ["slide.tiff", *([tmp_path / output] if output else [])]
    with pytest.raises(wsiproc.UsageError, match=f"leave out {next(iter(idle))}"):
        getattr(wsiproc, verb)(*arguments, **given, **idle)
    assert not list(tmp_path.iterdir())
    getattr(wsiproc, verb)(*arguments, **given)


@pytest.mark.parametrize("idle", [{"level": 1}, {"mpp": 1}, {"seed": 1}, {"stains": np.eye(3)[:2]}])
def test_two_saved_fits_take_no_option_of_a_fit(files, idle):
    with pytest.raises(wsiproc.UsageError, match=f"leave out {next(iter(idle))}"):
        wsiproc.fit_normalizer(files / "fit.json", files / "fit.json", **idle)


@pytest.mark.parametrize("idle", [{"classes": "blood"}, {"source_mpp": 1}, {"level": 0}])
def test_stain_vectors_take_no_option_of_regions(files, tmp_path, idle):
    with pytest.raises(wsiproc.UsageError, match="would hold stain vectors"):
        wsiproc.export(files / "maps.zarr", tmp_path / "a.json", **idle)


@pytest.mark.parametrize("method", ["palette", "bksvd", "reinhard", "linpict"])
def test_every_normaliser_remembers_the_colour_profile(files, tmp_path, method):
    slide, options = files / "slide.tiff", {"method": method, "icc": True}
    normalizer = wsiproc.fit_normalizer(slide, slide, **options)
    wsiproc.normalize(slide, tmp_path / "saved.png", fit=normalizer)
    wsiproc.normalize(slide, tmp_path / "fitted.png", slide, **options)
    assert normalizer.icc
    assert pixels_or_bytes(tmp_path / "saved.png") == pixels_or_bytes(tmp_path / "fitted.png")


def test_a_pools_resolution_is_that_of_all_its_slides_or_none(small):
    fine, near, coarse = (wsiproc.open_slide(small, source_mpp=mpp) for mpp in (0.25, 0.26, 0.5))
    assert wsiproc.fit([fine, near]).mpp == wsiproc.fit([near, fine]).mpp == 0.255
    assert wsiproc.fit([fine, wsiproc.open_slide(small)]).mpp is None
    mixed = wsiproc.fit([fine, coarse])
    assert mixed.mpp is None and "0.25 to 0.5 µm/px" in mixed.warnings[0]
    assert wsiproc.fit([fine, coarse], mpp=0.5).mpp == 0.5


@pytest.mark.parametrize("output", ["a.png", "a.zarr"])
def test_normalize_warns_of_another_slides_fit_as_run_does(small, tmp_path, output):
    fit = wsiproc.fit(np.rint(small * 0.9).astype(np.uint8), source_mpp=0.25)
    expected = wsiproc.run(small, tmp_path / "run.zarr", fit=fit, source_mpp=1).summary["warnings"]
    assert len(expected) == 2
    assert (
        wsiproc.normalize(small, tmp_path / output, fit=fit, source_mpp=1)["warnings"] == expected
    )
    whole = wsiproc.normalize(small, tmp_path / f"b{output}", fit=wsiproc.fit_normalizer(fit))
    assert whole["warnings"] == expected[:1]


@pytest.mark.parametrize("ending", ["tiff", "ome.tiff", "zarr", "png", "jpg", "json"])
def test_a_second_normalize_returns_what_the_first_did(small, tmp_path, ending):
    output = tmp_path / f"a.{ending}"
    first = wsiproc.normalize(small, output)
    written = output.stat().st_mtime_ns
    assert wsiproc.normalize(small, output) == first and first["stain_type"] == "he"
    (record,) = wsiproc.normalize_many(small, output)
    assert (record.status, record.summary) == ("skipped", first)
    assert output.stat().st_mtime_ns == written


@pytest.mark.parametrize("ending", ["png", "zarr"])
def test_stating_the_only_compression_keeps_a_finished_output(small, tmp_path, ending):
    output = tmp_path / f"a.{ending}"
    wsiproc.normalize(small, output)
    assert wsiproc.normalize_many(small, output, compression="lossless")[0].status == "skipped"
