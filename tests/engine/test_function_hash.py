"""A function's hash follows all that could change its results, and nothing else."""

import os
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec

import pytest

from tests.builders import require
from wsiproc.engine import function_hash
from wsiproc.engine.function_hash import FunctionHash

#: Each defines `f`, and has `1` where a change must show.
SOURCES = {
    "constant": "def f(t): return t + 1",
    "slice": "def f(t): return t[1:, ...]",
    "global": "K = {'a': {1, 'b', 'c'}}\ndef f(t): return [K for _ in t]",
    "default": "def f(t, *, k=1): return k",
    "closure": "f = (lambda k: lambda t: k)(1)",
    "helper": "def g(t: int) -> int: return 1 if t else g(t)\ndef f(t): return g(t)",
    "array": "import numpy as np\nW = np.zeros((99, 99))[::2]\nW[9, 9] = 1\ndef f(t): return W",
    "partial": "import functools, operator\nf = functools.partial(operator.add, 1)",
    "cached": "import functools\n@functools.cache\ndef g(): return 1\ndef f(t): return g()",
    "decorated": "import contextlib\n@contextlib.contextmanager\ndef f(t): yield 1",
    "dispatched": "import functools\nf = functools.singledispatch(lambda t: 1)",
    "model": "import typing\nclass M(typing.NamedTuple): k: int\nm = M(1)\ndef f(t): return m",
    "vectorized": "import numpy as np\nf = np.vectorize(lambda t: 1)",
    "numba": "import numba\ng = numba.njit(lambda: 1)\ndef f(t): return g()",
    "state": "import threading\nclass C:\n def __call__(s, t): s.k\n"
    "f = C()\nf.k, f.lock = 1, threading.Lock()",
    "method": "import dataclasses\n@dataclasses.dataclass\nclass C:\n a: int = 0\n"
    " @property\n def k(s): return 1\n def m(s, t): s.k\nf = C().m",
    "enum": "import enum, logging, re\nclass E(enum.Enum): A = 1\n"
    "V = E.A, logging.getLogger('a'), re.compile('a')\ndef f(t): return V",
    "static": "class C:\n @staticmethod\n def __call__(t): return 1\nf = C()",
    "parameter": "import functools\nf = functools.partial(lambda t, a1=0, **k: a1, a2=5)",
    "scipy": "from scipy.stats import norm\ndef f(t): return norm.cdf(1)",
    "passed module": "import mine.part as p\ndef h(m): return m.g()\ndef f(t): return h(p)",
    "held module": "import functools, mine.part\nf = functools.partial(getattr, mine)",
    "module": "import mine.part\ndef f(t): return mine.part.g()",
    "inner import": "def f(t):\n from mine import part\n return part.g()",
}
PROGRAM = """
import sys
from wsiproc.engine.function_hash import FunctionHash
for source in sys.argv[1:]:
    sys.modules.pop("mine", None), sys.modules.pop("mine.part", None)
    exec(source, names := {"__name__": "__main__"})
    found = FunctionHash(names["f"])
    print(found.value, *found.opaque)
"""


def hashes(folder, number, seed, before=""):
    """From a new process, in which sets have another order and objects other addresses."""
    (folder / "mine").mkdir(parents=True)
    (folder / "mine/part.py").write_text(f"# {seed}\ndef g(): return {number}")
    sources = [before + source.replace("1", number) for source in SOURCES.values()]
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    command = [sys.executable, "-c", PROGRAM, *sources]
    output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return dict(zip(SOURCES, output.splitlines(), strict=True))


def test_it_is_the_same_in_any_process_and_differs_for_any_edit(tmp_path):
    first = hashes(tmp_path / "a", "1", seed="1")
    assert hashes(tmp_path / "b", "1", seed="2", before="# A comment.\nunused = 5\n") == first
    edited = hashes(tmp_path / "c", "2", seed="1")
    assert [name for name in SOURCES if edited[name] == first[name]] == []


def test_a_library_counts_by_its_installed_version(monkeypatch):
    def uses_pillow(tile):
        from PIL import Image

        return Image

    assert function_hash._release("PIL") == version("pillow")
    before = FunctionHash(uses_pillow).value
    monkeypatch.setattr(function_hash, "_release", lambda package: "0.0")
    assert FunctionHash(uses_pillow).value != before


def test_a_value_that_cannot_be_read_counts_as_changed():
    values = (number for number in range(3))
    first, second = (FunctionHash(lambda tile: values) for _ in range(2))
    assert first.value != second.value and first.opaque == ["generator"]


@pytest.mark.torch
def test_a_torch_model_counts_by_its_weights():
    require(find_spec("torch"), "PyTorch")
    import torch

    def hash_of(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.BatchNorm2d(2))
        return FunctionHash(torch.no_grad()(lambda tile: model(tile))).value

    assert hash_of(0) == hash_of(0) != hash_of(1)
