"""Files as users save them give the plain file's pixels, or a message that names the cause."""

import io
import shutil
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, ImageCms

import wsiproc
from tests.builders import cli, noise, save_image, whole, write_tiff


def rgba(rgb, alpha=255):
    return np.dstack([rgb, np.broadcast_to(np.uint8(alpha), rgb.shape[:2])])


def planar(rgb):
    return np.moveaxis(rgb, -1, 0)


def tiff_writer(convert=lambda rgb: rgb, **options):
    return lambda path, rgb: tifffile.imwrite(
        path, convert(rgb), **{"photometric": "rgb", **options}
    )


def turned(format):
    def write(path, rgb):
        exif = Image.Exif()
        exif[274] = 6
        Image.fromarray(np.rot90(rgb)).save(path, format, exif=exif, lossless=True)

    return write


def after_a_label(path, rgb):
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(noise(200, 200), metadata={"Name": "label image"})
        writer.write(rgb, tile=(32, 32))


def sixteen(rgb):
    return rgb.astype(np.uint16) * 257


SAME_PIXELS = {
    "one raw strip": tiff_writer(),
    "big-endian 16 bits": tiff_writer(sixteen, byteorder=">"),
    "LZW strips": tiff_writer(compression="lzw", rowsperstrip=7, predictor=True),
    "one deflate strip": tiff_writer(compression="zlib", rowsperstrip=10**6),
    "raw planes": tiff_writer(planar, planarconfig="separate"),
    "planes in strips": tiff_writer(
        planar, planarconfig="separate", compression="zlib", rowsperstrip=16
    ),
    "planes in tiles": tiff_writer(planar, planarconfig="separate", tile=(32, 32)),
    "16-bit tiles": tiff_writer(sixteen, tile=(32, 32)),
    "tiles with alpha": tiff_writer(rgba, tile=(32, 32), extrasamples=["unassalpha"]),
    "a fourth sample": tiff_writer(lambda rgb: rgba(rgb, 0), extrasamples=["unspecified"]),
    "JPEG 2000 tiles": tiff_writer(
        tile=(64, 64), compression="jpeg2000", compressionargs={"reversible": True}
    ),
    "WebP tiles": tiff_writer(
        tile=(64, 64), compression="webp", compressionargs={"lossless": True}
    ),
    "BigTIFF": tiff_writer(bigtiff=True, tile=(32, 32)),
    "OME channels": tiff_writer(
        planar, photometric="minisblack", ome=True, metadata={"axes": "CYX"}
    ),
    "ImageJ": tiff_writer(imagej=True),
    "turned TIFF": turned("TIFF"),
    "upside-down tiles": tiff_writer(
        lambda rgb: rgb[::-1, ::-1], tile=(32, 32), extratags=[(274, "H", 1, 3)]
    ),
    "three grey samples": tiff_writer(
        photometric="minisblack", planarconfig="contig", tile=(32, 32)
    ),
    "OME channels in another order": tiff_writer(
        lambda rgb: planar(rgb)[[2, 0, 1]],
        photometric="minisblack",
        ome=True,
        metadata={"axes": "CYX", "Channel": {"Color": [65535, -16776961, 16711935]}},
    ),
    "after a label": after_a_label,
    "turned PNG": turned("PNG"),
    "turned WebP": turned("WEBP"),
    "PNG with alpha": lambda path, rgb: save_image(path, rgba(rgb), format="PNG"),
    "16-bit PNG": lambda path, rgb: path.write_bytes(imagecodecs.png_encode(sixteen(rgb))),
    "CMYK TIFF": lambda path, rgb: Image.fromarray(rgb).convert("CMYK").save(path, "TIFF"),
    "BMP": lambda path, rgb: save_image(path, rgb, format="BMP"),
    "JP2": lambda path, rgb: save_image(path, rgb, format="JPEG2000"),
}


@pytest.mark.parametrize("width", [90, 2100])
@pytest.mark.parametrize("kind", SAME_PIXELS)
def test_each_way_of_saving_gives_the_same_pixels(tmp_path, kind, width):
    rgb = noise(width, 70 if width < 100 else 300)
    SAME_PIXELS[kind](tmp_path / "Bild ä.1.SVS", rgb)
    slide = wsiproc.open_slide(tmp_path / "Bild ä.1.SVS")
    np.testing.assert_array_equal(slide.read(31, 17, 50, 40), rgb[17:57, 31:81])
    np.testing.assert_array_equal(whole(slide), rgb)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_palette_is_looked_up(tmp_path, small, format):
    image = Image.fromarray(small).quantize(200)
    image.save(tmp_path / "a", format)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(tmp_path / "a")), image.convert("RGB"))


def test_jpeg_in_cmyk_turned_or_in_strips_keeps_its_colours(tmp_path, small):
    Image.fromarray(small).convert("CMYK").save(tmp_path / "cmyk.jpg", quality=98)
    turned("JPEG")(tmp_path / "turned.jpg", small)
    tifffile.imwrite(tmp_path / "strips.tif", small, compression="jpeg", rowsperstrip=48)
    for path in tmp_path.iterdir():
        assert np.abs(whole(wsiproc.open_slide(path)) - small.astype(int)).mean() < 4, path


@pytest.mark.parametrize("kind", ["png", "unassalpha", "assocalpha"])
def test_what_is_transparent_is_white(tmp_path, kind):
    straight = np.array([[[0, 0, 0, 0], [100, 50, 0, 255], [100, 50, 0, 51]]], np.uint8)
    premultiplied = np.array([[[0, 0, 0, 0], [100, 50, 0, 255], [20, 10, 0, 51]]], np.uint8)
    if kind == "png":
        save_image(tmp_path / "a", straight, format="PNG")
    else:
        pixels = premultiplied if kind == "assocalpha" else straight
        tifffile.imwrite(tmp_path / "a", pixels, photometric="rgb", extrasamples=[kind])
    expected = [[[255, 255, 255], [100, 50, 0], [224, 214, 204]]]
    assert whole(wsiproc.open_slide(tmp_path / "a")).tolist() == expected


@pytest.mark.parametrize("channels_apart", [False, True])
def test_ome_tiff_opens_with_all_its_levels_and_its_resolution(tmp_path, channels_apart):
    levels = [noise(400, 300), noise(200, 150, 1), noise(100, 75, 2)]
    metadata = {"axes": "CYX" if channels_apart else "YXS"}
    metadata |= {f"PhysicalSize{a}{u}": v for a in "XY" for u, v in (("", 250), ("Unit", "nm"))}
    options = {"tile": (64, 64), "photometric": "minisblack" if channels_apart else "rgb"}
    arrange = planar if channels_apart else np.asarray
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(arrange(levels[0]), subifds=2, metadata=metadata, **options)
        for level in levels[1:]:
            writer.write(arrange(level), subfiletype=1, **options)
    slide = wsiproc.open_slide(tmp_path / "a.ome.tif")
    assert slide.mpp == 0.25 and [level.downsample for level in slide.levels] == [1, 2, 4]
    for index, level in enumerate(levels):
        np.testing.assert_array_equal(whole(slide, index), level)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_from_another_writer_opens_with_all_its_levels(tmp_path, version):
    levels = [noise(400, 300), noise(200, 150, 1)]
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2 if version == "0.4" else 3)
    image = root.create_group("0")
    for index, level in enumerate(levels):
        image.create_array(str(index), data=planar(level)[None, :, None], chunks=(1, 1, 1, 128, 96))
    axes = [{"name": a} for a in "tcz"] + [{"name": a, "unit": "millimeter"} for a in "yx"]
    scales = [[{"type": "scale", "scale": [1, 1, 1, size, size]}] for size in (0.0005, 0.001)]
    datasets = [{"path": str(i), "coordinateTransformations": s} for i, s in enumerate(scales)]
    for group, attributes in [
        (root, {"bioformats2raw.layout": 3}),
        (image, {"multiscales": [{"axes": axes, "datasets": datasets}]}),
    ]:
        group.attrs.update(attributes if version == "0.4" else {"ome": attributes})
    slide = wsiproc.open_slide(tmp_path / "a.zarr")
    assert slide.mpp == 0.5
    for index, level in enumerate(levels):
        np.testing.assert_array_equal(whole(slide, index), level)


@pytest.mark.parametrize("tile", [None, (64, 64)])
@pytest.mark.parametrize(
    ("resolution", "unit", "mpp"),
    [
        ((20000, 20000), "centimeter", 0.5),
        ((101600, 101600), "inch", 0.25),
        ((20000, 20000), "none", None),
        ((72, 72), "inch", None),
        ((1200, 1200), "inch", None),
        ((2004008, 2004008), "centimeter", None),
        ((20000, 40000), "centimeter", None),
    ],
)
def test_only_a_plausible_resolution_is_believed(tmp_path, tile, resolution, unit, mpp):
    options = {"resolution": resolution, "resolutionunit": unit, "tile": tile}
    assert wsiproc.open_slide(write_tiff(tmp_path / "a.tif", noise(99, 99), **options)).mpp == mpp


def test_without_a_resolution_levels_work_and_mpp_asks_for_it(tmp_path, small):
    path = save_image(tmp_path / "a.png", small, dpi=(72, 72))
    result = wsiproc.run(path, tmp_path / "a.zarr")
    assert result.mpp is None and result.summary["area_mm2"] is None
    with pytest.raises(wsiproc.SlideError, match="--source-mpp"):
        wsiproc.run(path, tmp_path / "b.zarr", mpp=1)
    halved = wsiproc.run(path, tmp_path / "b.zarr", mpp=1, source_mpp=0.5)
    assert (halved.mpp, halved.downsample, halved.shapes[0]) == (1, 2, (280, 320))


def test_a_20_megapixel_photo_gives_the_result_of_its_pixels(tmp_path, small):
    path = save_image(tmp_path / "a.jpg", np.tile(small, (7, 8, 1)))
    with Image.open(path) as image:
        assert wsiproc.fit(path) == wsiproc.fit(np.asarray(image))


def swapped_profile():
    """sRGB with its red and green primaries exchanged."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")


def test_icc_is_one_recorded_choice_for_fit_and_apply(tmp_path, small):
    path = write_tiff(tmp_path / "a.tif", small[..., [1, 0, 2]], iccprofile=swapped_profile())
    np.testing.assert_array_equal(whole(wsiproc.open_slide(path)), small[..., [1, 0, 2]])
    converted = whole(wsiproc.open_slide(path, icc=True))
    np.testing.assert_allclose(converted.astype(int), small, atol=1)

    wsiproc.fit(path, icc=True).save(tmp_path / "fit.json")
    result = wsiproc.run(path, tmp_path / "a.zarr", fit=tmp_path / "fit.json")
    assert result.fit.icc
    np.testing.assert_array_equal(result.maps().classes, result.fit.apply(converted).classes)
    with pytest.raises(wsiproc.UsageError, match="made with --icc"):
        wsiproc.run(path, tmp_path / "b.zarr", fit=result.fit, icc=False)

    wsiproc.normalize(path, tmp_path / "saved.json", icc=True)
    wsiproc.normalize(path, tmp_path / "saved.png", fit=tmp_path / "saved.json")
    expected = wsiproc.fit_normalizer(converted)(converted)
    np.testing.assert_array_equal(whole(wsiproc.open_slide(tmp_path / "saved.png")), expected)

    for name in ("out.tiff", "out.png"):
        wsiproc.normalize(path, tmp_path / name, icc=True)
        assert not wsiproc.open_slide(tmp_path / name).has_icc_profile


def with_tags(**values):
    def write(path):
        write_tiff(path, noise(64, 64))
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for name, value in values.items():
                tiff.pages.first.tags[name].overwrite(value, dtype="I")

    return write


def cut(write):
    def write_half(path):
        write(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    return write_half


def huge_bmp(path):
    stream = io.BytesIO()
    Image.new("RGB", (4, 4)).save(stream, "BMP")
    content = stream.getvalue()
    path.write_bytes(content[:18] + struct.pack("<ii", 90_000, 90_000) + content[26:])


def stack(shape, axes, dtype=np.uint8):
    return lambda path: tifffile.imwrite(
        path,
        np.ones(shape, dtype),
        ome=True,
        metadata={"axes": axes},
        photometric="rgb" if "S" in axes else None,
    )


def two_scans(path):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for width in (100, 90):
            writer.write(noise(width, 80))


def cut_before_last_level(path):
    with tifffile.TiffFile(write_tiff(path, noise(200, 200), noise(50, 50))) as tiff:
        end = tiff.pages[1].offset
    path.write_bytes(path.read_bytes()[:end])


REFUSED = {
    "missing": (lambda path: None, "No such file"),
    "empty": (lambda path: path.touch(), "is empty"),
    "text": (lambda path: path.write_text("<html>404</html>"), "not a slide or an image"),
    "an empty folder": (lambda path: path.mkdir(), "folder"),
    "only a header": (lambda path: path.write_bytes(b"II*\0\x08\0\0\1"), "truncated"),
    "cut TIFF": (cut(lambda path: write_tiff(path, noise(300, 300))), "truncated"),
    "cut strips": (cut(lambda path: tifffile.imwrite(path, noise(300, 300))), "truncated"),
    "cut PNG": (cut(lambda path: save_image(path, noise(300, 300), format="PNG")), "truncated"),
    "cut JPEG": (cut(lambda path: save_image(path, noise(300, 300), format="JPEG")), "truncated"),
    "absurd size": (with_tags(ImageWidth=2**31 - 1, ImageLength=2**31 - 1), "past the limit"),
    "too few tiles": (with_tags(ImageWidth=500_000, ImageLength=500_000), "damaged"),
    "absurd tiles": (with_tags(TileWidth=2**15, TileLength=2**15), "past the limit"),
    "absurd image": (huge_bmp, "megapixels"),
    "grey PNG": (lambda path: save_image(path, noise(9, 9)[..., 0], format="PNG"), "greyscale"),
    "grey TIFF": (
        lambda path: tifffile.imwrite(path, noise(99, 99)[..., 0], tile=(16, 16)),
        "greyscale",
    ),
    "five channels": (stack((5, 40, 40), "CYX"), "5 channels"),
    "a z-stack": (stack((2, 40, 40, 3), "ZYXS"), "not one 8- or 16-bit RGB"),
    "a tiled stack": (
        lambda path: write_tiff(path, np.stack([noise(64, 64)] * 2)),
        "not one|several",
    ),
    "signed tiles": (lambda path: write_tiff(path, noise(64, 64).astype(np.int16)), "int16"),
    "two scans": (two_scans, "several scans"),
    "cut before its last level": (cut_before_last_level, "truncated"),
    "floats": (stack((40, 40, 3), "YXS", np.float32), "float32"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_bad_file_is_refused_by_name_and_leaves_nothing(tmp_path, kind):
    write, cause = REFUSED[kind]
    write(tmp_path / "input.tif")
    for call, output in ((wsiproc.run, "out.zarr"), (wsiproc.normalize, "out.tiff")):
        with pytest.raises(wsiproc.SlideError, match=f"input.tif: .*{cause}"):
            call(tmp_path / "input.tif", tmp_path / output)
    assert {path.name for path in tmp_path.iterdir()} <= {"input.tif"}


@pytest.mark.parametrize("command", ["info", "fit", "run", "normalize", "tiles"])
def test_each_command_refuses_a_bad_file_in_one_line(tmp_path, command):
    REFUSED["too few tiles"][0](tmp_path / "input.tif")
    output = [] if command == "info" else ["-o", tmp_path / "out"]
    done = cli(command, tmp_path / "input.tif", *output)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ") and "input.tif" in line and "damaged" in line


def test_a_truncated_slide_can_be_used_in_part(tmp_path):
    rgb = noise(256, 256)
    cut(lambda path: write_tiff(path, rgb))(tmp_path / "a.tif")
    pixels = whole(wsiproc.open_slide(tmp_path / "a.tif", skip_bad_tiles=True))
    np.testing.assert_array_equal(pixels[:64], rgb[:64])
    assert (pixels[128:] == 255).all()


def test_an_edited_ome_zarr_has_another_fingerprint(section, tmp_path):
    wsiproc.normalize(section.rgb, tmp_path / "a.zarr")
    before = wsiproc.open_slide(tmp_path / "a.zarr").fingerprint
    assert (
        wsiproc.open_slide(shutil.copytree(tmp_path / "a.zarr", tmp_path / "b.zarr")).fingerprint
        == before
    )
    zarr.open_array(tmp_path / "a.zarr/0")[:, 1600:, :100] = 7
    assert wsiproc.open_slide(tmp_path / "a.zarr").fingerprint != before
