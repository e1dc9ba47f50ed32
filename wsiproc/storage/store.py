"""The life of an OME-Zarr output: begun, resumed, finished or replaced, without a lock.

A run keeps a journal folder inside the store, named after all that decides its values. On a disk,
every file is written there and then renamed into place. The journal goes when the store is
finished or replaced, so a straggler from another run can no longer write. An object store cannot
rename, so there each block checks afterwards that the store is still its run's, and else spoils it.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from wsiproc.errors import FormatError, OutputError
from wsiproc.files import PathLike, is_url, scratch_folder, sweep, writing
from wsiproc.storage.chunks import ChunkFiles, ShardFiles
from wsiproc.storage.folder import Folder, open_folder
from wsiproc.storage.header import Header, Progress, digest, read_header
from wsiproc.storage.layout import ChunkWriter
from wsiproc.storage.ngff import inner_files, root_files
from wsiproc.storage.summary import Summary
from wsiproc.version import VERSION

JOURNAL = ".journal-"
#: What lies in a store, or in its labels, that may go with it.
_OURS = re.compile(r"\d+|\..*|zarr\.json|OME|labels|classes|anomaly|Thumbs\.db")


@dataclass(frozen=True)
class StoreSink:
    """What a worker needs to write blocks."""

    folder: Folder
    header: Header
    progress: Progress

    @property
    def journal(self) -> Folder:
        return self.folder / f"{JOURNAL}{self.progress.token}"

    @contextmanager
    def block(self) -> Iterator[ChunkWriter]:
        parts = (self.header, self.folder, self.journal)
        sharded = self.header.ngff == "0.5"
        files = ShardFiles(*parts, self.progress.depth) if sharded else ChunkFiles(*parts)
        self.confirm(spoil=False)
        yield files.write
        files.flush()
        self.confirm(spoil=True)

    def confirm(self, spoil: bool) -> None:
        """On an object store, stop if another run has taken over.

        With `spoil`, this run's chunks may lie among the other's, so neither may finish.
        """
        if not is_url(self.folder.path):
            return
        found = read_header(self.folder)
        if found is not None and found.progress == self.progress:
            return
        if spoil and found is not None and _work(found) != _work(self.header):
            _spoil(self.folder, found)
        raise OutputError(
            f"{self.folder.path}: another run wrote here; start again with --overwrite"
        )


class Store:
    """An output path, looked at for a run with the given settings."""

    def __init__(self, path: PathLike, settings: dict[str, Any], overwrite: bool) -> None:
        self._name = path
        self._settings = settings = msgspec.json.decode(msgspec.json.encode(settings))
        self._overwrite = overwrite
        location = path if is_url(path) else Path(path).resolve()  # Replace a link's target.
        self._target = self._folder = open_folder(location)
        with writing(path):
            #: The header of an earlier run with the same settings, finished or not.
            self.earlier = self._same_run(self._target)
            if self.earlier is None and not is_url(path):
                # A replacement grows beside the old store, which stays until it is whole.
                staging = open_folder(scratch_folder(location, digest(settings)))
                if self._target.names() or staging.names():
                    self._folder, self.earlier = staging, self._same_run(staging)

    def begin(self, header: Header, depth: int) -> StoreSink:
        """Start a store with this header, or go on with the earlier run's."""
        with writing(self._name):
            if self.earlier is None:
                header = replace(header, settings=self._settings)
                progress = Progress(VERSION, depth, digest((_work(header), VERSION, depth)))
                header = replace(header, progress=progress)
                self.earlier = self._create(header, f"{JOURNAL}{progress.token}")
        if self.earlier.progress is None:
            raise OutputError(f"{self._name}: another run has just finished it")
        sink = StoreSink(self._folder, self.earlier, self.earlier.progress)
        with writing(self._name):
            if not is_url(self._name):  # Tools that copy a store may drop an empty folder.
                Path(sink.journal.path).mkdir(exist_ok=True)
                found = read_header(self._folder)
                if found is None or found.progress != sink.progress:  # Or it had gone for a reason.
                    sink.journal.remove()
                    raise OutputError(
                        f"{self._name}: another run finished or replaced it meanwhile"
                    )
        return sink

    def finish(self, sink: StoreSink, summary: Summary) -> None:
        header = replace(sink.header, finished=True, summary=summary, progress=None)
        with writing(self._name):
            sink.confirm(spoil=False)
            _write(self._folder, inner_files(header, sink.progress.depth), sink.journal)
            sink.confirm(spoil=True)
            _write(self._folder, root_files(header), sink.journal)
        self.earlier = header
        self.settle()

    def finished_by_another(self) -> Summary | None:
        """The summary, if a run with the same settings has finished the store meanwhile."""
        found = read_header(self._target)
        if found is None or not found.finished or found.settings != self._settings:
            return None
        _remove_journals(self._target)  # A last write of this run may have kept one from going.
        return found.summary

    def settle(self) -> None:
        """Clear up after a finished run, and move a replacement into place."""
        with writing(self._name):
            _remove_journals(self._folder)
            if is_url(self._name):
                return
            target = Path(self._target.path)
            if self._folder != self._target:
                self._same_run(self._target)  # It may have changed hands during the run.
                if target.exists():
                    target.rename(scratch_folder(target))
                Path(self._folder.path).rename(target)
                self._folder = self._target
            sweep(target)

    def _same_run(self, folder: Folder) -> Header | None:
        """The header if the work there is this run's. Refuses what may not be replaced."""
        if not folder.names() and (is_url(folder.path) or not Path(folder.path).is_file()):
            return None
        try:
            found = read_header(folder)
        except FormatError as error:
            raise OutputError(f"{error}; remove it or choose another output") from error
        if found is None or found.content != self._settings["content"]:
            raise OutputError(
                f"{self._name}: exists, and is not this command's kind of output; choose another"
            )
        keys = self._settings | found.settings
        changed = [key for key in keys if found.settings.get(key) != self._settings.get(key)]
        if not changed and (
            found.finished or (found.progress and found.progress.software == VERSION)
        ):
            return found
        if self._overwrite:
            inside = [*folder.names(), *(folder / "labels").names()]
            if added := [name for name in inside if not _OURS.fullmatch(name)]:
                raise OutputError(
                    f"{self._name}: someone added {added[0]} to it; move that out first"
                )
            return None
        cause = f"other settings ({', '.join(changed)})" if changed else "another wsiproc version"
        if not found.settings:
            cause = "a run that was disturbed"
        elif "fingerprint" in changed:
            cause = "another slide"
        raise OutputError(
            f"{self._name}: already exists, made with {cause}; pass --overwrite to replace it"
        )

    def _create(self, header: Header, journal: str) -> Header:
        files = root_files(header)
        if is_url(self._name):
            self._same_run(self._folder)
            old = self._folder.names()
            if (found := read_header(self._folder)) is not None:
                _spoil(self._folder, found)
            for name in sorted(old, key=lambda name: name in (".zattrs", "zarr.json")):
                if name not in files:
                    self._folder.remove(name)
            _write(self._folder, files)
            return header
        draft = open_folder(scratch_folder(self._target.path))
        try:
            (draft / journal).create()
            _write(draft, files)
            Path(draft.path).rename(self._folder.path)
        except OSError:  # Of two runs that start together, one rename wins.
            shutil.rmtree(draft.path, ignore_errors=True)
            if (found := self._same_run(self._folder)) is None:
                raise
            return found
        return header


def _remove_journals(folder: Folder) -> None:
    for name in folder.names():
        if name.startswith(JOURNAL):
            folder.remove(name)


def _spoil(folder: Folder, header: Header) -> None:
    """Mark a store unfinished, and as no run's own, so that only `overwrite` can go on."""
    spoilt = replace(header, finished=False, settings={}, summary=None, progress=None)
    _write(folder, root_files(spoilt))


def _work(header: Header) -> str:
    return digest((header.settings, header.model))


def _write(folder: Folder, files: dict[str, bytes], via: Folder | None = None) -> None:
    for key, data in files.items():
        folder.write(key, data, via)
