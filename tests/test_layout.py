"""What `lint-imports` cannot see of the layout."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_no_two_source_files_share_a_name():
    names = Counter(path.name for path in ROOT.glob("wsiproc/**/*.py"))
    assert [name for name, count in names.items() if count > 1] == ["__init__.py"]


def test_no_test_imports_a_benchmark_and_no_source_a_private_part_of_numba():
    for files, module in (("tests/**/*.py", "benchmarks"), ("wsiproc/**/*.py", r"numba\.core")):
        pattern = re.compile(rf"^ *(from|import) {module}\b", re.M)
        assert [path for path in ROOT.glob(files) if pattern.search(path.read_text("utf-8"))] == []
