"""Every block of code in the manual runs or has a reason not to, and its links lead somewhere."""

import itertools
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
import s3fs
from markdown_it import MarkdownIt

import wsiproc
from tests.builders import rectangle, require, save_image, summary_rows, write_roi
from tests.servers import Cluster, s3_server
from wsiproc.synthetic import write_slide

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

#: The blocks that do not run here: the page, a pattern for the block's start, and the reason.
NOT_RUN = [
    ("README.md", r"# Install", "It installs packages. CI runs its test command."),
    ("README.md", r"py -m venv", "It needs Windows."),
    ("api.md", r"\.venv/bin/pip install", "It installs packages. CI builds the manual."),
    ("api.md", r"\.\. automodule::", "It is a directive, which Sphinx runs."),
    ("architecture.md", r"slide -> ", "It is a diagram."),
    ("benchmarks.md", r"(\w+=\S+ )?python -m benchmarks\.", "A benchmark takes minutes."),
    ("clusters.md", r"from dask.*\nfrom dask_jobqueue", "It needs SLURM."),
    ("clusters.md", r"export .*\ndocker compose", "It needs Docker."),
    ("qupath.md", r"setColorDeconvolutionStains", "It needs QuPath."),
]


class Block(NamedTuple):
    """A fenced or an indented block. An indented one has no language."""

    page: Path
    line: int
    language: str
    code: str

    @property
    def excuses(self):
        return [e for e in NOT_RUN if e[0] == self.page.name and re.match(e[1], self.code)]

    @property
    def is_slide_list(self):
        return self.language == "text" and self.code.startswith("path,")

    @property
    def runs(self):
        return not self.excuses and (self.language in ("sh", "python") or self.is_slide_list)


def read(page):
    return page.read_text(encoding="utf-8")


BLOCKS = [
    Block(page, token.map[0] + 1, token.info, token.content)
    for page in PAGES
    for token in MarkdownIt().parse(read(page))
    if token.type in ("fence", "code_block")
]


def examples(page):
    return [block for block in BLOCKS if block.page == page and block.runs]


def uses(page, text):
    return any(text in block.code for block in examples(page))


class Reader(ExitStack):
    """Someone who follows one page from top to bottom, in the current folder."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.monkeypatch = monkeypatch
        self.names = {"__name__": "__main__"}
        self.cluster = self.bucket = None
        self.counter = itertools.count()
        self.shared = Path("shared").resolve()

    def start_cluster(self):
        self.cluster = self.enter_context(Cluster(self.shared, workers=1))

    def start_s3(self):
        for name, value in self.enter_context(s3_server("moto", None)).items():
            self.monkeypatch.setenv(name, value)
        self.monkeypatch.delenv("AWS_PROFILE", raising=False)
        self.bucket = s3fs.S3FileSystem(skip_instance_cache=True)
        self.bucket.mkdir("bucket")

    def follow(self, block):
        # Each command gets a results folder of its own, or the second would find its work done.
        code = re.sub("/shared/results", lambda m: f"{m[0]}{next(self.counter)}", block.code)
        code = code.replace("/shared/", "shared/")
        if self.cluster:
            code = code.replace("tcp://scheduler:8786", self.cluster.address)
        elsewhere = re.findall(r"\b(?!s3:)\w+://(?!127\.0\.0\.1:)\S+", code)
        assert not elsewhere, "an example may reach only the servers that this test starts"
        if block.is_slide_list:
            Path("list.csv").write_text(code, encoding="utf-8")
        elif block.language == "python":
            # The blank lines make a traceback show the page's own line numbers.
            exec(compile("\n" * block.line + code, block.page, "exec"), self.names)
        else:
            self.run_shell(code)

    def run_shell(self, code):
        script = f'wsiproc() {{ "$0" -m wsiproc "$@"; }}\n{code}'
        command = [require(shutil.which("bash"), "bash"), "-euxc", script, sys.executable]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        for output in re.findall(r" -o (\S+)(?!.*--dry-run)", code):
            if output.startswith("s3://"):
                assert self.bucket.exists(f"{output}/summary.csv")
            else:
                assert Path(output).exists()
            if output.startswith("shared/"):
                assert "done" in [row["status"] for row in summary_rows(Path(output)).values()]


def write_inputs(slide_path, small):
    """Write the files that the examples name into the current folder."""
    for name in ("slide.tiff", "reference.tiff", "slides/a.tiff", "site1/a.svs", "site2/a.svs"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(slide_path, name)
    write_slide("slides/b.tiff", small)
    shutil.copytree("slides", "shared/slides")
    save_image(Path("smears/a.jpg"), small)
    Path("regions").mkdir()
    for name in ("roi.geojson", "regions/a.geojson"):
        write_roi(Path(name), [rectangle(1200, 700, 2300, 1500)])


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.torch] if uses(page, "torch") else [])
        for page in PAGES
        if examples(page)
    ],
)
def test_the_examples_run(page, slide_path, small, tmp_path, monkeypatch):
    if uses(page, "torch"):
        require(find_spec("torch"), "PyTorch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "2")
    if page.name != "tutorial.md":  # The tutorial starts in an empty folder.
        write_inputs(slide_path, small)
    with Reader(monkeypatch) as reader:
        if uses(page, "scheduler"):
            reader.start_cluster()
        if uses(page, "s3://"):
            reader.start_s3()
        for block in examples(page):
            reader.follow(block)
    assert all(checked.ok for store in Path().rglob("*.zarr") for checked in wsiproc.check(store))


def test_every_block_runs_or_has_a_reason_not_to():
    assert [f"{b.page.name}:{b.line}" for b in BLOCKS if not b.runs and not b.excuses] == []


def test_every_reason_applies_to_a_block():
    assert {excuse for block in BLOCKS for excuse in block.excuses} == set(NOT_RUN)


def test_the_benchmarks_that_the_manual_names_exist():
    named = {name for page in PAGES for name in re.findall(r"-m benchmarks\.(\w+)", read(page))}
    assert named
    assert named <= {path.stem for path in ROOT.glob("benchmarks/*.py")}


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .* pytest$", read(ROOT / "README.md"), re.M)
    assert command in map(str.strip, read(ROOT / ".ci/run").splitlines())


def links(page):
    """Each link within the project, as its file and its anchor."""
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        yield page.parent / file if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_links_lead_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@pytest.mark.parametrize("contents", ["README.md", "docs/index.md"])
def test_the_contents_list_every_page(contents):
    listed = {target for target, _ in links(ROOT / contents)}
    assert set(PAGES) - listed <= {ROOT / "README.md", ROOT / "docs/index.md"}
