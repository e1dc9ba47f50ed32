"""Reports, as a browser shows them."""

import base64
import io
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from playwright.sync_api import sync_playwright

import wsiproc
from tests.builders import (
    Stop,
    cli,
    damage_tile,
    noise,
    rectangle,
    require,
    save_image,
    stop_after,
    write_roi,
    write_sparse,
)
from wsiproc.core.layers import LAYERS
from wsiproc.reports import pictures
from wsiproc.reports.spread import Spread
from wsiproc.stains.density import to_rgb
from wsiproc.stains.vectors import HDAB, Stains, angles, unit
from wsiproc.synthetic import BACKGROUND, STAIN_MATRIX, draw_section, write_slide
from wsiproc.verbs.report import report

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]
HOSTILE = "=<script>alert(1)<script>\"'&{{7}}<img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def browse():
    """Opens a report, and fails on any console message, dialog, request or broken image."""
    chromium = require(shutil.which("chromium"), "chromium on PATH")

    @contextmanager
    def opened(path, width=1200):
        events = []
        with browser.new_page(viewport={"width": width, "height": 900}) as page:
            page.set_default_timeout(20_000)
            for kind in "console", "pageerror":
                page.on(kind, lambda event: events.append(str(event)))
            page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
            page.on("request", lambda request: events.append(request.url))
            page.goto(path.as_uri())
            page.evaluate(
                "Promise.all([...document.images].map(i => (i.loading = 'eager', i.decode())))"
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            yield page
        assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield opened
        browser.close()


def decode(url):
    return np.asarray(
        Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGBA"), int
    )


def picture(path, alt):
    """The RGBA pixels of each image whose description matches."""
    found = re.findall(rf'<img [^>]*src="([^"]+)"[^>]* alt="{alt}"', path.read_text())
    return [decode(url) for url in found]


def crops(path):
    """Each crop's class, pixels and level-0 corner."""
    text = path.read_text()
    names = re.findall(r'alt="Crop \d+: (\w+)"', text)
    corners = [(int(x), int(y)) for x, y in re.findall(r">x (\d+), y (\d+)</span>", text)]
    return list(zip(names, picture(path, r"Crop \d+: \w+"), corners, strict=True))


def difference(image, rgb):
    """The difference between a picture and some pixels at its size, once JPEG noise is gone."""
    size = image.shape[1] // 4, image.shape[0] // 4
    first, second = (
        np.asarray(Image.fromarray(np.uint8(one[..., :3])).resize(size, Image.Resampling.BOX), int)
        for one in (image, rgb)
    )
    return np.abs(first - second).mean()


@pytest.fixture(scope="module")
def slide_report(result, tmp_path_factory):
    return report(result.path, tmp_path_factory.mktemp("report") / "slide.html")


def test_a_slides_controls_work(browse, slide_report):
    with browse(slide_report) as page:
        viewer = page.locator(".viewer")
        seen = [viewer.screenshot()]
        for name in "Tissue", "Blood", "Ink", "Anomaly", "Crop numbers":
            page.get_by_label(name, exact=True).click()
            seen.append(viewer.screenshot())
        page.get_by_label("Opacity").fill("20")
        seen.append(viewer.screenshot())
        assert len(set(seen)) == len(seen)
        visible = page.locator(".viewer .overlay:visible")
        assert [one.get_attribute("alt") for one in visible.all()] == [
            "Tissue mask",
            "Anomaly mask",
        ]
        page.get_by_label("Show masks").check()
        assert (
            page.locator("#crops .overlay:visible").count() == page.locator(".marker").count() > 8
        )
        page.get_by_label("Crop numbers").check()
        page.locator(".marker").first.press("Enter")
        assert "1. Blood" in page.locator(":target").inner_text()


def test_a_slides_figures_are_the_results(browse, slide_report, result):
    maps = result.maps()
    with browse(slide_report, width=360) as page:
        areas = [float(text.split()[0]) for text in page.locator(".value").all_inner_texts()]
        masks = maps.tissue, maps.blood, maps.ink, maps.anomaly
        assert areas == pytest.approx([int(mask.sum()) * 0.0005**2 for mask in masks], rel=0.01)
        bars = page.locator("#histogram rect").evaluate_all(
            "bars => bars.map(bar => ['x', 'height'].map(a => parseFloat(bar.getAttribute(a))))"
        )
        limit = float(page.locator("#histogram .limit").get_attribute("x1").rstrip("%"))
        x, heights = np.transpose(bars)
        over = heights[x >= limit].sum() / heights.sum()
        assert over == pytest.approx(result.summary["anomaly_share"], abs=0.01)
        bar, viewer = (page.locator(name).bounding_box()["width"] for name in (".scale", ".viewer"))
        assert page.locator(".scale").inner_text() == "200 µm"
        assert bar / viewer * 2401 * 0.5 == pytest.approx(200, abs=1)


def test_pictures_from_the_result_alone_look_like_the_slide(slide_report, section):
    (overview,), (blood,) = (
        picture(slide_report, "The whole slide"),
        picture(slide_report, "Blood mask"),
    )
    assert difference(overview, section.rgb) < 2
    assert difference(blood[..., [3, 3, 3]], np.dstack([255 * (section.classes == 2)] * 3)) < 1
    assert {name for name, _, _ in crops(slide_report)} == {"blood", "ink", "anomaly", "tissue"}
    for name, image, (x, y) in crops(slide_report):
        assert difference(image, section.rgb[y : y + 256, x : x + 256]) < 4
        if name in ("blood", "ink"):
            value = {"blood": 2, "ink": 3}[name]
            assert np.mean(section.classes[y : y + 256, x : x + 256] == value) > 0.05


def test_a_page_names_no_folder(slide_report, result):
    assert os.path.split(result.path)[0] not in slide_report.read_text()


def test_true_colour_minds_the_bounds_and_the_resolution(
    section, slide_path, tmp_path, monkeypatch
):
    (tmp_path / "slides").mkdir()
    path = write_sparse(tmp_path / "slides/b.tiff", section.rgb, lambda x, y: x >= 4 and y >= 2)
    result = wsiproc.run(path, tmp_path / "a.zarr", source_mpp=0.5, mpp=1, outputs="classes")
    shutil.copy(slide_path, tmp_path / "slides/a.tiff")  # The result's name, but another slide.
    (tmp_path / "slides/0.svs").write_text("not a slide")
    page = report(result, tmp_path / "a.html", slides=tmp_path / "slides")
    assert "True colour" in page.read_text()
    assert difference(picture(page, "The whole slide")[0], section.rgb[512:, 1024:]) < 2
    for _, image, (x, y) in crops(page):
        assert difference(image, section.rgb[y : y + 512, x : x + 512]) < 2.5
    with pytest.raises(wsiproc.SlideError, match="no result was made from"):
        report(result, tmp_path / "b.html", slides=slide_path)
    monkeypatch.setattr(pictures, "MAX_SOURCE_PIXELS", 1000)
    assert "the crops are in true" in report(result, tmp_path / "b.html", slides=path).read_text()


@pytest.mark.parametrize("icc", [False, True])
def test_true_colour_follows_the_runs_colour_profile(small, tmp_path, icc):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    path = save_image(tmp_path / "a.png", small[..., ::-1], icc_profile=swapped)
    result = wsiproc.run(path, tmp_path / "a.zarr", icc=icc, method="ruifrok")
    (overview,) = picture(report(result, tmp_path / "a.html", slides=path), "The whole slide")
    assert difference(overview, small if icc else small[..., ::-1]) < 2


@pytest.mark.parametrize("outputs", [c for n in (1, 2, 3) for c in combinations(LAYERS, n)])
def test_any_choice_of_outputs_shows_what_it_has(result, small, tmp_path, outputs):
    made = wsiproc.run(small, tmp_path / "a.zarr", outputs=outputs, fit=result.fit)
    page = report(made, tmp_path / "a.html")
    shown = {"concentrations": "Eosin alone", "score": "The anomaly score"}
    shown |= {"classes": "Blood mask", "anomaly": "Anomaly mask"}
    assert tuple(name for name in LAYERS if picture(page, shown[name])) == outputs
    assert ('id="histogram"' in page.read_text()) == ("score" in outputs)
    assert picture(page, "The whole slide")[0][..., 1].std() > 5


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (700, 3)])
def test_blank_and_tiny_results(browse, result, tmp_path, shape):
    blank = np.full((*shape, 3), BACKGROUND, np.uint8)
    made = wsiproc.run(blank, tmp_path / "a.zarr", fit=result.fit)
    with browse(report(made, tmp_path / "a.html", slides=blank)) as page:
        assert "no tissue found" in page.locator("#warnings").inner_text()
        assert "resolution unknown" in page.locator("header").inner_text()


def test_an_roi_and_unreadable_tiles_are_shown(browse, slide_path, tmp_path):
    path = damage_tile(slide_path, tmp_path / "a.tiff", column=6, row=4)
    roi = write_roi(tmp_path / "roi.geojson", [rectangle(1200, 700, 2000, 1500)])
    result = wsiproc.run(path, tmp_path / f"{HOSTILE}.zarr", roi=roi, skip_bad_tiles=True)
    with browse(report(result, tmp_path / "a.html", slides=path)) as page:
        assert page.locator("h1").inner_text() == HOSTILE
        assert "0.0164" in page.locator(".card", has_text="tiles that were skipped").inner_text()
        for name, pixels in ("Unreadable", 256**2), ("Outside the ROI", 2401 * 1699 - 800**2):
            overlay = page.get_by_alt_text(f"{name} mask")
            share = decode(overlay.get_attribute("src"))[..., 3].mean() / 255
            assert overlay.is_visible() and share == pytest.approx(pixels / 2401 / 1699, rel=0.02)


def test_even_noise_stays_under_five_megabytes(result, tmp_path):
    rgb = noise(1140, 1140)
    made = wsiproc.run(rgb, tmp_path / "a.zarr", fit=result.fit)
    assert report(made, tmp_path / "a.html", slides=rgb).stat().st_size < 5e6


def test_a_real_slide(browse, data, tmp_path):
    path = data / "slides/CMU-1-Small-Region.svs"
    page = report(wsiproc.run(path, tmp_path / "a.zarr"), tmp_path / "a.html")
    assert page.stat().st_size < 5e6
    assert difference(picture(page, "The whole slide")[0], wsiproc.open_slide(path).thumbnail()) < 5
    with browse(page) as opened:
        assert opened.locator("#crops figure").count() >= 8


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Five H&E slides in steps of colour, a far one, an H-DAB, a failure and an unfinished run."""
    folder = tmp_path_factory.mktemp("cohort")
    slides, out = folder / "slides", folder / "out"
    amounts = draw_section(400, 360, blood=False, ink=False).concentrations

    def stained(turn, matrix=STAIN_MATRIX):
        return to_rgb(amounts @ unit(matrix + np.outer([1, 0, -1], [0, turn])).T, BACKGROUND)

    (slides / "site").mkdir(parents=True)
    for name, turn in {"s10": -2, "s9": -1, "site/middle": 0, "s2": 1, HOSTILE: 2}.items():
        write_slide(slides / f"{name}.tiff", stained(0.02 * turn))
    save_image(slides / "far.png", stained(0.2)[:300])
    (slides / "=broken.svs").write_text("not a slide")
    wsiproc.run_many(slides, out)
    wsiproc.run(stained(0, HDAB.matrix), out / "dab.zarr", stains="hdab")
    shutil.copytree(out / "dab.zarr", out / ".hidden/copy.zarr")
    wsiproc.normalize(stained(0), out / "colours.zarr")
    (out / "site/loop").symlink_to(out)
    with pytest.raises(Stop):
        wsiproc.run(stained(0), out / "stopped.zarr", progress=stop_after(1))
    return out


def test_a_cohort_lists_everything_and_marks_the_odd_and_the_typical(browse, cohort, tmp_path):
    path = report(cohort, tmp_path / "a.html", slides=cohort.parent / "slides")
    assert str(cohort.parent) not in path.read_text()
    with browse(path, width=360) as page:
        names = page.locator("tbody th").all_inner_texts()
        assert sorted(names) == [HOSTILE, "dab", "far", "s10", "s2", "s9", "site/middle"]
        failures = dict(t.split(": ", 1) for t in page.locator("#failures li").all_inner_texts())
        assert failures.keys() == {"=broken", "stopped"} and "unfinished" in failures["stopped"]
        assert page.locator(".group h2").all_inner_texts() == [
            "Hematoxylin and Eosin",
            "Hematoxylin and DAB",
        ]
        assert page.locator("tr:has(.odd) th").all_inner_texts() == ["far"]
        assert page.locator("a:has(.odd) title").all_text_contents() == ["far"]
        assert page.locator(".target .name").first.inner_text() in ("site/middle", "s2")
        typical = page.locator(".target .name").first.inner_text()
        with page.expect_download() as download:
            page.get_by_text("Save its fit").first.click()
        target = wsiproc.load_fit(download.value.path())
        assert target == wsiproc.open_result(cohort / f"{typical}.zarr").fit


def test_a_cohorts_table_sorts_and_filters(browse, cohort, tmp_path):
    with browse(report(cohort, tmp_path / "a.html")) as page:
        names = page.locator("tbody th:visible")

        def sorted_by(title):
            page.get_by_role("button", name=title).click()
            return names.all_inner_texts()

        assert sorted_by("Slide") == [HOSTILE, "dab", "far", "s2", "s9", "s10", "site/middle"]
        assert sorted_by("Slide")[:3] == ["site/middle", "s10", "s9"]
        assert sorted_by("Stain shift")[-1] == sorted_by("Stain shift")[0] == "far"
        for _ in "up", "down":  # Unknown values stay last.
            assert set(sorted_by("µm/px")[-2:]) == {"dab", "far"}
        page.get_by_role("searchbox").fill("S1")
        assert names.all_inner_texts() == ["s10"] and page.inner_text("#shown") == "1 of 7"
        page.get_by_role("searchbox").fill("")
        page.get_by_label("Outliers and warnings").check()
        assert "far" in names.all_inner_texts() and "s9" not in names.all_inner_texts()
        page.locator(".target .name").first.click()
        assert names.count() == 7 and "Most typical" in page.inner_text("tr:target")


def test_clashing_names_urls_and_a_damaged_store(cohort, tmp_path):
    for folder in "x", "y", "z":
        shutil.copytree(cohort / "s2.zarr", tmp_path / folder / "a.zarr")
    (tmp_path / "z/a.zarr/0/0/0/0").write_bytes(b"junk")
    sources = [tmp_path / "x/a.zarr", tmp_path / "x", (tmp_path / "y").as_uri(), tmp_path / "z"]
    text = report(sources, tmp_path / "a.html").read_text()
    assert re.findall(r'<th scope="row">(.*?)<', text) == ["x/a", "y/a"]
    assert "<b>z/a</b>: a chunk cannot be read" in text


def test_the_records_of_a_sharded_zarr_cohort(small, tmp_path):
    slides = [save_image(tmp_path / os.fsdecode(b"caf\xe9.png"), small), tmp_path / "gone.svs"]
    records = wsiproc.run_many(slides, tmp_path / "out", ngff="0.5")
    text = report(records, tmp_path / "a.html").read_text()
    assert '<th scope="row">caf?<' in text and "<b>gone</b>: No such file" in text
    assert text == report(tmp_path / "out", tmp_path / "b.html").read_text()


def test_what_is_refused(cohort, slide_path, tmp_path):
    output, theirs = tmp_path / "a.html", tmp_path / "b.html"
    for sources, message in [
        (cohort / "stopped.zarr", "stopped.zarr: is unfinished; run the same command"),
        (cohort / "colours.zarr", "no result here"),
        (slide_path, "no result here"),
        ([cohort, tmp_path / "missing"], "missing: no result here"),
        ([], "no results"),
    ]:
        with pytest.raises(wsiproc.WsiprocError, match=message):
            report(sources, output)
    with pytest.raises(wsiproc.UsageError, match="must end in"):
        report(cohort, tmp_path / "a.pdf")
    assert not any(tmp_path.iterdir())
    theirs.write_text("<!DOCTYPE html>\n<p>mine")
    with pytest.raises(wsiproc.OutputError, match="did not write it"):
        report(cohort, theirs, overwrite=True)
    first = report(cohort / "s2.zarr", output).read_bytes()
    with pytest.raises(wsiproc.OutputError, match="--overwrite"):
        report(cohort, output)
    assert report(cohort / "s2.zarr", output, overwrite=True).read_bytes() == first


def test_the_command(slide_path, result, tmp_path):
    done = cli("report", result.path, "-o", tmp_path / "a.html", "--slides", slide_path.parent)
    assert (done.returncode, done.stderr) == (0, "")
    expected = report(result, tmp_path / "b.html", slides=slide_path)
    assert (tmp_path / "a.html").read_bytes() == expected.read_bytes()


@given(st.integers(0, 2**16), st.integers(5, 60))
def test_the_spread_keeps_angles_and_finds_what_was_planted(result, seed, count):
    rng = np.random.default_rng(seed)
    matrices = unit((STAIN_MATRIX + rng.uniform(-0.02, 0.02, (count, 3, 2))).swapaxes(0, 1))
    matrices, maxima = matrices.swapaxes(0, 1), rng.uniform(0.9, 1.1, (count, 2))
    matrices[0, :, 1], maxima[1, 0] = unit(np.array([0.05, 0.75, 0.65])), 0.3
    profiles = (
        replace(result.fit.profile, stains=Stains.of(("a", "b"), matrix), maxima=tuple(top))
        for matrix, top in zip(matrices, maxima, strict=True)
    )
    spread = Spread.of([replace(result.fit, profile=profile) for profile in profiles])
    median = np.median(matrices, axis=0)
    np.testing.assert_allclose(spread.degrees, [angles(m, median) for m in matrices], atol=1e-4)
    assert spread.offsets[0, 1, 0] > 5  # It is the redder one.
    assert np.argwhere(spread.odd_colour).tolist() == [[0, 1]]
    assert np.argwhere(spread.odd_strength).tolist() == [[1, 0]]
    assert spread.most_typical([index != 3 for index in range(count)]) == 3
