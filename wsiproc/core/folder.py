"""A folder of small files, on a disk or at a URL. Each file appears whole or not at all.

Every failure is an `OSError`. Names are taken as they are, never as patterns.
"""

import errno
import glob
import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from wsiproc.core.files import (
    FileState,
    PathLike,
    absolute,
    is_url,
    move,
    sync,
    sync_tree,
    when_free,
)

Data = bytes | memoryview

WHOLE = slice(None)
REQUESTS_AT_ONCE = 16
#: The files that make a folder a zarr group, in versions 2 and 3.
ZARR_MARKERS = (".zgroup", "zarr.json")
#: The files that may hold a zarr group's metadata.
ROOT_FILES = (".zattrs", *ZARR_MARKERS)


@dataclass(frozen=True)
class Folder(ABC):
    path: str

    def __truediv__(self, name: str) -> Folder:
        return type(self)(f"{self.path}/{name}")

    @abstractmethod
    def read(self, key: str, part: slice = WHOLE) -> bytes | None:
        """A file's bytes, or None if it is missing. A negative start counts from the end."""

    @abstractmethod
    def write(self, key: str, data: Data, via: Folder | None = None, synced: bool = False) -> None:
        """Write bytes. On a disk they are first written in `via` (else here), which must exist.

        A `synced` file outlasts a power cut.
        """

    @abstractmethod
    def names(self) -> list[str]:
        """The names of the entries directly in the folder. Empty if the folder is missing."""

    @abstractmethod
    def files(self) -> dict[str, FileState]:
        """Every file at any depth, by its key."""

    @abstractmethod
    def remove(self, *keys: str) -> None:
        """Remove these files. Missing ones are ignored."""

    @abstractmethod
    def remove_all(self) -> None:
        """Remove the folder and everything in it."""

    def create(self) -> None:  # noqa: B027 - an object store has no empty folders.
        pass

    def sync(self) -> None:  # noqa: B027 - an object store has kept all that it has accepted.
        """Make all that was written here outlast a power cut."""

    def each[Item, Value](
        self, call: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterable[Value]:
        """`map` a function that reads from the folder, several at once where that is faster."""
        return map(call, items)


def open_folder(path: PathLike) -> Folder:
    location = absolute(path)
    if location.lower().startswith(("http://", "https://")):
        return WebFolder(location)
    return RemoteFolder(location) if is_url(location) else DiskFolder(location)


class DiskFolder(Folder):
    def read(self, key: str, part: slice = WHOLE) -> bytes | None:
        def read() -> bytes:
            with open(f"{self.path}/{key}", "rb") as file:
                start, stop, _ = part.indices(os.fstat(file.fileno()).st_size)
                file.seek(start)
                return file.read(max(stop - start, 0))

        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return when_free(read) if os.name == "nt" else read()  # A writer may be replacing it.
        return None

    # Plain strings and unbuffered files: this runs thousands of times a second, holding the GIL.
    def write(self, key: str, data: Data, via: Folder | None = None, synced: bool = False) -> None:
        draft, final = f"{(via or self).path}/.{secrets.token_hex(8)}", f"{self.path}/{key}"
        with open(draft, "xb", buffering=0) as file:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
            if synced:
                os.fsync(file.fileno())
        try:
            move(draft, final)
        except FileNotFoundError:
            Path(draft).stat()  # Raises if `via` was removed: then nothing may be created.
            Path(final).parent.mkdir(parents=True, exist_ok=True)
            move(draft, final)
        if synced:
            sync(Path(final).parent)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)  # noqa: PTH208
        except FileNotFoundError, NotADirectoryError:
            return []

    def files(self) -> dict[str, FileState]:
        found = {}
        for parent, _, names in os.walk(self.path, followlinks=True):
            prefix = f"{parent}/"[len(self.path) + 1 :].replace(os.sep, "/")
            for name in names:
                try:
                    found[prefix + name] = FileState.of(f"{parent}/{name}")
                except OSError:  # The file has just gone, or is a link to nothing.
                    if Path(parent, name).is_symlink():
                        found[prefix + name] = FileState(0, 0)
        return found

    def remove(self, *keys: str) -> None:
        for key in keys:
            when_free(partial(Path(self.path, key).unlink, missing_ok=True))

    def remove_all(self) -> None:
        gone = f"{self.path}.{secrets.token_hex(4)}"
        with suppress(FileNotFoundError):  # Rename first, so that writers cannot add to it.
            move(self.path, gone)
        shutil.rmtree(gone, ignore_errors=True)

    def create(self) -> None:
        Path(self.path).mkdir(parents=True, exist_ok=True)

    def sync(self) -> None:
        sync_tree(self.path)


class RemoteFolder(Folder):
    """Any fsspec URL. Credentials come from the environment of each process, never from here."""

    _options: ClassVar[dict[str, float]] = {}

    def read(self, key: str, part: slice = WHOLE) -> bytes | None:
        with self._connect() as (files, root), suppress(FileNotFoundError):
            return self._get(files, f"{root}/{key}", part)
        return None

    def write(self, key: str, data: Data, via: Folder | None = None, synced: bool = False) -> None:
        with self._connect() as (files, root):
            if not getattr(files, "async_impl", False):  # Unlike object stores, it has folders.
                files.makedirs(f"{root}/{key}".rpartition("/")[0], exist_ok=True)
            files.pipe_file(f"{root}/{key}", bytes(data))

    def names(self) -> list[str]:
        with self._connect() as (files, root), suppress(FileNotFoundError):
            files.invalidate_cache()
            return [path.rstrip("/").rpartition("/")[2] for path in files.ls(root, detail=False)]
        return []

    def files(self) -> dict[str, FileState]:
        with self._connect() as (files, root):
            files.invalidate_cache()
            found = files.find(root, detail=True)
        versions = ("ETag", "etag", "mtime", "created")  # Each backend has its own name.
        return {
            path[len(root) + 1 :]: FileState(
                about["size"], str(next((about[key] for key in versions if key in about), ""))
            )
            for path, about in found.items()
            if not path.endswith("/")  # The empty object by which a web console marks a folder.
        }

    def remove(self, *keys: str) -> None:
        with self._connect() as (files, root):
            paths = [f"{root}/{key}" for key in keys]
            # `rm` takes a thousand objects a request, but it would take `case[1]` for `case1`.
            if paths and not any(map(glob.has_magic, paths)):
                with suppress(FileNotFoundError):
                    return files.rm(paths)

            def remove(path: str) -> None:
                with suppress(FileNotFoundError):
                    files.rm_file(path)

            self.each(remove, paths)

    def remove_all(self) -> None:
        self.remove(*self.files())
        with self._connect() as (files, root), suppress(OSError):
            if not getattr(files, "async_impl", False):
                files.rmdir(root)

    def each[Item, Value](
        self, call: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterable[Value]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            return list(threads.map(call, items))

    def _get(self, files: Any, path: str, part: slice) -> bytes | None:
        """Read part of a file, without retrying: the clients of object stores do that."""
        return files.cat_file(path, start=part.start, end=part.stop)

    @contextmanager
    def _connect(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            yield fsspec.url_to_fs(self.path, **self._options)
        except ImportError as error:
            raise OSError(f"{error}; for S3, install the extra `s3`") from error
        except Exception as error:  # Each backend has its own error types.
            raise OSError(str(error) or type(error).__name__) from error


class WebFolder(RemoteFolder):
    """A read-only folder on a web server. It lists as empty, because many hosts forbid listing."""

    #: A failure that may pass is tried again for about six seconds.
    _options: ClassVar = {"retries": 6, "retry_wait": 0.1}

    def write(self, key: str, data: Data, via: Folder | None = None, synced: bool = False) -> None:
        raise OSError(errno.EROFS, "a web address can only be read")

    def names(self) -> list[str]:
        return []

    def files(self) -> dict[str, FileState]:
        return {}

    def _get(self, files: Any, path: str, part: slice) -> bytes | None:
        from aiohttp import ClientError

        def get(path: str, part: slice) -> bytes:
            # Given `start` and `end`, fsspec would refuse a server that ignores the range.
            first, last = part.start or 0, "" if part.stop is None else part.stop - 1
            span = f"bytes={first}" if first < 0 else f"bytes={first}-{last}"
            headers = files.kwargs.get("headers", {}) | ({} if part == WHOLE else {"Range": span})
            return files.cat_file(path, headers=headers)

        try:
            data = get(path, part)
        except ClientError as error:
            if getattr(error, "status", None) != 403:
                raise
            # A bucket that forbids listing also answers 403 for a missing file. If the zarr group
            # can still be read, the file is missing and no permission was lost.
            for marker in ZARR_MARKERS:
                with suppress(ClientError, FileNotFoundError):
                    get(f"{self.path}/{marker}", WHOLE)
                    return None
            raise
        start = part.start or 0
        asked = -start if start < 0 else len(data) if part.stop is None else part.stop - start
        return data[part] if len(data) > asked else data  # A simple server ignores the range.
