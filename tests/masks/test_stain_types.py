"""Telling H&E, H-DAB and other stains apart, and what follows from each."""

import csv

import numpy as np
import pytest

import wsiproc
from tests.builders import cli, save_image
from tests.measures.composites import KNOWN_STAINS, mix
from tests.measures.public_data import read_rgb
from tests.measures.types_and_casts import mistaken, public_types
from wsiproc.stains.vectors import HDAB, HE, angles, unit
from wsiproc.synthetic import BACKGROUND, draw_section

AMOUNTS = draw_section(480, 400, blood=False, ink=False).concentrations
#: Light green and silver, as in a stain for fungi.
GREEN_AND_BLACK = unit(np.array([[0.45, 0.55, 0.7], [0.85, 0.25, 0.45]]).T)
#: DAB where the drawing has eosin, in a strip of it.
STRIP = np.where(np.arange(480)[:, None] < 200, 1, (1, 0))
DRAWN = {
    "he": mix(AMOUNTS, KNOWN_STAINS[1], BACKGROUND),
    "hdab": mix(AMOUNTS * STRIP + AMOUNTS[..., 1:] * (0.3, 0), HDAB.matrix, BACKGROUND),
    "other": mix(AMOUNTS, GREEN_AND_BLACK, BACKGROUND),
}
METHODS = ["palette", "bksvd", "reinhard"]
NEGATIVE_REGION = 488, 476, 2600, 2000


@pytest.fixture(scope="module")
def fits():
    return {kind: wsiproc.fit(rgb) for kind, rgb in DRAWN.items()}


@pytest.mark.parametrize("kind", DRAWN)
def test_a_drawn_section_is_told_and_none_of_its_dye_is_ink_or_blood(fits, kind):
    fit, maps = fits[kind], fits[kind].apply(DRAWN[kind])
    assert (fit.stain_type, fit.blood) == (kind, "calibrated" if kind == "he" else "off")
    assert maps.tissue[AMOUNTS.sum(axis=-1) > 0.4].mean() > 0.995


def test_what_is_told_equals_what_is_stated(fits):
    for kind, fit in fits.items():
        stated = wsiproc.fit(DRAWN[kind], stains=kind)
        assert stated.profile.stains == fit.profile.stains and stated.ink_rule == fit.ink_rule
    assert angles(fits["other"].stain_matrix, GREEN_AND_BLACK[:, ::-1]).max() < 8
    assert fits["hdab"].warnings == () and "not H&E" in fits["other"].warnings[0]


def test_the_users_own_vectors_are_what_the_tissue_shows(small):
    own = wsiproc.fit(small, stains=KNOWN_STAINS[2])
    assert (own.stain_type, own.stain_names) == ("he", ("stain_1", "stain_2"))
    assert np.array_equal(own.apply(small).blood, wsiproc.fit(small).apply(small).blood)
    told, stated = (wsiproc.fit_normalizer(small, stains=s) for s in ("auto", KNOWN_STAINS[2]))
    assert np.abs(told(small) - stated(small).astype(int)).mean() < 0.1
    assert wsiproc.fit(DRAWN["hdab"], stains=HDAB.matrix).stain_type == "hdab"
    assert wsiproc.fit(small, stains=GREEN_AND_BLACK).stain_type == "other"


def test_a_grey_silver_stain_is_tissue():
    rgb = mix(AMOUNTS.sum(axis=-1, keepdims=True) * 1.5, unit(np.ones((3, 1))), BACKGROUND)
    fit = wsiproc.fit(rgb)
    assert fit.stain_type == "other" and fit.apply(rgb).tissue[AMOUNTS.sum(-1) > 0.4].mean() > 0.97


def test_every_public_image_is_told(data):
    types = public_types(data)
    assert len(types) > 100 and mistaken(types) == {}


@pytest.mark.parametrize("name", ["hard/giemsa.tiff", "hard/pas.tiff", "ihc/deepliif/34_3.png"])
def test_a_real_slides_own_dye_is_not_ink_or_blood(data, tmp_path, name):
    summary = wsiproc.run(data / name, tmp_path / "a.zarr", outputs="classes").summary
    assert summary["ink_share"] < 0.002 and summary["blood_share"] == 0


@pytest.mark.parametrize("pen", [(20, 130, 80), (20, 50, 170), (25, 25, 28)])
@pytest.mark.parametrize(("name", "side"), [("cytokeratin", 2000), ("pas", 1500)])
def test_pen_on_other_stains_is_ink_and_moves_no_stain(data, name, side, pen):
    rgb = wsiproc.open_slide(data / f"hard/{name}.tiff").read(0, 0, side, side)
    stroke = np.random.default_rng(0).normal(pen, 1.5, (side // 10, side, 3)).round()
    marked = np.vstack([rgb, stroke.astype(np.uint8)])
    plain, fit = wsiproc.fit(rgb), wsiproc.fit(marked)
    assert fit.stain_type == plain.stain_type and fit.apply(marked).ink[side:].mean() > 0.9
    assert angles(fit.stain_matrix, plain.stain_matrix).max() < 2


@pytest.mark.parametrize(
    ("vectors", "second", "kind"),
    [
        (HDAB.matrix, 0.0, "he"),
        (HDAB.matrix, 0.01, "hdab"),
        (unit(np.array([[0.56, 0.72, 0.41], [0.27, 0.57, 0.78]]).T), 0.01, "hdab"),
        (unit(np.array([[0.07, 0.99, 0.11], [0.65, 0.70, 0.29]]).T), 0.0, "he"),
    ],
)
def test_a_pure_dye_with_noise_is_not_split(vectors, second, kind):
    amount = AMOUNTS.sum(axis=-1, keepdims=True)
    is_second = np.abs(np.arange(480) - 240)[:, None] < second * 240
    rgb = mix(amount * np.where(is_second, (0, 1), (1, 0)), vectors, BACKGROUND)
    noisy = np.random.default_rng(0).normal(rgb, 1.5).round().clip(0, 255).astype(np.uint8)
    fit = wsiproc.fit(noisy)
    found = np.abs(fit.apply(noisy).concentrations[:, :200]).mean(axis=(0, 1))
    assert fit.stain_type == kind and found.min() < found.max() / 10


def test_more_pen_than_tissue_is_still_he():
    pens = np.repeat([[(40, 150, 120), (30, 60, 170), (15, 15, 15)]], 400, axis=0).repeat(301, 1)
    assert wsiproc.fit(np.hstack([DRAWN["he"], pens.astype(np.uint8)])).stain_type == "he"


@pytest.mark.parametrize("method", ["bksvd", "macenko", "vahadane"])
@pytest.mark.parametrize("absent", [0, 1])
def test_an_absent_stain_of_h_dab_keeps_its_standard_vector(method, absent):
    amounts = AMOUNTS.sum(axis=-1, keepdims=True) * np.eye(2)[1 - absent]
    noise = (
        np.random.default_rng(0).normal(0, 0.03, amounts.shape) * (amounts > 0).any(-1)[..., None]
    )
    fit = wsiproc.fit(mix(amounts + noise, HDAB.matrix, BACKGROUND), stains="hdab", method=method)
    errors = angles(fit.stain_matrix, HDAB.matrix)
    assert errors[absent] < 0.001 and errors[1 - absent] < 2


def test_a_negative_region_is_as_negative_alone_and_once_normalised(data):
    slide = wsiproc.open_slide(data / "hard/cytokeratin.tiff")
    region = slide.read(*NEGATIVE_REGION)
    whole, alone = wsiproc.fit(slide), wsiproc.fit(region)
    assert alone.stain_type == "hdab" and whole.warnings == ()
    shares = [(fit.apply(region).concentrations[..., 1] > 0.46).mean() for fit in (whole, alone)]
    assert abs(shares[0] - shares[1]) < 0.01 and shares[1] < 0.02
    positive = wsiproc.fit(data / "ihc/deepliif/34_3.png")
    sent = wsiproc.fit_normalizer(alone, positive)(region)
    assert (positive.apply(sent).concentrations[..., 1] > 0.46).mean() < 0.02


def test_a_field_of_eosin_is_he_and_its_eosin_is_not_split(data):
    rgb = read_rgb(data / "scanners/aperio.png")
    fit = wsiproc.fit(rgb)
    assert fit.stain_type == "he" and angles(fit.stain_matrix, HE.matrix)[0] < 0.001
    hematoxylin, eosin = np.abs(fit.apply(rgb).concentrations).mean(axis=(0, 1))
    assert hematoxylin < eosin / 10


def test_a_very_pale_counterstain_has_tiles(data):
    assert len(wsiproc.tiles(data / "ihc/pale.png")) >= 12


def test_a_shadow_on_h_dab_is_still_glass():
    shadow = np.linspace(0.6, 1, 400)[:, None, None] * np.broadcast_to(BACKGROUND, (400, 96, 3))
    rgb = np.hstack([DRAWN["hdab"], shadow.round().astype(np.uint8)])
    assert not wsiproc.fit(rgb).apply(rgb).classes[:, 480:].any()


def test_an_array_in_bgr_order_is_refused_by_name(data):
    for path in (data / "he/clean").iterdir():
        with pytest.raises(wsiproc.UsageError, match="BGR"):
            wsiproc.fit(read_rgb(path)[..., ::-1])


def test_a_file_in_bgr_order_says_so_and_is_not_repainted(tmp_path):
    save_image(tmp_path / "a.png", swapped := DRAWN["he"][..., ::-1])
    assert "BGR" in wsiproc.fit(tmp_path / "a.png").warnings[0]
    assert "BGR" in wsiproc.fit(swapped, stains="he").warnings[0]
    with pytest.raises(wsiproc.StainError, match="BGR"):
        wsiproc.normalize(tmp_path / "a.png", tmp_path / "b.png")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("source", "target"), [("other", None), ("hdab", "he"), ("he", "other")])
def test_unlike_types_are_refused_unless_stains_are_stated(fits, method, source, target):
    for ends in (DRAWN, fits):
        with pytest.raises(wsiproc.StainError, match=f"type is {source} .*--stains"):
            wsiproc.fit_normalizer(ends[source], ends.get(target), method=method)
    stated = wsiproc.fit_normalizer(fits[source], fits.get(target), method=method, stains="he")
    assert not np.array_equal(stated(DRAWN[source]), DRAWN[source])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["hdab", "other"])
def test_like_types_are_normalised(method, kind):
    faded = np.rint(BACKGROUND * (DRAWN[kind] / BACKGROUND) ** 0.7).astype(np.uint8)
    restored = wsiproc.fit_normalizer(faded, DRAWN[kind], method=method)(faded)
    before, after = (np.abs(rgb - DRAWN[kind].astype(int)).mean() for rgb in (faded, restored))
    assert after < before / 4


def test_two_unnamed_stains_that_differ_say_so(data):
    pas, giemsa = (wsiproc.fit(data / f"hard/{name}.tiff") for name in ("pas", "giemsa"))
    assert "may be two stains" in " ".join(wsiproc.fit_normalizer(pas, giemsa).warnings)


def test_a_given_fit_of_another_type_draws_a_warning(fits, tmp_path):
    normalized = wsiproc.normalize(DRAWN["hdab"], tmp_path / "a.png", fit=fits["he"])
    expected = ["this slide's stain type is hdab, but the given fit's he"]
    assert normalized["warnings"] == expected


def test_linpict_takes_any_types():
    assert wsiproc.fit_normalizer(DRAWN["other"], DRAWN["he"], method="linpict").warnings == ()


def test_a_pool_of_unlike_types_names_them(tmp_path):
    for kind in ("he", "hdab"):
        save_image(tmp_path / f"{kind}-1.png", DRAWN[kind])
    with pytest.raises(wsiproc.StainError, match=r"hdab-1.png is hdab.*he-1.png is he"):
        wsiproc.fit(tmp_path)
    assert wsiproc.fit(tmp_path, stains="he").stain_type == "he"


@pytest.mark.parametrize("command", [["normalize"], ["tiles", "--normalize", "--images"], ["run"]])
def test_in_a_cohort_only_the_unlike_slides_fail(tmp_path, command):
    for kind, rgb in DRAWN.items():
        save_image(tmp_path / f"in/{kind}.png", rgb)
    done = cli(*command, tmp_path / "in", "-o", tmp_path / "out")
    with open(tmp_path / "out/summary.csv", encoding="utf-8-sig") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert done.returncode == (command != ["run"]) and rows["he"]["stain_type"] == "he"
    for kind in ("hdab", "other"):
        if command == ["run"]:
            assert rows[kind]["stain_type"] == kind
        else:
            assert f"{kind}.png: the stain type is {kind}" in rows[kind]["error"]
