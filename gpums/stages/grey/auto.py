"""The default rule: find the phases, then place a boundary between each two."""

import numpy as np

from gpums.backend import Backend
from gpums.base.errors import GpumsError
from gpums.method.bandwidth import CCA, Bandwidth, choose_bandwidths
from gpums.stages.grey.class_count import merged, split
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.comb import without_strays
from gpums.stages.grey.density import Window
from gpums.stages.grey.distribution import Distribution
from gpums.stages.grey.edges import without_edges
from gpums.stages.grey.inliers import SMALLEST_SHARE, Body, find_body, is_labelled, smallest_class
from gpums.stages.grey.phases import find_phases, spare_cuts
from gpums.stages.grey.placement import boundaries, typical_values

_TINY = 1e-240


def find_classes(
    backend: Backend,
    levels: np.ndarray,
    counts: np.ndarray,
    bandwidth: CCA | float,
    n_classes: int | None,
) -> Classes:
    """The classes of a histogram whose `levels` ascend and are all occupied."""
    if n_classes is not None and n_classes > len(levels):
        raise GpumsError(
            f"cannot make {n_classes} classes: the data have only {len(levels)} distinct grey "
            f"level{'s' * (len(levels) > 1)}"
        )
    unit = safe_unit(levels[0], levels[-1])
    x = in_units(levels, unit)
    teeth, heights = without_strays(x, counts)
    if (n_classes or 1) <= len(teeth) < len(x):
        x, levels, counts = teeth, teeth * unit, heights
    # Exact for levels that are close together far from zero, whose digits it keeps.
    origin = x[0] if x[-1] - x[0] < abs(x[0]) / 1024 else 0.0
    x = x - origin if origin else x
    if not isinstance(bandwidth, CCA):
        bandwidth = float(bandwidth) / unit
    body = find_body(x, counts, SMALLEST_SHARE)
    centres, cuts, chosen, window = _natural(backend, body, bandwidth, SMALLEST_SHARE)
    if len(centres) == 1 and (n_classes or 1) > 1:
        # The caller knows that there is more, so a phase may be as rare as it likes.
        rare = find_body(x, counts, 0)
        if len((found := _natural(backend, rare, bandwidth, 0))[0]) > 1:
            body, (centres, cuts, chosen, window) = rare, found

    stops = x.searchsorted(cuts, "right")
    filled = np.diff(np.concatenate([[0], stops, [len(x)]])) > 0
    if not filled.all():
        centres, cuts = centres[filled], cuts[np.flatnonzero(filled)[:-1]]
    if len((sharp := without_edges(x, counts, centres, cuts))[0]) >= (n_classes or 1):
        centres, cuts = sharp
    if n_classes is not None and n_classes < len(centres):
        centres, cuts = merged(x, counts, centres, cuts, n_classes)
    elif n_classes is not None and n_classes > len(centres):
        feet = spare_cuts(backend, window) if window else cuts[:0]
        centres, cuts = split(x, counts, body, centres, cuts, feet, n_classes)

    # Rounding on the way back must not move a level across a threshold.
    stops = x.searchsorted(cuts, "right")
    thresholds = ((cuts + origin) * unit).clip(
        levels[stops - 1], np.nextafter(levels[stops], -np.inf)
    )
    darkest, brightest = np.append(0, stops), np.append(stops, len(x)) - 1
    modes = (centres.clip(x[darkest], x[brightest]) + origin) * unit
    modes = modes.clip(levels[darkest], levels[brightest])
    return Classes(modes, thresholds, float(chosen.sigma * unit), chosen.gamma, chosen.sweep)


def safe_unit(low: float, high: float) -> float:
    """A power of two in whose units sums over this range neither overflow nor vanish."""
    size = max(-low, high)
    return 2.0**200 if size > 1e250 else 2.0**-500 if 0 < size < 1e-200 else 1.0


def in_units(levels: np.ndarray, unit: float) -> np.ndarray:
    scaled = levels if unit == 1 else levels / unit
    first, stop = scaled.searchsorted([-_TINY, _TINY])
    if stop - first < 2:
        return scaled
    # Levels so close to zero would underflow, or make densities overflow.
    return np.concatenate(
        [scaled[:first], np.linspace(-_TINY, _TINY, stop - first) / 2, scaled[stop:]]
    )


def _natural(
    backend: Backend, body: Body, bandwidth: CCA | float, share: float
) -> tuple[np.ndarray, np.ndarray, Bandwidth, Window | None]:
    """The centres of the classes that the data show, and the cuts between them."""
    least = smallest_class(body.counts.sum(), share)
    labelled = is_labelled(body.levels, body.counts, least)
    if labelled:
        points, weights = body.levels[None, :, None], body.counts[None].astype(float)
        (chosen,) = choose_bandwidths(backend, points, weights, bandwidth)
        centres, window = body.levels, None
    else:
        data = Distribution(body.levels, body.counts)
        phases, window = find_phases(backend, data, bandwidth, least)
        chosen = window.bandwidth._replace(sigma=window.bandwidth.sigma * window.cell)
        centres = typical_values(data, phases, body.clipped)
    centres = np.sort(np.append(centres, body.padding))
    if not isinstance(bandwidth, CCA):
        chosen, centres = Bandwidth(bandwidth), _resolved(centres, bandwidth)
    if labelled or len(centres) == 1:
        return centres, (centres[:-1] + centres[1:]) / 2, chosen, window
    cuts = boundaries(data, centres)
    # Padding takes a blurred edge with it, but not the strays in a phase's tail.
    ranks = data.below(cuts)
    cuts = np.where((centres[:-1] < data.low) & (ranks < least), np.minimum(cuts, data.low), cuts)
    past = (centres[1:] > data.high) & (data.total - ranks < least)
    return centres, np.where(past, np.maximum(cuts, data.high), cuts), chosen, window


def _resolved(centres: np.ndarray, sigma: float) -> np.ndarray:
    """Join the centres that a kernel of width `sigma` cannot tell apart."""
    groups = np.append(0, (np.diff(centres) > 2 * sigma).cumsum())
    return np.bincount(groups, centres) / np.bincount(groups)
