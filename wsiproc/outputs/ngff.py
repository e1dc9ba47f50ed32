"""The metadata files of an OME-Zarr image: NGFF 0.4 on Zarr v2, and 0.5 on sharded Zarr v3.

They are a few small documents, written here because importing zarr and creating each array through
it takes longer than processing a small slide.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from wsiproc.core.layers import DRAWN, Layer
from wsiproc.outputs.header import Header, header_document
from wsiproc.outputs.layout import IMAGE

#: The largest shard, in chunks a side.
SHARD = 4
BLOSC: dict[str, Any] = {"cname": "lz4", "clevel": 1, "blocksize": 0}
#: Most bits of the stored integers hardly change, so LZ4 is quickest after a shuffle of bits.
BITSHUFFLE = 2
_OME = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


@dataclass(frozen=True)
class StoreArray:
    """One `cyx` pyramid of the store."""

    prefix: str  #: The start of its keys, before the level.
    layer: str  #: The planes that fill it.
    channels: int
    dtype: str
    fill: int


def arrays(header: Header) -> list[StoreArray]:
    layer = header.masks[0] if header.masks_only else IMAGE
    fill = 255 if header.content == "rgb" else 0
    root = StoreArray("", layer, len(header.channels), header.dtype, fill)
    masks = [(m.name, m.mask_dtype) for m in header.all_layers if m.is_mask]
    return [root, *(StoreArray(f"labels/{name}/", name, 1, dtype, 0) for name, dtype in masks)]


def shard_sides(header: Header, depth: int) -> list[int]:
    """For each level, the chunks along a shard's side: never more than one block owns."""
    tops = header.pyramid.block_tops(depth)
    levels = range(header.pyramid.levels)
    return [min(SHARD, 2 ** min(top - level for top in tops if top >= level)) for level in levels]


def root_files(header: Header, users: Mapping[str, object] | None = None) -> dict[str, bytes]:
    """The root group. Until the store is finished it is no image, so that no viewer opens it.

    Args:
        users: The attributes of the store that is replaced. Those that a user added are kept.
    """
    own = ("multiscales", "omero", "ome", "wsiproc")
    others = {key: value for key, value in (users or {}).items() if key not in own}
    ome: dict[str, object] = {}
    if header.finished:
        ome = {"multiscales": _multiscales(header, header.content), "omero": _omero(header)}
    return _group(header, "", ome, **others, wsiproc=header_document(header))


def inner_files(header: Header, depth: int) -> dict[str, bytes]:
    """All metadata but the root group's."""
    files = {"OME/METADATA.ome.xml": _ome_xml(header)}
    for array in arrays(header):
        for level, shard in enumerate(shard_sides(header, depth)):
            files |= _array(header, array, level, shard)
    if header.masks:
        files |= _group(header, "labels/", {"labels": header.masks})
    for mask in (layer for layer in header.all_layers if layer.is_mask):
        label = {**_version(header), **_legend(header, mask), "source": {"image": "../../"}}
        ome = {"multiscales": _multiscales(header, mask.name), "image-label": label}
        files |= _group(header, f"labels/{mask.name}/", ome)
    return files


def _legend(header: Header, mask: Layer) -> dict[str, object]:
    """The names and colours of a mask's values. Viewers choose those of a user's mask."""
    labels = [label for label in DRAWN.values() if label.layer == mask.name]
    if header.content != "maps":
        return {}
    return {
        "colors": [{"label-value": each.value, "rgba": [*each.colour, 255]} for each in labels],
        "properties": [{"label-value": each.value, "name": each.name} for each in labels],
    }


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode()


def _version(header: Header) -> dict[str, str]:
    """Version 0.4 is stated in each part; 0.5 once for the group."""
    return {"version": "0.4"} if header.ngff == "0.4" else {}


def _group(
    header: Header, prefix: str, ome: Mapping[str, object], /, **others: object
) -> dict[str, bytes]:
    if header.ngff == "0.4":
        return {
            f"{prefix}.zattrs": _json({**ome, **others}),
            f"{prefix}.zgroup": _json({"zarr_format": 2}),
        }
    attributes = ({"ome": {"version": "0.5", **ome}} if ome else {}) | others
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return {f"{prefix}zarr.json": _json(group)}


def _array(header: Header, array: StoreArray, level: int, shard: int) -> dict[str, bytes]:
    box, chunk, dtype = header.pyramid.box(level), header.pyramid.chunk, np.dtype(array.dtype)
    common = {"shape": [array.channels, box.height, box.width], "fill_value": array.fill}
    if header.ngff == "0.4":
        version_2 = {
            "zarr_format": 2,
            "chunks": [1, chunk, chunk],
            "dtype": dtype.str,
            "compressor": {"id": "blosc", **BLOSC, "shuffle": BITSHUFFLE},
            "filters": None,
            "order": "C",
            "dimension_separator": "/",
        }
        return {f"{array.prefix}{level}/.zarray": _json(common | version_2)}

    def named(name: str, **configuration: object) -> dict[str, object]:
        return {"name": name, "configuration": configuration}

    raw = named("bytes", endian="little")
    sharding = named(
        "sharding_indexed",
        chunk_shape=[1, chunk, chunk],
        codecs=[raw, named("blosc", **BLOSC, shuffle="bitshuffle", typesize=dtype.itemsize)],
        index_codecs=[raw, {"name": "crc32c"}],
        index_location="end",
    )
    version_3 = {
        "zarr_format": 3,
        "node_type": "array",
        "data_type": dtype.name,
        "chunk_grid": named("regular", chunk_shape=[array.channels, shard * chunk, shard * chunk]),
        "chunk_key_encoding": named("default", separator="/"),
        "codecs": [sharding],
        "dimension_names": ["c", "y", "x"],
    }
    return {f"{array.prefix}{level}/zarr.json": _json(common | version_3)}


def _multiscales(header: Header, name: str) -> list[dict[str, object]]:
    pyramid = header.pyramid
    pixel = pyramid.mpp or pyramid.downsample  # Without a resolution, count in level-0 pixels.
    unit = {"unit": "micrometer"} if pyramid.mpp else {}

    def dataset(level: int) -> dict[str, object]:
        # NGFF places pixel centres, and an averaged pixel lies amid those that it came from.
        x, y = (pixel * (at / pyramid.downsample + (2**level - 1) / 2) for at in pyramid.origin)
        scale = {"type": "scale", "scale": [1.0, pixel * 2**level, pixel * 2**level]}
        shift = {"type": "translation", "translation": [0.0, y, x]}
        return {"path": str(level), "coordinateTransformations": [scale, shift]}

    axes = [{"name": "c", "type": "channel"}, *({"name": a, "type": "space", **unit} for a in "yx")]
    datasets = [dataset(level) for level in range(pyramid.levels)]
    return [{**_version(header), "name": name, "axes": axes, "datasets": datasets}]


def _omero(header: Header) -> dict[str, object]:
    limits = (np.finfo if header.dtype.startswith("float") else np.iinfo)(header.dtype)
    low, high = np.array([limits.min, limits.max]).tolist()
    channels = [
        {
            "label": channel.name,
            "color": bytes(channel.colour).hex().upper(),
            "active": True,
            "window": {"min": low, "max": high, "start": 0, "end": channel.window},
        }
        for channel in header.channels
    ]
    return {"channels": channels, "rdefs": {"model": "color"}}


def _ome_xml(header: Header) -> bytes:
    """Bio-Formats, and so QuPath, takes the pixel size and the channels from here alone."""
    pyramid = header.pyramid
    sizes = {"X": pyramid.width, "Y": pyramid.height, "C": len(header.channels), "Z": 1, "T": 1}
    root = ElementTree.Element("OME", xmlns=_OME)
    pixels = ElementTree.SubElement(
        ElementTree.SubElement(root, "Image", ID="Image:0", Name=header.content),
        "Pixels",
        {f"Size{axis}": str(size) for axis, size in sizes.items()}
        | {f"PhysicalSize{axis}": str(pyramid.mpp) for axis in "XY" if pyramid.mpp},
        ID="Pixels:0",
        DimensionOrder="XYZCT",
        Type={"float32": "float", "float64": "double"}.get(header.dtype, header.dtype),
        BigEndian="false",
    )
    for index, channel in enumerate(header.channels):
        colour = int.from_bytes(bytes((*channel.colour, 255)), signed=True)
        attributes = {"ID": f"Channel:0:{index}", "Name": channel.name, "Color": str(colour)}
        ElementTree.SubElement(pixels, "Channel", attributes, SamplesPerPixel="1")
    ElementTree.SubElement(pixels, "MetadataOnly")
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
