"""Hashes that identify a slide, and a check that its files have not changed since it was opened."""

import hashlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from xxhash import xxh3_128

from wsiproc.core.files import FileState, is_url
from wsiproc.core.folder import ROOT_FILES, open_folder
from wsiproc.core.remembered import recall, remember
from wsiproc.slides.parts import parts_of

PIECE, PIECES = 2**16, 512


class Files:
    """The files of a slide as they were when it was opened. Any failure is an `OSError`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._is_zarr = is_url(path) or os.path.isdir(path)
        if self._is_zarr:  # Too many chunks to check on each read. A rewrite renews the root files.
            roots = (f"{path}/{name}" for name in ROOT_FILES)
            self._watched = list(filter(os.path.isfile, roots))
        else:
            self._watched = [path, *parts_of(path)]
        self._states = self._look()
        self._hash: str | None = None
        self._listing: str | None = None
        #: Two openings share a reader if their keys are equal, which implies equal content.
        self.key = (path, secrets.token_hex(8) if self._is_zarr else tuple(self._states))

    @property
    def is_sampled_whole(self) -> bool:
        states = self._states
        return not self._is_zarr and len(states) == 1 and states[0].size <= PIECE * PIECES

    def sample(self, digest: hashlib._Hash) -> None:
        """Add evenly spread pieces of the slide's main file to `digest`."""
        if self._is_zarr:
            return
        size = self._states[0].size
        digest.update(str(size).encode())
        with Path(self._path).open("rb") as file:
            for start in np.linspace(0, max(size - PIECE, 0), min(-(-size // PIECE), PIECES)):
                file.seek(int(start))
                digest.update(file.read(PIECE))

    def content(self) -> str:
        """A hash of every byte; at a URL, of the version that the store gives each object."""
        if self._hash is None:
            files = self._all()
            self._listing, self._hash = _sizes_and_times(files), self._hash_of(files)
        return self._hash

    def are_unchanged(self, every: bool = False) -> bool:
        """Whether the files are as when opened. With `every`, check each chunk of an OME-Zarr."""
        if (states := self._look()) != self._states:
            if [state[:2] for state in states] != [state[:2] for state in self._states]:
                return False
            if self._hash is not None and self._hash != self._hash_of(self._all()):
                return False
            self._states = states  # Only permissions changed, or this is another machine's mount.
        is_listed = every and self._is_zarr and self._listing is not None
        return not is_listed or self._listing == _sizes_and_times(self._all())

    def _look(self) -> list[FileState]:
        return [FileState.of(path) for path in self._watched]

    def _all(self) -> dict[str, FileState]:
        if not self._is_zarr:
            return dict(zip(self._watched, self._look(), strict=True))
        listed = sorted(list_chunks(self._path).items())
        return {f"{self._path}/{key}": state for key, state in listed}

    def _hash_of(self, files: Mapping[str, FileState]) -> str:
        if is_url(self._path):
            return _sizes_and_times(files)
        subject = f"content {os.path.realpath(self._path)}"
        is_settled = all(s.is_settled for s in files.values())
        states = {str(number): state for number, state in enumerate(files.values())}
        if (known := recall(subject, states)) is not None:
            return known
        digest = xxh3_128()
        for path in files:  # A chunk's name is its place; other files may be renamed.
            digest.update(os.fsencode(path[len(self._path) :]) * self._is_zarr + _hash_file(path))
        found = digest.hexdigest()
        if is_settled:
            remember(subject, states, found)
        return found


def list_chunks(path: str) -> dict[str, FileState]:
    """The files of an OME-Zarr that are not hidden; none where they may not be listed."""
    try:
        files = open_folder(path).files()
    except OSError as error:
        if not isinstance(error.__cause__, PermissionError):
            raise
        return {}
    return {key: state for key, state in files.items() if "/." not in f"/{key}"}


def _hash_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, xxh3_128).digest()


def _sizes_and_times(files: Mapping[str, FileState]) -> str:
    return xxh3_128(ascii([state[:2] for state in files.values()]).encode()).hexdigest()
