"""Zarr arrays and OME-Zarr images, in a folder or at a URL."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.readers.axes import axis_letters
from gpums.io.readers.calibration import unit_name
from gpums.io.readers.request import Request, one_line
from gpums.io.readers.source import Source
from gpums.io.readers.zarr_chunks import WholeChunks, check_chunks

Node = zarr.Array | zarr.Group


def open_image(path: Path | str, request: Request) -> Image:
    """Open a store by its folder, or by its URL as a string."""
    if isinstance(path, str):
        import_extra("fsspec", "remote", f"reading {path}")
        if path.startswith("http"):
            import_extra("aiohttp", "remote", f"reading {path}")
    try:
        root = zarr.open(path, mode="r")
    except FileNotFoundError:
        raise GpumsError(
            f"{path} is not a Zarr store, or an incomplete one"
            + ("; only Zarr can be read from a URL" if isinstance(path, str) else "")
        ) from None
    node = _choose(path, root, request)
    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None)
        names = names or _ome(node).get("_ARRAY_DIMENSIONS") or "?" * node.ndim  # xarray's
        return _open_array(path, node, None, axis_letters(names))
    return _open_multiscale(path, node)


def _ome(node: Node) -> dict[str, Any]:
    """The OME attributes, which version 0.5 moved under a key of their own."""
    attributes: dict[str, Any] = dict(node.attrs)
    return dict(attributes.get("ome", attributes))


def _choose(path: Path | str, root: Node, request: Request) -> Node:
    if isinstance(root, zarr.Array):
        return root
    named = root.get(request.image.strip("/")) if request.image else None
    if named is not None and "multiscales" in _ome(named):
        return named
    if "multiscales" in _ome(root) and request.image is None:
        return root
    images = dict(_walk(root, ""))
    shapes = [(name, _full_resolution(path, node).shape) for name, node in images.items()]
    return list(images.values())[request.choose(path, shapes)]


def _walk(node: Node, name: str) -> Iterator[tuple[str, Node]]:
    """Every image in a group. The metadata come first, since a web server lists no folders."""
    if isinstance(node, zarr.Array):
        if node.ndim >= 2 and node.dtype.kind in "biufc":
            yield name, node
        return
    ome = _ome(node)
    if "multiscales" in ome:
        yield name, node
        return
    if "plate" in ome or "well" in ome:
        entries = ome["plate"]["wells"] if "plate" in ome else ome["well"]["images"]
        children = [entry["path"] for entry in entries]
    elif "bioformats2raw.layout" in ome:
        children = []
        while str(len(children)) in node:
            children.append(str(len(children)))
    else:
        children = ome.get("labels") or sorted(node.keys())
    for child in children:
        if (member := node.get(child)) is not None:
            yield from _walk(member, f"{name}/{child}".lstrip("/"))


def _full_resolution(path: Path | str, node: Node) -> zarr.Array:
    if isinstance(node, zarr.Array):
        return node
    level = _ome(node)["multiscales"][0]["datasets"][0]["path"]
    if not isinstance(array := node.get(level), zarr.Array):
        raise GpumsError(f"{path} is incomplete: its full-resolution array {level!r} is missing")
    return array


def _open_array(
    path: Path | str, array: zarr.Array, coarser: zarr.Array | None, axes: str
) -> Image:
    place = StorePath(WholeChunks(array.store), array.path)
    checked = zarr.Array.from_dict(place, array.metadata.to_dict())
    read = partial(_read, path, checked)
    source = Source(str(path), array.shape, array.dtype, array.chunks, read)
    return check_chunks(Image(source, axes, files=(str(path),)), path, array, coarser)


def _open_multiscale(path: Path | str, group: zarr.Group) -> Image:
    ome, array = _ome(group), _full_resolution(path, group)
    multiscale = ome["multiscales"][0]
    levels = multiscale["datasets"]
    # Version 0.3 lists bare names, and the earlier ones always have these five.
    entries = [
        entry if isinstance(entry, dict) else {"name": entry}
        for entry in multiscale.get("axes", "tczyx")
    ]
    if len(entries) != array.ndim:
        raise GpumsError(f"{path} names {len(entries)} axes for an array of {array.ndim}")
    axes = axis_letters(
        entry["type"] if entry.get("type") in ("time", "channel") else entry["name"]
        for entry in entries
    )
    coarser = group.get(levels[1]["path"]) if len(levels) > 1 else None
    image = _open_array(path, array, coarser if isinstance(coarser, zarr.Array) else None, axes)

    steps, starts = np.ones(array.ndim), np.zeros(array.ndim)
    for holder in (levels[0], multiscale):
        for transform in holder.get("coordinateTransformations", ()):
            steps *= transform.get("scale", 1)
            starts = starts * transform.get("scale", 1) + transform.get("translation", 0)
    units = {axis: unit_name(entry.get("unit")) for axis, entry in zip(axes, entries, strict=True)}
    spacing = dict(zip(axes, steps.tolist(), strict=True))
    # A scale is required, so 1 without a unit says nothing, unless its neighbours have none either.
    is_relative = not any(units.get(a) for a in "ZYX") and any(
        spacing.get(a, 1) != 1 for a in "ZYX"
    )
    stated = [a for a in axes if units[a] or spacing[a] != 1 or (is_relative and a in "ZYX")]
    names = tuple(one_line(c.get("label") or "") for c in ome.get("omero", {}).get("channels", ()))
    return replace(
        image,
        spacing={axis: spacing[axis] for axis in stated},
        units={axis: unit for axis, unit in units.items() if unit},
        origin=dict(zip(axes, starts.tolist(), strict=True)),
        channel_names=names if all(names) and len(names) == image.sizes.get("C") else (),
    )


def _read(path: Path | str, array: zarr.Array, region: Box) -> np.ndarray:
    if isinstance(path, Path):
        (path / array.path).stat()  # to a worker that cannot see the store, it would look blank
    return np.asarray(array[region])
