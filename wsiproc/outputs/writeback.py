"""Keeps gigabytes of output from filling the page cache.

They would push the slide out of it, and in a virtual machine each page that the cache touches for
the first time can cost ten times the copy into it. So finished files are sent to the disk and then
dropped from memory. A thread of its own does this, so that a slow disk holds up no writer.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

#: A smaller file costs more to send early than to leave.
LARGE_FILE = 2**16
#: By the time that this many more have been sent, a file has reached the disk.
LAG = 512

_waiting: deque[str] = deque(maxlen=8 * LAG)
_sent: deque[str] = deque()
_busy = threading.Lock()


def write_behind(paths: Iterable[str]) -> None:
    _waiting.extend(paths)
    if _waiting and hasattr(os, "posix_fadvise") and _busy.acquire(blocking=False):
        threading.Thread(target=_drain, name="wsiproc-writeback", daemon=True).start()


def _drain() -> None:
    while _waiting:
        _sent.append(_waiting.popleft())
        _advise(_sent[-1])
        if len(_sent) > LAG:
            _advise(_sent.popleft())
    _busy.release()


def _advise(path: str) -> None:
    """Start writing a file's changed pages, and free the others. Only a hint, which may fail."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
