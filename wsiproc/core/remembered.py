"""What was learnt by reading large files in full, kept for as long as they stay untouched.

Each answer is a few bytes in the user's cache folder, under a hash of its subject. Without that
folder the files are just read again.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wsiproc.core.files import FileState

#: Less than this is quicker to read again than worth a file in the cache.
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
