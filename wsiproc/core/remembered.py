"""A cache for answers that take reading large files in full, valid until those files change.

Each answer is a few bytes in the user's cache folder, under a hash of its subject. Without that
folder the files are just read again.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wsiproc.core.files import FileState

#: Files smaller than this in total are quick to read again, so their answers are not cached.
WORTH_BYTES = 32 * 2**20


def recall(subject: str, files: Mapping[str, FileState]) -> str | None:
    if _is_worth_it(files):
        with suppress(OSError, UnicodeError):
            state, *answer = _place(subject).read_text("ascii").split("\n")
            if state == _hash(sorted(files.items())) and len(answer) == 2:  # Else it is torn.
                return answer[0]
    return None


def remember(subject: str, files: Mapping[str, FileState], answer: str) -> None:
    if _is_worth_it(files):
        with suppress(OSError):
            _place(subject).parent.mkdir(parents=True, exist_ok=True)
            _place(subject).write_text(f"{_hash(sorted(files.items()))}\n{answer}\n", "ascii")


def forget(subject: str) -> None:
    with suppress(OSError):
        _place(subject).unlink()


def _is_worth_it(files: Mapping[str, FileState]) -> bool:
    return sum(file.size for file in files.values()) > WORTH_BYTES


def _place(subject: str) -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("wsiproc", appauthor=False) / _hash(subject)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
