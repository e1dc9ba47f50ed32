"""Files on a disk: reading within a size limit, and writing whole or not at all."""

import ctypes
import hashlib
import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from wsiproc.core.errors import FormatError, OutputError, UnreachableError, UsageError

type PathLike = str | os.PathLike[str]

#: Seconds between attempts at something that may succeed a moment later.
PAUSES = (0.01, 0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
#: What file managers and file servers drop into any folder. It is nobody's work.
LITTER = r"(.*/)?(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini|\.nfs\w+)"
SETTLED_NS = 2 * 10**9
#: Marks the old and the new folder of a swap, which another run must not sweep while it may last.
_SWAP, SWAP_SECONDS = "swap-", 60


class FileState(NamedTuple):
    """What the file system says of a file. While this stays the same, so does the content."""

    size: int
    modified: int | str
    #: Changes with any edit, even one that puts the time back; but also with `chmod` or a remount.
    touched: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, path: PathLike) -> FileState:
        status = os.stat(path)  # noqa: PTH116 - runs for every read, and Path is slower.
        return cls(status.st_size, status.st_mtime_ns, (status.st_ctime_ns, status.st_ino))

    @property
    def is_settled(self) -> bool:
        """Whether any later edit will show: some file systems keep only coarse times."""
        return time.time_ns() - self.touched[0] > SETTLED_NS


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def paths_among(*values: object) -> tuple[str, ...]:
    return tuple(os.fspath(value) for value in values if isinstance(value, str | os.PathLike))


def absolute(path: PathLike) -> str:
    """A path that means the same in a worker with another working folder; a URL as it is."""
    if is_url(path):
        return os.fspath(path).rstrip("/")
    try:
        os.fsencode(path)
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{path}: this locale cannot spell the name; set PYTHONUTF8=1 or LC_ALL=C.UTF-8"
        ) from error
    return str(Path(path).absolute())


def read_text(path: PathLike, what: str, limit_mb: int) -> str:
    """Read the UTF-8 file that holds `what`, with or without a byte-order mark."""
    try:
        if Path(absolute(path)).stat().st_size > limit_mb * 2**20:
            raise FormatError(f"{path}: too large for {what} (the limit is {limit_mb} MB)")
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FormatError(f"{path}: cannot read {what}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FormatError(f"{path}: not UTF-8 text; save {what} as UTF-8") from error


def reason(error: OSError) -> str:
    """The system's words for an error, or else a library's, in parentheses as all such are."""
    return error.strerror or f"the storage failed ({error})"


@contextmanager
def reading(source: PathLike, kind: type[FormatError] = FormatError) -> Iterator[None]:
    """Report a failure of the storage that holds an output as a `FormatError` of this kind."""
    try:
        yield
    except UnreachableError:
        raise
    except OSError as error:
        raise kind(f"{source}: cannot be read: {reason(error)}") from error


@contextmanager
def writing(output: PathLike) -> Iterator[None]:
    """Report a full disk, a missing permission and their like as an `OutputError`."""
    try:
        yield
    except OSError as error:
        hint = "; is it open in another program?" * isinstance(error, PermissionError)
        raise OutputError(f"{output}: cannot write: {reason(error)}{hint}") from error


def when_free[Value](call: Callable[[], Value]) -> Value:
    """Call again for some seconds: Windows denies access while a virus scanner has a file open."""
    for pause in PAUSES:
        try:
            return call()
        except PermissionError:
            time.sleep(pause)
    return call()


def move(source: PathLike, target: PathLike) -> None:
    """Rename a file over any that is there, or a folder to a name that is free."""
    when_free(lambda: os.replace(source, target))  # noqa: PTH105


def sync(path: PathLike) -> None:
    """Return once a file, or the list of a folder's names, is on the disk itself."""
    if os.path.isdir(path):  # Windows and some network file systems cannot sync a folder.
        with suppress(OSError), _opened(path) as folder:
            os.fsync(folder)
    else:
        with when_free(lambda: Path(path).open("r+b")) as file:
            os.fsync(file.fileno())


def sync_tree(folder: PathLike) -> None:
    """`sync` all in a folder. Linux does it in one call, ten times as fast as file by file."""
    if sys.platform == "linux":
        with _opened(folder) as handle:
            if ctypes.CDLL(None).syncfs(handle) == 0:
                return
    for parent, _, names in os.walk(folder):
        for name in (*names, ""):
            sync(Path(parent, name))


def release_pages(path: str) -> None:
    """Start writing a file's changed pages, and free the others. Only a hint, which may fail.

    Gigabytes of output would otherwise push the slide out of the page cache.
    """
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def _opened(folder: PathLike) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        yield handle
    finally:
        os.close(handle)


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Refuse to replace anything but a file, and to replace a file unasked."""
    if is_url(path):
        raise OutputError(f"{path}: only zarr can be written to a URL; write this to a disk")
    if Path(absolute(path)).exists() and not Path(path).is_file():
        raise OutputError(f"{path}: is a folder or a device; choose another output")
    if Path(path).exists() and not overwrite:
        raise OutputError(f"{path}: already exists; pass --overwrite to replace it")


def scratch_folder(path: PathLike, token: str | None = None) -> Path:
    """The name of a hidden folder beside `path`, in which it can be made ready."""
    path = Path(path)
    return path.with_name(f"{_scratch_prefix(path)}{token or secrets.token_hex(8)}.partial")


def sweep(path: PathLike, idle_seconds: float = 0) -> None:
    """Remove the scratch folders that killed runs left beside `path`, if they are idle so long."""
    for folder in Path(path).parent.glob(f"{_scratch_prefix(Path(path))}*.partial"):
        least = max(idle_seconds, SWAP_SECONDS * (_SWAP in folder.name))
        with suppress(OSError):
            touched = max(each.stat().st_ctime for each in (folder, *folder.iterdir()))
            if not least or time.time() - touched > least:
                shutil.rmtree(folder, ignore_errors=True)


def _scratch_prefix(path: Path) -> str:
    """Made from a hash, because the name itself may be as long as the disk allows."""
    return f".wsiproc-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}-"


def swap_in(new: Path, target: Path) -> None:
    """Put a whole folder in the place of another, which is then removed."""
    claimed, old = (scratch_folder(target, _SWAP + secrets.token_hex(8)) for _ in range(2))
    move(new, claimed)  # Of two runs that share it, only one gets to touch the target.
    try:
        if target.exists():
            move(target, old)
        move(claimed, target)
    except BaseException:
        for now, before in ((old, target), (claimed, new)):
            with suppress(OSError):
                move(now, before)
        raise
    sync(target.parent)
    shutil.rmtree(old, ignore_errors=True)


def write_json(path: PathLike, document: object, overwrite: bool) -> None:
    with whole_file(path, overwrite=overwrite) as partial:
        partial.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


@contextmanager
def whole_file(path: PathLike, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a name in a scratch folder, and move that file into place if the block succeeds."""
    with writing(path):
        refuse_existing(path, overwrite)
        path = Path(path)
        scratch = scratch_folder(path)
        scratch.mkdir(parents=True)
        try:
            yield scratch / path.name
            sync(scratch / path.name)
            refuse_existing(path, overwrite)
            move(scratch / path.name, path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
