"""Which files of a store are wsiproc's, and whether they are as it wrote them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
from numpy.typing import NDArray

from wsiproc.core.errors import DamageError
from wsiproc.core.files import LITTER, FileState
from wsiproc.core.folder import ROOT_FILES, Folder
from wsiproc.core.layers import LAYERS
from wsiproc.core.remembered import recall, remember
from wsiproc.outputs.header import JOURNAL, Header
from wsiproc.outputs.ngff import arrays, inner_files
from wsiproc.outputs.stored_array import ARRAY_FILES, TABLE, TABLE_TYPE, StoredArray, subject_of

_CHUNK = r"(c/)?\d+/\d+/\d+"
_GROUP = "|".join(map(re.escape, ROOT_FILES))
#: Threads that check chunks: enough to keep a disk busy, and to hide some of a network's latency.
READERS = 8


def foreign_files(header: Header, keys: Iterable[str]) -> list[str]:
    """The files among `keys` that wsiproc did not write into this store."""
    masks, levels = "|".join(header.masks), "|".join(map(str, range(header.pyramid.levels)))
    if not (header.settings and header.channels):  # Then the earlier run is unknown.
        masks, levels = "|".join([*LAYERS, *header.masks]), r"\d+"
    ours = re.compile(
        rf"(labels/({masks})/)?({_GROUP}|({levels})/(\.zarray|zarr\.json|{TABLE}|{_CHUNK}))"
        rf"|labels/({_GROUP})|OME/METADATA\.ome\.xml|\{JOURNAL}[\w.]+/[\w.]+|{LITTER}"
    )
    return sorted(key for key in keys if not ours.fullmatch(key))


def checksum_tables(header: Header, receipts: NDArray[np.uint64]) -> dict[str, bytes]:
    """Each array's table of checksums, by its file's key. `receipts` has a `Receipt` a row."""
    tables, chunk = {}, header.pyramid.chunk
    for number, array in enumerate(arrays(header)):
        for level in range(header.pyramid.levels):
            _, _, width, height = header.pyramid.box(level)
            table = np.zeros((array.channels, -(-height // chunk), -(-width // chunk)), TABLE_TYPE)
            own = receipts[(receipts[:, 0] == number) & (receipts[:, 1] == level)]
            table[tuple(own[:, 2:5].T)] = own[:, 5]
            tables[f"{array.prefix}{level}/{TABLE}"] = table.tobytes()
    return tables


def open_array(folder: Folder, header: Header, number: int, level: int) -> StoredArray:
    """One level of one of the header's `arrays`."""
    array, (_, _, width, height) = arrays(header)[number], header.pyramid.box(level)
    key, chunk = f"{array.prefix}{level}", header.pyramid.chunk
    stored = StoredArray(folder, key, header.checksums)
    expected = (array.channels, height, width), (1, chunk, chunk), array.dtype, array.fill
    if (stored.shape, stored.chunks, stored.dtype, stored.fill_value) != expected:
        raise DamageError(folder.path, f"the array {key} does not match the store's attributes")
    return stored


def is_whole(folder: Folder, header: Header) -> bool:
    """Whether a finished store is undamaged. It is read only if it changed since the last check."""
    files = folder.files()
    has_group = header.ngff != "0.4" or can_be_parsed(".zgroup", folder.read(".zgroup"))
    if not has_group or recall(subject_of(folder), _below_root(files)) is None:
        if next(find_damage(folder, header, files), None) is not None:
            return False
        note_whole(folder, files)
    return True


def note_whole(folder: Folder, files: Mapping[str, FileState]) -> None:
    remember(subject_of(folder), _below_root(files), "whole")


def _below_root(files: Mapping[str, FileState]) -> dict[str, FileState]:
    """The files without the journal and the root group, which change as a store is finished."""
    return {k: state for k, state in files.items() if not k.startswith((JOURNAL, *ROOT_FILES))}


def find_damage(folder: Folder, header: Header, files: Mapping[str, FileState]) -> Iterator[str]:
    """Read all of a finished store, and name each file that is not as it was written."""
    for key in (*inner_files(header, 0), *[".zgroup"] * (header.ngff == "0.4")):
        is_array = re.fullmatch(r"(.*/)?\d+/(.*)", key) and key.endswith(ARRAY_FILES)
        if not is_array and not can_be_parsed(key, folder.read(key)):
            yield f"the file {key} is missing or damaged"
    for number, level in np.ndindex(len(arrays(header)), header.pyramid.levels):
        try:
            array = open_array(folder, header, number, level)
            written = array.written()
        except DamageError as error:
            yield error.args[1]
            continue
        own = re.compile(f"{array.files.key}/{_CHUNK}")
        strays = (key for key in files if key not in written and own.fullmatch(key))
        yield from (f"the chunk {key} is not one that was written" for key in strays)
        with ThreadPoolExecutor(READERS) as threads:  # A short queue, so that Ctrl-C ends it soon.
            found = list(threads.map(array.damage_in, written.values(), buffersize=32 * READERS))
        yield from filter(None, found)


def can_be_parsed(key: str, content: bytes | None) -> bool:
    """Whether a group's file parses. It has no checksum, as users may add labels and attributes."""
    if key.endswith(".xml"):
        return b"</OME>" in (content or b"")
    try:
        return isinstance(msgspec.json.decode(content or b""), dict)
    except ValueError:
        return False
