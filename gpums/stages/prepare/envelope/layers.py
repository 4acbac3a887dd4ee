"""From a coarse grey picture to the sample in it, by peeling off the even layers around it."""

import itertools
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from gpums.stages.prepare.envelope.closing import closing

_MAX_LAYERS = 5  # padding, air, a tube, air or resin, and one to spare
_LEVELS = 1 << 14
_BLUR = 2  # cells that an edge reaches to each side
_SIGMAS = 5  # of a layer's noise: a cell further from its level is something else
_FAINT = np.linspace(0.25, 0.55, 6)  # of the usual contrast
_TRACE = 0.005  # a share of the cells too small to mean anything
_DEBRIS = 0.05  # of the largest body
_AIR_PORES = 6  # air is longer than this many radii of the widest pore
_WALL_DEPTHS = 7
_SMALLEST_BORE = 0.1  # of the wall and its content


class Layer(NamedTuple):
    kind: Literal["padding", "air", "wall"]  # a wall is a tube, resin or a bright background
    level: float
    inside: np.ndarray  # the cells that it surrounds
    cover: np.ndarray  # the share of each cell that it surrounds


def peel(grey: np.ndarray) -> np.ndarray | None:
    """The share of each cell that is in the sample, or None if that fills the view.

    `grey` has two or three axes, and NaN where nothing is known.
    """
    if not (region := ~np.isnan(grey)).any():
        return None
    smooth, skin = _smoothed(grey, region), _rim(region)
    corners = np.ix_(*(np.r_[: n // 16 + 1, n - n // 16 - 1 : n] for n in grey.shape))
    skin[corners] = region[corners]
    cover, outer = None, list[Layer]()
    for _ in range(_MAX_LAYERS):
        if not (layer := _outer_layer(smooth, region, skin, outer)):
            break
        # A wall's blur would pass for a part of the sample.
        region = _eroded(layer.inside & region, _BLUR if layer.kind == "wall" else 1)
        cover, skin = layer.cover, _rim(region)
        if layer.kind != "padding" or outer:
            outer.append(layer)
        elif region.any():
            smooth = _smoothed(grey, region)
    return cover


def _smoothed(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From whole numbers up to `_LEVELS`, so that an even area stays exactly even."""
    low, high = np.quantile(grey[known], [0.001, 0.999])
    levels = np.rint((grey.clip(low, high) - low) / (high - low or 1) * _LEVELS)
    sums, weights = np.where(known, levels, 0).astype("f4"), known.astype("f4")
    for axis in range(grey.ndim):
        sums, weights = (ndimage.correlate1d(each, [1, 2, 1], axis) for each in (sums, weights))
    return sums / np.maximum(weights, 1)


def _eroded(cells: np.ndarray, steps: int) -> np.ndarray:
    return ndimage.binary_erosion(cells, iterations=steps, border_value=1)


def _rim(cells: np.ndarray, steps: int = _BLUR) -> np.ndarray:
    """The outermost `cells`. Where the view cuts them they have no rim."""
    return cells & ~_eroded(cells, steps)


def _outer_layer(
    grey: np.ndarray, region: np.ndarray, skin: np.ndarray, outer: list[Layer]
) -> Layer | None:
    """Air with the darkest grey value of the region's `skin`, or else a wall."""
    if not skin.any():
        return None
    if not outer or outer[-1].kind == "wall":
        level, noise = _mode(grey[skin], 0.01, 0.1)
        layer = None if noise else _padding(level, grey, region)
        if layer := layer or _layer_at(level, noise, grey, region, skin, outer, is_wall=False):
            return layer
    # Blur, a fringe or a sliver of air may lie on a wall, so look a little deeper too.
    skins = [(region, skin)]
    while len(skins) < _WALL_DEPTHS and (rim := _rim(deeper := _eroded(skins[-1][0], 1))).any():
        skins.append((deeper, rim))
    spreads = np.array([np.ptp(np.quantile(grey[rim], [0.03, 0.97])) for _, rim in skins])
    region, skin = skins[np.argmax(spreads <= 1.25 * spreads.min())]
    return _layer_at(*_mode(grey[skin], 0.3, 0.7), grey, region, skin, outer, is_wall=True)


def _mode(values: np.ndarray, start: float, stop: float) -> tuple[float, float]:
    """The level and noise that sigma clipping finds from two quantiles of `values`."""
    values = np.sort(values)
    part = values[int(start * len(values)) : int(stop * len(values)) + 1]
    for _ in range(12):
        level = part[len(part) // 2]
        noise = 1.48 * np.median(np.abs(part - level))
        part = values[np.abs(values - level) <= 3 * noise]
    return float(level), float(noise)


def _padding(level: float, grey: np.ndarray, region: np.ndarray) -> Layer | None:
    """An exactly even frame, if no pore has its grey value."""
    contrast = np.where(region, np.abs(grey - level), 0)
    peak = np.maximum(ndimage.maximum_filter(contrast, 2 * _BLUR + 1), 1)
    if not _eroded(data := contrast > peak / 2, _BLUR).any():
        return None
    inside = closing(data)[0] & region
    if (contrast[inside] == 0).mean() > _TRACE or (region & ~inside).sum() <= _TRACE * region.sum():
        return None
    # Where a disc touches the view's side, the padding is thinner than a cell.
    for axis, end in itertools.product(range(grey.ndim), (0, -1)):
        if inside.take(end, axis).mean() < 0.5:
            np.moveaxis(inside, axis, 0)[end] = False
    cover = np.where(_eroded(inside, 1), 1, inside * contrast / peak)
    return Layer("padding", level, inside, cover)


def _layer_at(
    level: float,
    noise: float,
    grey: np.ndarray,
    region: np.ndarray,
    skin: np.ndarray,
    outer: list[Layer],
    is_wall: bool,
) -> Layer | None:
    """The air or the wall of this grey value, unless that is a phase of the sample."""
    contrast = np.where(region, np.abs(grey - level), 0)
    if len(clear := contrast[contrast > _SIGMAS * noise]) <= _TRACE * region.sum():
        return None
    floor = max(_SIGMAS * noise, _faint(clear))
    peak = np.maximum(ndimage.maximum_filter(contrast, 2 * _BLUR + 1), floor)
    other = contrast > np.maximum(floor, peak / 2)  # an edge lies at half its height
    if outer:
        like_air = abs(level - outer[0].level) <= floor
    else:
        like_air = bool(np.mean(grey[other] < level) <= 4 * _TRACE)  # nothing is darker
    if like_air == is_wall or (is_wall and other[skin].mean() > 0.1):
        return None
    inside, pore = closing(other)
    inside = _without_debris(inside & region)
    if not is_wall:
        found = _is_air(region, inside, other, pore, in_bore=bool(outer))
    elif (found := _is_wall(region, inside, other, contrast)) and outer:
        content = np.abs(grey[_eroded(inside, _BLUR)] - outer[0].level) > floor
        found = content.mean() > 4 * _TRACE  # an empty tube is the sample itself
    if not found:
        return None
    cover = np.where(ndimage.binary_dilation(inside), contrast / peak, 0)
    cover[_eroded(inside, 1) | (inside & ~other)] = 1
    return Layer("wall" if is_wall else "air", level, inside, cover)


def _faint(contrasts: np.ndarray) -> float:
    """Below what contrast a cell is a halo, a streak or a light wrapping. It splits no phase."""
    counts, edges = np.histogram(contrasts, _FAINT * np.quantile(contrasts, 0.75))
    step = 0
    while step + 1 < len(counts) and counts[step + 1] < 0.7 * counts[step]:
        step += 1
    return float(edges[step : step + 2].mean())


def _without_debris(cells: np.ndarray) -> np.ndarray:
    bodies, _ = ndimage.label(cells)
    sizes = np.bincount(bodies.ravel())
    return cells & (sizes >= _DEBRIS * sizes[1:].max())[bodies]


def _is_air(
    region: np.ndarray, inside: np.ndarray, other: np.ndarray, pore: float, in_bore: bool
) -> bool:
    """Whether the rest of the region is no pore: it goes all round, or is too large for one."""
    edge = _rim(region, 1)
    if edge.any() and (inside & other)[edge].mean() < other[inside].mean() / 20:
        return True
    # Grains leave long, narrow gaps along a wall.
    pieces, _ = ndimage.label(region & _eroded(~inside, 1 + in_bore * round(pore / 2)))
    sizes = np.bincount(pieces.ravel(), minlength=2)[1:]
    if sizes.sum() <= _TRACE * region.sum():
        return False
    length = max(part.stop - part.start for part in ndimage.find_objects(pieces)[sizes.argmax()])
    return bool(length > _AIR_PORES * pore or sizes.sum() > (2 * pore) ** region.ndim)


def _is_wall(
    region: np.ndarray, inside: np.ndarray, other: np.ndarray, contrast: np.ndarray
) -> bool:
    """Whether the content starts abruptly, as in a bore. A sample's own dense skin fades inward."""
    rim, wall = _rim(inside), _rim(_eroded(~inside, 1)) & region
    if inside.sum() < _SMALLEST_BORE * region.sum() or not wall.any() or rim[inside].all():
        return False
    is_step = contrast[wall].mean() < 0.35 * contrast[rim].mean()
    return bool(is_step and other[rim].mean() > max(2 / 3 * other[inside].mean(), 0.15))
