"""From a path or a URL to the zarr group that holds the scan."""

import asyncio
from itertools import count, takewhile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.errors import GroupNotFoundError
from zarr.storage import MemoryStore

from wsiproc.core.errors import SlideError
from wsiproc.core.files import is_url
from wsiproc.core.folder import WHOLE, Folder, open_folder
from wsiproc.slides.series import Series, check_series, choose_series


def ome_of(group: zarr.Group) -> Any:
    return group.attrs.get("ome", group.attrs)


def open_image(path: str, series: int | None) -> tuple[Any, int | None]:
    """The scan's zarr group, and its bits per sample if bioformats2raw has stated them."""
    folder = open_folder(path)
    try:
        store = _UrlStore(folder) if is_url(path) else Path(path)
        root: Any = zarr.open_group(store, mode="r", use_consolidated=False)
    except GroupNotFoundError as error:
        raise SlideError(
            "no OME-Zarr is there, and only that is read from a URL; check the address, "
            "or copy the slide to a disk"
        ) from error
    if "multiscales" in ome_of(root) or "wsiproc" in root.attrs:
        check_series(series, 1)
        return root, None
    listed = ome_of(root["OME"]).get("series") if "OME" in root else None
    keys = listed or takewhile(root.__contains__, map(str, count()))
    groups = [root[key] for key in keys]
    if not groups or not all("multiscales" in ome_of(group) for group in groups):
        raise SlideError("it is a zarr group, but no OME-Zarr image; name the image inside it")
    xml = folder.read("OME/METADATA.ome.xml") or b"<OME/>"
    about = ElementTree.fromstring(xml).findall("{*}Image")
    names = [image.get("Name", "") for image in about] + [""] * len(groups)
    chosen = choose_series(list(map(_describe, groups, names, strict=False)), series)
    pixels = about[chosen].find("{*}Pixels") if chosen < len(about) else None
    bits = None if pixels is None else pixels.get("SignificantBits")
    return groups[chosen], None if bits is None else int(bits)


def _describe(group: Any, name: str) -> Series:
    image = ome_of(group)["multiscales"][0]
    height, width = group[image["datasets"][0]["path"]].shape[-2:]
    # bioformats2raw gives even a label a pyramid, so only a large one is a scan for that.
    is_pyramid = len(image["datasets"]) > 1 and max(width, height) > 4096
    return Series(image.get("name") or name, width, height, is_pyramid)


class _UrlStore(MemoryStore):
    """A zarr store over a `Folder`, which retries, and tells a failure from a missing chunk."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(read_only=True)
        self._folder = folder

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        return await asyncio.to_thread(
            self.get_sync, key, prototype=prototype, byte_range=byte_range
        )

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: object = None) -> Any:
        match byte_range:
            case RangeByteRequest(start=start, end=end):
                part = slice(start, end)
            case OffsetByteRequest(offset=offset):
                part = slice(offset, None)
            case SuffixByteRequest(suffix=suffix):
                part = slice(-suffix, None)
            case _:
                part = WHOLE
        if (data := self._folder.read(key, part)) is None:
            return None
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)
