"""The life of an OME-Zarr output, without a lock: begun, resumed, finished, repaired, replaced."""

import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from wsiproc.core.errors import FormatError, HeadlessError, OutputError, RivalError
from wsiproc.core.files import PathLike, is_url, move, scratch_folder, swap_in, sweep, writing
from wsiproc.core.folder import ROOT_FILES, Folder, open_folder
from wsiproc.core.version import VERSION, build
from wsiproc.outputs.header import JOURNAL, Header, Progress, digest, read_attributes, read_header
from wsiproc.outputs.integrity import (
    can_be_parsed,
    checksum_tables,
    foreign_files,
    is_whole,
    note_whole,
)
from wsiproc.outputs.layout import Pyramid
from wsiproc.outputs.ngff import inner_files, root_files
from wsiproc.outputs.store_sink import StoreSink, work_of
from wsiproc.outputs.stored_array import ARRAY_FILES, TABLE, file_checksum
from wsiproc.outputs.summary import Summary

_LABEL_LISTS = ("labels/.zattrs", "labels/zarr.json")
#: A run that finds its work done removes another's replacement only if that is idle this long.
IDLE_SECONDS = 3600


class Store:
    """What an output path holds, and what a run with the given settings must do there.

    Attributes:
        done: The header, if the run's work is there already and is whole.
        kept: An earlier header whose model this run must keep, to resume or repair that work.
    """

    def __init__(
        self, path: PathLike, settings: Mapping[str, object], overwrite: bool, may_skip: bool
    ) -> None:
        self._name = path
        self._settings = msgspec.json.decode(msgspec.json.encode(settings))
        self._overwrite, self._may_skip = overwrite, may_skip
        location = path if is_url(path) else Path(path).resolve()  # Replace a link's target.
        self._target = self._folder = open_folder(location)
        with writing(path):
            self._found = found = self._look(self._target)
            self._was_finished = found is not None and found.finished
            is_replaced = found is not None and self._is_replaced(found)
            if not is_url(path) and (found is None or is_replaced):
                # A replacement grows beside the old store, which stays until it is whole.
                staging = open_folder(scratch_folder(location, digest((self._settings, build()))))
                if is_replaced or staging.names():
                    self._folder, is_replaced = staging, False
                    self._found = found = self._look_at_staging()
            same = None if is_replaced else found
            if same is not None and not _has_right_model(same, may_skip):
                same = None
            is_done = same is not None and same.finished and self._is_sound(same)
        self.done: Header | None = same if is_done else None
        self.kept: Header | None = None if is_done else same

    def begin(self, header: Header, depth: int) -> StoreSink:
        """Start a store with this header, or go on with the blocks of an earlier run."""
        header, found = replace(header, settings=self._settings), self._found
        with writing(self._name):
            if found is not None and self._is_resumed(found, header):
                header = found
            else:
                token = digest((work_of(header), build(), depth))
                header = replace(header, progress=Progress(build(), depth, token, self._may_skip))
                in_place = found is not None or is_url(self._name)
                header = self._clear(header) if in_place else self._create(header)
            if header.progress is None:
                raise RivalError(f"{self._name}: another run has just finished it")
            sink = StoreSink(self._folder, header, header.progress)
            if not is_url(self._name):  # Tools that copy a store may drop an empty folder.
                Path(sink.journal.path).mkdir(exist_ok=True)
                found = read_header(self._folder)
                if found is None or found.progress != sink.progress:  # A rival removed the journal.
                    sink.journal.remove_all()
                    raise RivalError(f"{self._name}: another run finished or replaced it meanwhile")
        return sink

    def finish(
        self, sink: StoreSink, summary: Summary, receipts: NDArray[np.uint64], skipped_tiles: bool
    ) -> None:
        files = inner_files(sink.header, sink.progress.depth)
        files |= checksum_tables(sink.header, receipts)
        arrays = {key.removesuffix(TABLE) for key in files if key.endswith(TABLE)}
        checked = {array + name for array in arrays for name in (*ARRAY_FILES, TABLE)}
        header = replace(
            sink.header,
            finished=True,
            summary=summary,
            progress=None,
            release=VERSION,
            skipped_tiles=skipped_tiles,
            checksums={key: file_checksum(files[key]) for key in files if key in checked},
        )
        with writing(self._name):
            sink.confirm(spoil=False)
            _write(self._folder, self._without_users(files), sink.journal)
            # The header must not reach the disk before the chunks and tables that it lists.
            with ThreadPoolExecutor(1) as meanwhile:
                synced = meanwhile.submit(self._folder.sync)
                there, expected = self._folder.files(), sink.files_of(receipts.tolist())
                synced.result()
            if lost := expected - {key for key, file in there.items() if file.size}:
                raise RivalError(
                    f"{self._name}: the chunk {min(lost)} was lost during the run; run it again"
                )
            sink.confirm(spoil=True)
            self._write_root(header, sink.journal)
            self.settle()
            note_whole(self._target, there)

    def abandon(self, sink: StoreSink) -> None:
        """Drop this run's progress, so that the next run starts afresh."""
        with suppress(OSError, RivalError):
            sink.confirm(spoil=False)
            self._write_root(replace(sink.header, progress=None), sink.journal)
            sink.journal.remove_all()

    def finished_by_another(self, was_disturbed: bool) -> Summary | None:
        """The summary, if a run with the same settings has finished the store meanwhile."""
        if self._was_finished and not was_disturbed:  # That is the old store, not a new one.
            return None
        with suppress(OSError, FormatError):
            found = read_header(self._target)
            if found is not None and found.finished and found.settings == self._settings:
                _remove_journals(self._target)  # This run's last write may have left a journal.
                is_enough = self._may_skip or not found.skipped_tiles
                return found.summary if is_enough and is_whole(self._target, found) else None
        return None

    def settle(self) -> None:
        """Clear up after a finished run, and move a replacement into place."""
        with writing(self._name):
            _remove_journals(self._folder)
            if is_url(self._name):
                return
            if self._folder != self._target:
                if (old := self._look(self._target)) is not None:  # Files may have been added.
                    self._refuse_foreign(old)
                swap_in(Path(self._folder.path), Path(self._target.path))
                self._folder = self._target
            sweep(self._target.path, IDLE_SECONDS if self.done and self._was_finished else 0)

    def _look(self, folder: Folder) -> Header | None:
        """The folder's header, or None if it is empty. Refuses what this run may not replace."""
        try:
            found = read_header(folder)
        except HeadlessError:  # Nothing can read it. It counts as this run's, and is cleared.
            return Header(
                content=self._settings["content"],
                settings=self._settings,
                ngff=self._settings["ngff"],
                pyramid=Pyramid(1, 1, 32, None, 1, (0, 0), (0, 0)),
                outputs=(),
                channels=(),
                model={},
            )
        except FormatError as error:
            raise OutputError(f"{error}; remove it or choose another output") from error
        if found is None and not _holds_anything(folder):
            return None
        if found is None or found.content != self._settings["content"]:
            raise OutputError(
                f"{self._name}: exists, and is not this command's kind of output, or is damaged; "
                "choose another, or remove it"
            )
        if (cause := self._difference(found)) and not self._overwrite:
            raise OutputError(
                f"{self._name}: already exists, made with {cause}; pass --overwrite to replace it"
            )
        return found

    def _look_at_staging(self) -> Header | None:
        try:
            return self._look(self._folder)
        except OutputError:  # No one else writes there, so a power cut has damaged it.
            self._folder.remove_all()
            return None

    def _difference(self, found: Header) -> str | None:
        keys = self._settings | found.settings
        changed = [key for key in keys if found.settings.get(key) != self._settings.get(key)]
        if not found.settings:
            return "a run that was disturbed"
        if "fingerprint" in changed:
            is_old = found.finished and found.checksums is None  # Format 1 hashed only a sample.
            return "another slide" + " or an earlier wsiproc version" * is_old
        if changed:
            return f"other settings: {', '.join(changed)}"
        if found.progress is not None and found.progress.software != build():
            return "another wsiproc version"
        return None

    def _is_replaced(self, found: Header) -> bool:
        """Whether the store at the output makes way for a new one. Refuses if it may not."""
        if not (self._difference(found) or (found.finished and self._overwrite)):
            if self._may_skip or not (found.finished and found.skipped_tiles):
                return False
            if is_url(self._name):  # A URL is cleared first, and the tiles may still be bad.
                raise OutputError(
                    f"{self._name}: was made with tiles skipped; pass --skip-bad-tiles to keep it, "
                    "or --overwrite to try them again"
                )
        self._refuse_foreign(found)
        return True

    def _refuse_foreign(self, found: Header) -> None:
        if added := foreign_files(found, self._target.files()):
            raise OutputError(
                f"{self._name}: someone added to it ({added[0]}); move that out first"
            )

    def _is_sound(self, found: Header) -> bool:
        if is_whole(self._folder, found):
            return True
        if found.release != VERSION:  # A repair would change every value, unasked.
            raise OutputError(
                f"{self._name}: is damaged, and another wsiproc version made it; "
                "pass --overwrite to replace it"
            )
        return False

    def _is_resumed(self, found: Header, header: Header) -> bool:
        is_ours = found.progress is not None and found.progress.software == build()
        return is_ours and work_of(found) == work_of(header)

    def _clear(self, header: Header) -> Header:
        """Start again in place: mark the old store unfinished, then remove only wsiproc's files."""
        assert header.progress is not None
        folder = self._folder
        journal = folder / f"{JOURNAL}{header.progress.token}"
        if (old := self._look(folder)) is not None:
            is_twins = old.finished and not (self._was_finished or self._difference(old))
            if is_twins or self._is_resumed(old, header):  # An identical run came first.
                return old
            _remove_journals(folder)
            journal.create()
            # With no progress it is not resumed: a kill here leaves it to be cleared again.
            self._write_root(replace(old, finished=False, progress=None), journal)
            keys = folder.files().keys()
            theirs = foreign_files(old, keys)
            has_labels = any(key.startswith("labels/") for key in theirs)
            folder.remove(*(keys - {*theirs, *ROOT_FILES, *(_LABEL_LISTS if has_labels else ())}))
        journal.create()
        self._write_root(header, journal)
        return header

    def _write_root(self, header: Header, journal: Folder) -> None:
        """Write the root group, keep a user's attributes, and remove the other Zarr version's."""
        users = {}
        with suppress(FormatError):
            users = read_attributes(self._target)
        files = root_files(header, users)
        _write(self._folder, files, journal, synced=True)
        self._folder.remove(*(set(self._folder.names()) & set(ROOT_FILES) - files.keys()))

    def _without_users(self, files: dict[str, bytes]) -> dict[str, bytes]:
        """The files without any sound list of labels, to which a user may have added their own."""
        kept = [key for key in _LABEL_LISTS if can_be_parsed(key, self._folder.read(key))]
        return {key: data for key, data in files.items() if key not in kept}

    def _create(self, header: Header) -> Header:
        assert header.progress is not None
        draft = open_folder(scratch_folder(self._target.path))
        try:
            (draft / f"{JOURNAL}{header.progress.token}").create()
            _write(draft, root_files(header), synced=True)
            with suppress(OSError):  # Windows renames over no folder, not even an empty one.
                Path(self._folder.path).rmdir()
            move(draft.path, self._folder.path)
        except OSError:  # Of two runs that start together, one rename wins.
            shutil.rmtree(draft.path, ignore_errors=True)
            if (found := self._look(self._folder)) is None or self._difference(found):
                raise
            return found
        return header


def _has_right_model(header: Header, may_skip: bool) -> bool:
    """Whether the model is usable: the store is not being cleared, and missed no needed tile."""
    if header.progress is None:
        return header.finished and (may_skip or not header.skipped_tiles)
    return may_skip or not header.progress.may_skip


def _holds_anything(folder: Folder) -> bool:
    if is_url(folder.path):
        return bool(folder.files())
    path = Path(folder.path)
    return bool(folder.names()) or (path.exists() and not path.is_dir())


def _remove_journals(folder: Folder) -> None:
    for name in folder.names():
        if name.startswith(JOURNAL):
            (folder / name).remove_all()


def _write(
    folder: Folder, files: dict[str, bytes], via: Folder | None = None, synced: bool = False
) -> None:
    for key, data in files.items():
        folder.write(key, data, via, synced)
