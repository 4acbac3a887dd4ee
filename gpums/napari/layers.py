"""From napari's layers to the inputs of `api/`, and from labels to a layer."""

from collections.abc import Sequence

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes
from napari.utils import DirectLabelColormap

from gpums.api.origin import Origin, origin_of
from gpums.api.outlines import polygon_mask
from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.blocks.lazy import as_dask
from gpums.io.image import Image
from gpums.io.readers.axes import axis_letters
from gpums.report.style import class_colours

_PLACEMENT = ("scale", "translate", "rotate", "shear", "units", "axis_labels")
_ELLIPSE_CORNERS = 256


def levels_of(layer: ImageLayer | Labels) -> list[Array]:
    """The layer's arrays, finest first, without an alpha channel. Nothing is read."""
    levels = []
    for level in layer.data if layer.multiscale else [layer.data]:
        level = level.data if hasattr(level, "coords") else level
        level = level if type(level) is np.ndarray else as_dask(level)
        levels.append(level[..., :3] if getattr(layer, "rgb", False) else level)
    return levels


def layer_origin(layer: ImageLayer, axes: str = "") -> Origin:
    finest = layer.data[0] if layer.multiscale else layer.data
    for names in (layer.axis_labels, getattr(finest, "dims", ())[: layer.ndim]):
        if "?" not in (letters := axis_letters(names)) and {"Y", "X"} <= set(letters):
            axes = axes or letters
    steps = dict(enumerate(zip(layer.scale.tolist(), map(str, layer.units), strict=True)))
    return origin_of(levels_of(layer)[0], layer.source.path, axes or None, layer.rgb, steps)


def mask_of(layer: Labels | Shapes, image: ImageLayer, axes: str) -> Image:
    """Where `layer` covers the image, whose axes these are. Shapes reach through every slice."""
    shape = image.level_shapes[0].tolist()
    to_image = np.linalg.solve(_to_world(image), _to_world(layer, image.ndim))
    if isinstance(layer, Shapes):
        plane = [axes.index("Y"), axes.index("X")]
        polygons = [corners[:, plane] for corners in _polygons(layer, to_image, plane)]
        if not polygons:
            raise GpumsError(f"{layer.name} has no rectangle, ellipse or polygon: draw one first")
        return Image(polygon_mask(polygons, (shape[plane[0]], shape[plane[1]])), "YX")
    data, own = levels_of(layer)[0], np.s_[-layer.ndim - 1 :]
    drift = np.abs(to_image - np.eye(len(to_image)))[own, own] @ [*data.shape, 1]
    if list(data.shape) != shape[-layer.ndim :] or drift.max() > 0.5:
        raise GpumsError(
            f"{layer.name} does not lie on the pixels of {image.name}: a mask needs the image's "
            "shape, scale and position"
        )
    return Image(data != 0, axes.removesuffix("S")[-layer.ndim :])


def _to_world(layer: Layer, ndim: int = 0) -> np.ndarray:
    """The layer's affine matrix, for a world of at least `ndim` axes."""
    if layer.ndim > (ndim := ndim or layer.ndim):
        own = _to_world(layer)
        return own[-ndim - 1 :, -ndim - 1 :]
    start = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix, first = np.eye(ndim + 1), ndim - layer.ndim
    for axis, step in enumerate(np.eye(layer.ndim), first):
        matrix[first:-1, axis] = layer.data_to_world(step) - start
    matrix[first:-1, -1] = start
    return matrix


def _polygons(layer: Shapes, to_image: np.ndarray, plane: list[int]) -> list[np.ndarray]:
    """The filled shapes' corners, in the image's indices."""
    polygons, ndim = [], len(to_image) - 1
    for corners, kind in zip(layer.data, layer.shape_type, strict=True):
        if kind in ("line", "path"):
            continue
        if kind == "ellipse":  # napari gives the box around it
            turn = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
            radii = (corners[[1, 3]] - corners[0]) / 2
            corners = corners.mean(0) + np.c_[np.cos(turn), np.sin(turn)] @ radii
        corners = np.pad(corners[:, -ndim:], [(0, 0), (max(ndim - layer.ndim, 0), 0)])
        polygons.append(corners @ to_image[:-1, :-1].T + to_image[:-1, -1])
        if np.delete(np.ptp(polygons[-1], 0), plane).max(initial=0) > 0.5:
            raise GpumsError(f"{layer.name} has a shape in a side view: draw in the YX plane")
    return polygons


def class_colormap(n_classes: int) -> DirectLabelColormap:
    colours: dict[int | None, object] = dict(enumerate(class_colours(n_classes)))
    return DirectLabelColormap(color_dict=colours | dict.fromkeys([None, 0], "transparent"))


def overlay(
    viewer: ViewerModel, image: ImageLayer, levels: Sequence[Array], layer: Labels | None, name: str
) -> Labels:
    """Lay labels exactly over `image`: in `layer`, if the viewer still has it."""
    multiscale = len(levels) > 1
    data = list(levels) if multiscale else levels[0]
    place = {key: getattr(image, key) for key in _PLACEMENT}
    place["affine"] = image.affine.affine_matrix
    if layer is None or layer not in viewer.layers:
        name = f"{image.name} {name}"
        layer = viewer.add_labels(data, name=name, multiscale=multiscale, opacity=0.45, **place)
    else:
        layer.data = data
        if not np.array_equal(_to_world(layer), _to_world(image)):
            for key, value in place.items():
                setattr(layer, key, value)
    layer.editable = False  # paint would reach neither the tables nor the files
    return layer
