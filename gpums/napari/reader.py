"""From a path to napari layers: one for each channel, calibrated, and lazy if the file is large."""

from collections.abc import Callable
from pathlib import Path

from gpums.base.arrays import Array
from gpums.io.image import Image, align_axes
from gpums.io.read import read_image
from gpums.io.write import read_record

LayerData = tuple[Array, dict[str, object], str]

_CHANNEL_COLOURS = ("magenta", "green", "cyan", "yellow", "red", "blue")


def reader_for(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    return read_layers if isinstance(path, str) else None


def read_layers(path: str) -> list[LayerData]:
    image, name = read_image(path), Path(path).name.partition(".")[0]
    kind = "labels" if read_record(Path(path)) and image.data.dtype.kind == "u" else "image"
    if (count := image.sizes.get("C", 1)) == 1:
        return [_layer(image, kind, {"name": name})]
    layers = []
    for number in range(count):
        look: dict[str, object] = {
            "name": f"{name} {(image.channel_names or range(count))[number]}"
        }
        if kind == "image":
            colour = _CHANNEL_COLOURS[number % len(_CHANNEL_COLOURS)]
            look |= {"colormap": colour, "blending": "additive"}
        layers.append(_layer(image.select_channel(number), kind, look))
    return layers


def _layer(image: Image, kind: str, look: dict[str, object]) -> LayerData:
    axes = "".join(axis for axis, size in image.sizes.items() if size > 1 or axis in "YX")
    is_rgb = axes.endswith("S") and image.sizes["S"] == 3
    shown = axes[:-1] if is_rgb else axes
    place = {
        "scale": [image.spacing.get(axis, 1) for axis in shown],
        "translate": [image.origin.get(axis, 0) for axis in shown],
        "units": [image.units.get(axis, "pixel") for axis in shown],
        "axis_labels": list(shown),
    }
    colour = {"rgb": is_rgb} if kind == "image" else {}
    return align_axes(image.data, image.axes, axes), {**look, **place, **colour}, kind
