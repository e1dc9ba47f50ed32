"""Small files: reading within a size limit, and writing whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsiproc.errors import FormatError, OutputError

PathLike = str | os.PathLike[str]


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> str:
    """A path that means the same in a worker with another working folder; a URL as it is."""
    return os.fspath(path).rstrip("/") if is_url(path) else str(Path(path).absolute())


def read_text(path: PathLike, what: str, limit_mb: int) -> str:
    """Read the UTF-8 file that holds `what`, with or without a byte-order mark."""
    try:
        if Path(path).stat().st_size > limit_mb * 2**20:
            raise FormatError(f"{path}: too large for {what} (the limit is {limit_mb} MB)")
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FormatError(f"{path}: cannot read {what}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FormatError(f"{path}: not UTF-8 text; save {what} as UTF-8") from error


@contextmanager
def writing(output: PathLike) -> Iterator[None]:
    """Report a full disk, a missing permission and their like as an `OutputError`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{output}: cannot write: {error.strerror or error}") from error


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Refuse to replace a folder, and to replace a file unasked."""
    if is_url(path):
        raise OutputError(f"{path}: only zarr can be written to a URL; write this to a disk")
    if Path(path).is_dir():
        raise OutputError(f"{path}: is a folder; choose another output")
    if Path(path).exists() and not overwrite:
        raise OutputError(f"{path}: already exists; pass --overwrite to replace it")


def scratch_folder(path: PathLike, token: str | None = None) -> Path:
    """The name of a hidden folder beside `path`, in which it can be made ready."""
    path = Path(path)
    return path.with_name(f"{_scratch_prefix(path)}{token or secrets.token_hex(8)}.partial")


def sweep(path: PathLike) -> None:
    """Remove the scratch folders that killed runs left beside `path`."""
    for folder in Path(path).parent.glob(f"{_scratch_prefix(Path(path))}*.partial"):
        shutil.rmtree(folder, ignore_errors=True)


def _scratch_prefix(path: Path) -> str:
    """Made from a hash, because the name itself may be as long as the disk allows."""
    return f".wsiproc-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}-"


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
            refuse_existing(path, overwrite)
            (scratch / path.name).replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
