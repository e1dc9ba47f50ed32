"""A folder of small files, on a disk or an object store. Each file appears whole or not at all."""

import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wsiproc.errors import OutputError
from wsiproc.files import PathLike, absolute, is_url


@dataclass(frozen=True)
class Folder(ABC):
    path: str

    def __truediv__(self, name: str) -> "Folder":
        return type(self)(f"{self.path}/{name}")

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """The file's content, or None if it is missing."""

    @abstractmethod
    def write(self, key: str, data: Any, via: "Folder | None" = None) -> None:
        """Write bytes. On a disk they are first written in `via` (else here), which must exist."""

    @abstractmethod
    def names(self) -> list[str]:
        """What lies directly in the folder; nothing if it is missing."""

    @abstractmethod
    def create(self) -> None: ...

    @abstractmethod
    def remove(self, key: str = "") -> None:
        """Remove a file, a subfolder or the whole folder, if it is there."""


def open_folder(path: PathLike) -> Folder:
    location = absolute(path)
    return RemoteFolder(location) if is_url(location) else DiskFolder(location)


class DiskFolder(Folder):
    def read(self, key: str) -> bytes | None:
        try:
            return Path(self.path, key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    # Plain strings and unbuffered files: this runs thousands of times a second, holding the GIL.
    def write(self, key: str, data: Any, via: Folder | None = None) -> None:
        partial, final = f"{(via or self).path}/.{secrets.token_hex(8)}", f"{self.path}/{key}"
        with open(partial, "xb", buffering=0) as file:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        try:
            os.replace(partial, final)  # noqa: PTH105
        except FileNotFoundError:
            Path(partial).stat()  # If `via` has gone, so has the right to create anything.
            Path(final).parent.mkdir(parents=True, exist_ok=True)
            Path(partial).replace(final)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def create(self) -> None:
        Path(self.path).mkdir(parents=True, exist_ok=True)

    def remove(self, key: str = "") -> None:
        path = Path(self.path, key)
        if path.is_dir():
            with suppress(FileNotFoundError):  # First out of the reach of those who write in it.
                gone = path.rename(path.with_name(f"{path.name}.{secrets.token_hex(4)}"))
                shutil.rmtree(gone, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


class RemoteFolder(Folder):
    """Any fsspec URL. Credentials come from the environment of each process, never from here."""

    def read(self, key: str) -> bytes | None:
        with self._connect() as (files, root), suppress(FileNotFoundError):
            return files.cat_file(f"{root}/{key}")
        return None

    def write(self, key: str, data: Any, via: Folder | None = None) -> None:
        with self._connect() as (files, root):
            if not getattr(files, "async_impl", False):  # Unlike object stores, it has folders.
                files.makedirs(f"{root}/{key}".rpartition("/")[0], exist_ok=True)
            files.pipe_file(f"{root}/{key}", bytes(data))

    def names(self) -> list[str]:
        with self._connect() as (files, root), suppress(FileNotFoundError):
            files.invalidate_cache()
            return [path.rstrip("/").rpartition("/")[2] for path in files.ls(root, detail=False)]
        return []

    def create(self) -> None:
        """An object store has no empty folders."""

    def remove(self, key: str = "") -> None:
        with self._connect() as (files, root), suppress(FileNotFoundError):
            files.invalidate_cache()
            files.rm(f"{root}/{key}".rstrip("/"), recursive=True)

    @contextmanager
    def _connect(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            yield fsspec.url_to_fs(self.path)
        except ImportError as error:
            raise OutputError(f"{self.path}: {error} (for S3, install the extra `s3`)") from error
        except Exception as error:  # Each backend has its own error types.
            raise OutputError(f"{self.path}: {str(error) or type(error).__name__}") from error
