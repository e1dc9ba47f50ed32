"""What converters write: padded levels, 12 bits, black fill, YCbCr, several series, lost chunks."""

import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import wsiproc
from tests.builders import (
    APERIO,
    all_maps,
    cli,
    halved,
    save_image,
    whole,
    write_ome_zarr,
    write_tiff,
)
from wsiproc.slides.tiff_reader import TiffReader


def padded(rgb, tile, fill=255):
    return np.pad(
        rgb, [(0, -side % tile) for side in rgb.shape[:2]] + [(0, 0)], constant_values=fill
    )


def write_padded(path, rgb, steps, tile, tags, fill=255, flags=True):
    with tifffile.TiffWriter(path) as writer:
        for step in steps:
            level = padded(np.asarray(Image.fromarray(rgb).reduce(step)), tile, fill)
            scale = (
                {"resolution": (2e4 / step,) * 2, "resolutionunit": "centimeter"} if tags else {}
            )
            writer.write(
                level,
                tile=(tile, tile),
                subfiletype=int(step > 1 and flags),
                metadata=None,
                **scale,
            )
    return path


@given(
    width=st.integers(300, 1301),
    height=st.integers(300, 1099),
    step=st.sampled_from([2, 3, 4]),
    tile=st.sampled_from([64, 128, 256]),
    tags=st.booleans(),
    flags=st.booleans(),
)
def test_padded_levels_have_their_true_downsamples(
    section, tmp_path_factory, width, height, step, tile, tags, flags
):
    rgb, steps = section.rgb[-height:, -width:], [step**level for level in range(3)]
    path = write_padded(
        tmp_path_factory.mktemp("padded") / "a.tif", rgb, steps, tile, tags, 255, flags
    )
    slide = wsiproc.open_slide(path)
    assert len(slide.levels) > 1
    for index, level in enumerate(slide.levels):
        assert level.downsample == pytest.approx(steps[index], rel=1.5 / min(level.box[2:]))
        expected = np.asarray(Image.fromarray(rgb).reduce(steps[index]))
        found = slide.read(0, 0, *expected.shape[1::-1], index)
        np.testing.assert_array_equal(found[:-1, :-1], expected[:-1, :-1])


@pytest.mark.parametrize(("tags", "fill"), [(True, 255), (False, 255), (True, 0)])
def test_tissue_far_from_the_origin_of_a_padded_slide_is_found(small, tmp_path, tags, fill):
    rgb = np.full((4200, 4300, 3), small[0, 0])
    rgb[-560:, -640:] = small
    path = write_padded(tmp_path / "a.tif", rgb, (1, 4, 16), 512, tags, fill)
    plain = wsiproc.run(rgb, tmp_path / "b.zarr", outputs="classes")
    found = wsiproc.run(path, tmp_path / "a.zarr", outputs="classes").summary["pixels"]
    for name in ("tissue", "blood", "ink"):
        assert found[name] == pytest.approx(plain.summary["pixels"][name], rel=0.03)


def test_padded_levels_of_an_ome_zarr_go_by_its_scales(small, tmp_path):
    levels = [padded(level, 256) for level in halved(small, 2)]
    slide = wsiproc.open_slide(write_ome_zarr(tmp_path / "a.zarr", *levels, chunk=256))
    assert [level.downsample for level in slide.levels] == [1, 2, 4]


def widened(rgb, bits):
    return np.rint(rgb * ((2**bits - 1) / 255)).astype(np.uint16)


def ome_tiff(path, samples, **metadata):
    tifffile.imwrite(path, samples, tile=(128, 128), photometric="rgb", ome=True, metadata=metadata)


DEEP = {
    "stated": lambda path, rgb, bits: ome_tiff(path, widened(rgb, bits), SignificantBits=bits),
    "in the high bits": lambda path, rgb, bits: ome_tiff(
        path, widened(rgb, 16), SignificantBits=bits
    ),
    "stated as 16": lambda path, rgb, bits: ome_tiff(path, widened(rgb, bits), SignificantBits=16),
    "tiled": lambda path, rgb, bits: write_tiff(path, *(widened(x, bits) for x in halved(rgb, 1))),
    "strips": lambda path, rgb, bits: tifffile.imwrite(path, widened(rgb, bits), photometric="rgb"),
    "zarr": lambda path, rgb, bits: write_ome_zarr(path, widened(rgb, bits)),
    "png": lambda path, rgb, bits: path.write_bytes(imagecodecs.png_encode(widened(rgb, bits))),
}


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("kind", DEEP)
def test_fewer_bits_in_16_give_the_8_bit_pixels(small, tmp_path, kind, bits):
    DEEP[kind](tmp_path / "a", small, bits)
    slide = wsiproc.open_slide(tmp_path / "a")
    np.testing.assert_array_equal(whole(slide), small)
    assert len(slide.levels) == 1 + (kind == "tiled")


def test_a_stated_depth_keeps_a_dim_slide_dim_and_white_fill_white(small, tmp_path):
    dim, samples = small // 5, widened(small // 5, 12)
    dim[:99], samples[:99] = 255, 65535
    dim[200, :9], samples[200, :9] = 255, 4300  # As a lossy codec overshoots.
    ome_tiff(tmp_path / "a.tif", samples, SignificantBits=12)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(tmp_path / "a.tif")), dim)


def with_fill(rgb, value):
    """Unscanned on two sides and in the middle, with no edge on a tile's."""
    filled = rgb.copy()
    filled[:333] = filled[:, :613] = filled[333:491, 613:1001] = filled[1203:1467, 1400:1701] = (
        value
    )
    return filled


FILLED = {
    "tiff": lambda path, rgb: write_tiff(path, *halved(rgb, 2), tile=(256, 256)),
    "ome": ome_tiff,
    "strips": lambda path, rgb: tifffile.imwrite(path, rgb, compression="zlib", rowsperstrip=40),
    "zarr": lambda path, rgb: write_ome_zarr(path, *halved(rgb, 2), chunk=512),
    "png": lambda path, rgb: save_image(path, rgb, format="PNG", compress_level=1),
}


@pytest.mark.parametrize("kind", FILLED)
def test_black_fill_is_read_as_white(section, tmp_path, kind):
    FILLED[kind](tmp_path / "a", with_fill(section.rgb, 0))
    slide = wsiproc.open_slide(tmp_path / "a")
    np.testing.assert_array_equal(whole(slide), with_fill(section.rgb, 255))


@pytest.mark.parametrize("quality", [70, 90])
def test_black_fill_is_no_ink_in_a_jpeg_slide(data, tmp_path, quality):
    rgb, found = wsiproc.open_slide(data / "slides/bowel.tiff").read(3000, 3000, 2400, 1700), []
    for value in (0, 255):
        codec = {"compression": "jpeg", "compressionargs": {"level": quality}, "tile": (256, 256)}
        path = write_tiff(tmp_path / f"{value}.tif", *halved(with_fill(rgb, value), 2), **codec)
        found.append(wsiproc.run(path, tmp_path / f"{value}.zarr").summary)
    assert found[0]["ink_share"] < found[1]["ink_share"] + 0.001
    assert found[0]["pixels"]["tissue"] == pytest.approx(found[1]["pixels"]["tissue"], rel=0.02)


@pytest.mark.parametrize("shape", ["blot", "stroke", "eyepiece", "scale bar", "all"])
def test_other_black_stays_black(section, tmp_path, shape):
    y, x = np.indices(section.rgb.shape[:2])
    black = {
        "blot": np.hypot(x - 1500, y - 1000) < 350,
        "stroke": np.abs(y - 900 - 200 * np.sin(x / 300)) < 150,
        "eyepiece": np.hypot(x - 1200, y - 850) > 800,
        "scale bar": (np.abs(x - 2000) < 200) & (np.abs(y - 1600) < 20),
        "all": x >= 0,
    }[shape]
    rgb = np.where(black[..., None], np.uint8(0), section.rgb)
    margin = shape in ("blot", "scale bar")  # Fill on the same slide changes nothing.
    rgb[:, : 300 * margin] = 0
    slide = wsiproc.open_slide(FILLED["tiff"](tmp_path / "a.tif", rgb))
    rgb[:, : 300 * margin] = 255
    np.testing.assert_array_equal(whole(slide), rgb)
    np.testing.assert_array_equal(whole(slide, 2), halved(rgb, 2)[2])


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
@pytest.mark.parametrize(
    "fill", [np.s_[768:1024, 1280:1536], np.s_[900:1050], np.s_[:, -20:], np.s_[:1100, 1300:]]
)
def test_one_tile_a_band_and_a_thin_border_are_fill_on_every_level(
    section, tmp_path, compression, fill
):
    rgb = section.rgb.copy()
    rgb[fill] = 0
    path = write_tiff(tmp_path / "a.tif", *halved(rgb, 7), tile=(256, 256), compression=compression)
    for level, stored in enumerate(halved(rgb, 3)):
        found = whole(wsiproc.open_slide(path), level)[stored.max(axis=-1) == 0]
        assert (found.min(axis=-1) == 255).mean() > 0.99


def test_a_black_speck_has_no_more_of_the_slide_read(section, tmp_path, monkeypatch):
    rgb, decoded, decode = section.rgb.copy(), set(), TiffReader.decode
    rgb[:40, :40] = 0
    slide = wsiproc.open_slide(write_tiff(tmp_path / "a.tif", rgb, tile=(256, 256)))
    monkeypatch.setattr(TiffReader, "decode", lambda *at: decoded.add(at[1:]) or decode(*at))
    slide.read(0, 0, 40, 40)
    assert len(decoded) <= 9


def test_no_public_image_is_taken_for_filled(data):
    folders = ("ink", "artifacts/pen", "artifacts/thumbnails", "smears")
    paths = [p for f in folders for p in (data / f).rglob("*.[pj][np]g") if "mask" not in p.name]
    assert len(paths) > 20
    for path in paths:
        with Image.open(path) as image:
            if image.mode == "RGB" and not image.getexif():
                np.testing.assert_array_equal(whole(wsiproc.open_slide(path)), image, str(path))


def test_libvips_jpeg_2000_is_its_source(data):
    slide = wsiproc.open_slide(data / "formats/libvips-jpeg2000.tiff")
    found, source = whole(slide), wsiproc.open_slide(data / "slides/CMU-1-Small-Region.svs")
    expected = source.read(600, 800, *found.shape[1::-1])
    assert np.abs(found.astype(int) - expected).mean() < 1.5
    reduced = np.asarray(Image.fromarray(expected).reduce(4))[:300, :250]
    coarse = wsiproc.open_slide(slide, source_mpp=1).read(0, 0, 250, 300, mpp=4)
    assert np.abs(coarse.astype(int) - reduced).mean() < 1.5


@pytest.mark.parametrize("mode", ["RGB", "YCbCr"])
@pytest.mark.parametrize("name", ["keratin", "pas", "giemsa", "cytokeratin", "glass"])
def test_jpeg_2000_under_one_code_may_be_rgb_or_ycbcr(data, tmp_path, name, mode):
    rgb = np.full((384, 384, 3), (240, 238, 242), np.uint8)
    if name != "glass":
        rgb = wsiproc.open_slide(data / f"hard/{name}.tiff").read(600, 600, 384, 384)
    stored = np.asarray(Image.fromarray(rgb).convert(mode))
    path = write_tiff(tmp_path / "a.tif", *halved(stored, 1), tile=(128, 128), compression=33004)
    assert len(wsiproc.open_slide(path).levels) == 2
    assert np.abs(whole(wsiproc.open_slide(path)).astype(int) - rgb).max() <= 3


def write_series(path, images):
    if path.suffix == ".zarr":
        zarr.open_group(path, mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
        for index, (name, rgb) in enumerate(images.items()):
            write_ome_zarr(path / str(index), *halved(rgb, 1), name=name)
        return path
    with tifffile.TiffWriter(path, ome=True) as writer:
        for name, rgb in images.items():
            writer.write(rgb, tile=(128, 128), metadata={"Name": name})
    return path


both_containers = pytest.mark.parametrize("file", ["a.ome.tiff", "a.zarr"])


@both_containers
@pytest.mark.parametrize("name", ["macrophages", "labelled CD68", "liver macro 3", "20x_BF_01"])
@pytest.mark.parametrize("others", [("label", "overview"), ("preview", "macro image"), ("", "x")])
def test_the_scan_is_found_whatever_its_name_and_place(small, tmp_path, file, name, others):
    images = {others[0]: small[:99, :120], others[1]: small[::3, ::3], name: small}
    slide = wsiproc.open_slide(write_series(tmp_path / file, images))
    np.testing.assert_array_equal(whole(slide), small)


@both_containers
def test_an_overview_may_be_larger_than_the_scan(small, tmp_path, file):
    images = {"label": small[:400], "overview": small, "40x": small[:300, :300]}
    assert wsiproc.open_slide(write_series(tmp_path / file, images)).levels[0].width == 300


@both_containers
def test_several_scans_are_chosen_between_by_series(small, tmp_path, file):
    images = {"label": small[:99, :99], "left": small, "right": small[::-1]}
    path = write_series(tmp_path / file, images)
    with pytest.raises(wsiproc.SlideError, match=r"1: 'left', 640 x 560.*2: 'right'.*--series"):
        wsiproc.open_slide(path)
    with pytest.raises(wsiproc.SlideError, match="no series 3"):
        wsiproc.open_slide(path, series=3)
    assert cli("run", path, "--series", 2, "-o", tmp_path / "one.zarr").returncode == 0
    with pytest.raises(wsiproc.OutputError, match="another slide"):
        wsiproc.run(path, tmp_path / "one.zarr", series=1)
    (tmp_path / "list.csv").write_text(f"path,name,series\n{file},left,1\n{file},right,2\n")
    left, right = wsiproc.run_many(tmp_path / "list.csv", tmp_path / "out")
    assert all_maps(right.output) == all_maps(tmp_path / "one.zarr") != all_maps(left.output)
    wsiproc.report(right.output, tmp_path / "a.html", slides=path)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(path, series=2)), small[::-1])


def test_a_slide_of_one_image_has_only_series_0(small, tmp_path):
    for source in (small, write_tiff(tmp_path / "a.svs", small, description=APERIO)):
        assert wsiproc.open_slide(source, series=0).levels[0].width == 640
        with pytest.raises(wsiproc.SlideError, match="no series 1"):
            wsiproc.open_slide(source, series=1)


def test_a_series_can_be_named_by_its_path_or_url(small, tmp_path):
    path = write_series(tmp_path / "a.zarr", {"left": small, "right": small[::-1]})
    np.testing.assert_array_equal(whole(wsiproc.open_slide(f"file://{path}/1")), small[::-1])
    records = wsiproc.fit_many([path / "0", f"file://{path}/1/"], tmp_path / "out")
    assert [(record.name, record.status) for record in records] == [
        ("a_0", "done"),
        ("a_1", "done"),
    ]


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize(
    "lost", ["0/?/4/6", "0/1/4/6", "0/?/[3-6]/*", "0/?/4/6 1/?/2/3", "0/2/0/0"]
)
def test_a_zarr_that_lost_chunks_of_tissue_is_refused(section, tmp_path, fill, lost):
    path = write_ome_zarr(tmp_path / "in.zarr", *halved(section.rgb, 3), chunk=256, fill=fill)
    for file in [file for pattern in lost.split() for file in path.glob(pattern)]:
        file.unlink()
    if (lost, fill) == ("0/2/0/0", 255):  # Glass with a white channel is still glass.
        assert whole(wsiproc.open_slide(path))[:256, :256].min() > 230
        return
    with pytest.raises(wsiproc.TileError, match="chunk is missing"):
        wsiproc.run(path, tmp_path / "a.zarr", keep_glass=True)
    skipping = wsiproc.run(path, tmp_path / "b.zarr", keep_glass=True, skip_bad_tiles=True)
    assert skipping.summary["pixels"]["unreadable"] >= 256**2


@pytest.mark.parametrize("lost", ["2/?/*/*", "[23]/?/*/*", "[123]/?/*/*", "2/?/1/1"])
def test_lost_chunks_of_a_coarse_level_lose_no_tissue(result, section, tmp_path, lost):
    path = write_ome_zarr(tmp_path / "in.zarr", *halved(section.rgb, 3), chunk=256)
    options = {"fit": result.fit, "outputs": "classes"}
    expected = wsiproc.run(path, tmp_path / "a.zarr", **options).summary["pixels"]
    for file in path.glob(lost):
        file.unlink()
    assert wsiproc.run(path, tmp_path / "b.zarr", **options).summary["pixels"] == expected


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("levels", [0, 3])
def test_chunks_that_a_writer_left_out_are_glass(section, tmp_path, fill, levels):
    rgb = section.rgb.copy()
    rgb[:768] = rgb[:, :1280] = fill
    path = write_ome_zarr(tmp_path / "a.zarr", *halved(rgb, levels), chunk=256, fill=fill)
    assert not (path / "0/0/0/0").exists()
    slide = wsiproc.open_slide(path)
    for level in range(levels + 1):
        assert whole(slide, level)[:90, :150].min() == 255


def test_a_broken_colour_profile_matters_only_with_icc(small, tmp_path):
    for name, options in {"a.tif": {}, "a.svs": {"description": APERIO}}.items():
        path = write_tiff(tmp_path / name, small, iccprofile=b"no profile" * 20, **options)
        np.testing.assert_array_equal(whole(wsiproc.open_slide(path)), small)
        with pytest.raises(wsiproc.SlideError, match="without --icc"):
            whole(wsiproc.open_slide(shutil.copy(path, tmp_path / "b"), icc=True))


def test_a_scale_that_is_no_whole_number_stays(small, tmp_path):
    coarse = np.asarray(Image.fromarray(small[:520, :520]).resize((200, 200)))
    path = write_ome_zarr(tmp_path / "a.zarr", small[:520, :520], coarse, chunk=200, steps=[1, 2.6])
    assert wsiproc.open_slide(path).levels[1].downsample == 2.6


def test_each_series_has_its_own_resolution(small, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tiff") as writer:
        for mpp in (0.5, 0.25):
            writer.write(small, metadata={"PhysicalSizeX": mpp, "PhysicalSizeY": mpp})
    assert [wsiproc.open_slide(tmp_path / "a.ome.tiff", series=n).mpp for n in (0, 1)] == [
        0.5,
        0.25,
    ]


def test_a_half_copied_zarr_with_no_coarser_level_left_is_refused(section, tmp_path):
    path = write_ome_zarr(tmp_path / "in.zarr", *halved(section.rgb, 3), chunk=512)
    for file in (*path.glob("[123]/?/*/*"), *path.glob("0/?/[23]/*")):
        file.unlink()
    with pytest.raises(wsiproc.TileError, match="chunk is missing"):
        wsiproc.run(path, tmp_path / "a.zarr")
