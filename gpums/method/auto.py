"""The default rule: find the phases, then place a boundary between each two."""

import numpy as np

from gpums.backend import Backend
from gpums.errors import GpumsError
from gpums.method.bandwidth import CCA, Bandwidth, choose_bandwidths
from gpums.method.body import SMALLEST_SHARE, Body, find_body, is_labelled, smallest_class
from gpums.method.class_count import merged, split
from gpums.method.classes import Classes
from gpums.method.distribution import Distribution
from gpums.method.phases import find_phases, spare_cuts
from gpums.method.placement import boundaries, typical_values
from gpums.method.window import Window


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
    origin, unit = _frame(levels)
    x = (levels - origin) / unit if origin or unit != 1 else levels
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
    if n_classes is not None and n_classes < len(centres):
        centres, cuts = merged(x, counts, body, centres, cuts, n_classes)
    elif n_classes is not None and n_classes > len(centres):
        feet = spare_cuts(backend, window) if window else cuts[:0]
        centres, cuts = split(x, counts, body, centres, cuts, feet, n_classes)

    # Rounding on the way back must not move a level across a threshold.
    stops = x.searchsorted(cuts, "right")
    thresholds = (cuts * unit + origin).clip(
        levels[stops - 1], np.nextafter(levels[stops], -np.inf)
    )
    modes = centres.clip(x[np.append(0, stops)], x[np.append(stops, len(x)) - 1]) * unit + origin
    return Classes(modes, thresholds, float(chosen.sigma * unit), chosen.gamma, chosen.sweep)


def _frame(levels: np.ndarray) -> tuple[float, float]:
    """An origin and a unit, both exact, in which sums neither overflow nor lose their digits."""
    low, high = float(levels[0]), float(levels[-1])
    size = max(-low, high)
    unit = 2.0**100 if size > 1e250 else 2.0**-200 if size < 1e-250 else 1.0
    return low if high - low < size / 1024 else 0.0, unit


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
    return centres, boundaries(data, centres), chosen, window


def _resolved(centres: np.ndarray, sigma: float) -> np.ndarray:
    """Join the centres that a kernel of width `sigma` cannot tell apart."""
    groups = np.append(0, (np.diff(centres) > 2 * sigma).cumsum())
    return np.bincount(groups, centres) / np.bincount(groups)
