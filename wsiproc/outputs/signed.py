"""Exports and reports begin with a signature, which tells them from a user's own files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from wsiproc.core.errors import OutputError
from wsiproc.core.files import PathLike, refuse_existing, whole_file, writing


def check_replaceable(path: PathLike, signature: bytes, overwrite: bool) -> None:
    """Refuse an existing file, unless it begins with `signature` and `overwrite` is set."""
    with writing(path):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                if file.read(len(signature)) != signature:
                    raise OutputError(
                        f"{path}: exists, and this command did not write it; choose another output"
                    )
        refuse_existing(path, overwrite)


@contextmanager
def signed_file(path: PathLike, signature: bytes, overwrite: bool) -> Iterator[BinaryIO]:
    """Open a file, already begun with `signature`, that appears whole or not at all."""
    check_replaceable(path, signature, overwrite)
    with whole_file(path, overwrite=overwrite) as partial, partial.open("wb") as file:
        file.write(signature)
        yield file
