"""The examples in the manual run, and its links lead somewhere."""

import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.builders import cli, rectangle, require, save_image, write_roi
from wsiproc.synthetic import write_slide

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: Commands that need a cluster or an account.
ELSEWHERE = re.compile(r"--scheduler|s3://|\$")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def folder(slide_path, small, tmp_path, monkeypatch):
    """The files that the examples name."""
    (tmp_path / "slides").mkdir()
    for name in ("slide.tiff", "reference.tiff", "slides/a.tiff"):
        shutil.copy(slide_path, tmp_path / name)
    write_slide(tmp_path / "slides/b.tiff", small)
    save_image(tmp_path / "smears/a.jpg", small)
    write_roi(tmp_path / "roi.geojson", [rectangle(1200, 700, 2300, 1500)])
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, folder):
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("wsiproc ") and not ELSEWHERE.search(line):
                done = cli(*shlex.split(line, comments=True)[1:])
                assert done.returncode == 0, f"{line}\n{done.stderr}"
    if "import DataLoader" in page.read_text(encoding="utf-8"):
        require(find_spec("torch"), "PyTorch")
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
