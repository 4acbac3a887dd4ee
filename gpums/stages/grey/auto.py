"""The default rule: from a histogram to its phases, and a boundary between each two."""

import numpy as np

from gpums.backend import Backend
from gpums.base.errors import GpumsError
from gpums.method.bandwidth import CCA, Bandwidth, choose_bandwidths
from gpums.stages.grey.class_count import merged, split
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.density import Density
from gpums.stages.grey.inliers import SMALLEST_SHARE, Inliers, find_inliers
from gpums.stages.grey.phases import find_phases
from gpums.stages.grey.placement import boundaries

_TINY = 1e-240


def find_classes(
    backend: Backend,
    levels: np.ndarray,
    counts: np.ndarray,
    bandwidth: CCA | float,
    n_classes: int | None,
    share: float = SMALLEST_SHARE,
) -> Classes:
    """The classes of a histogram whose `levels` ascend and are all occupied.

    A class needs `share` of the voxels, and a dozen at least.
    """
    if n_classes is not None and n_classes > len(levels):
        raise GpumsError(
            f"cannot make {n_classes} classes: the data have only {len(levels)} distinct grey "
            f"level{'s' * (len(levels) > 1)}"
        )
    unit = safe_unit(levels[0], levels[-1])
    x = in_units(levels, unit)
    # Exact for levels that are close together far from zero, whose digits it keeps.
    origin = x[0] if x[-1] - x[0] < abs(x[0]) / 1024 else 0.0
    x = x - origin if origin else x
    if not isinstance(bandwidth, CCA):
        bandwidth = float(bandwidth) / unit
    inliers = find_inliers(x, counts, share)
    centres, cuts, chosen, density = _natural(backend, inliers, bandwidth)
    if len(centres) == 1 and (n_classes or 1) > 1:
        # The caller knows that there is more, so a phase may be as rare as it likes.
        rare = find_inliers(x, counts, 0)
        if len((found := _natural(backend, rare, bandwidth))[0]) > 1:
            inliers, (centres, cuts, chosen, density) = rare, found

    stops = [0, *x.searchsorted(cuts, "right").tolist(), len(x)]
    if len(set(stops)) < len(stops):
        filled = np.flatnonzero(np.diff(stops))
        centres, cuts = centres[filled], cuts[filled[:-1]]
    if n_classes is not None and n_classes < len(centres):
        centres, cuts = merged(x, counts, centres, cuts, n_classes)
    elif n_classes is not None and n_classes > len(centres):
        centres, cuts = split(x, inliers, density, centres, cuts, n_classes)

    # Rounding on the way back must not move a level across a threshold, or a mode out of its class.
    edges = np.array([0, *x.searchsorted(cuts, "right").tolist(), len(x)])
    darkest, brightest = levels[edges[:-1]], levels[edges[1:] - 1]
    below = np.nextafter(darkest[1:], -np.inf)
    thresholds = np.minimum(np.maximum((cuts + origin) * unit, brightest[:-1]), below)
    modes = np.minimum(np.maximum((centres + origin) * unit, darkest), brightest)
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
    backend: Backend, inliers: Inliers, bandwidth: CCA | float
) -> tuple[np.ndarray, np.ndarray, Bandwidth, Density | None]:
    """The centres of the classes that the data show, and the cuts between them."""
    levels, density = inliers.levels, None
    if inliers.labelled or len(levels) == 1:
        found = levels.tolist()
        (chosen,) = choose_bandwidths(
            backend, levels[None, :, None], inliers.counts[None], bandwidth
        )
    else:
        found, density = find_phases(backend, inliers, bandwidth)
        found = [min(max(value, levels[0]), levels[-1]) for value in found]
        chosen = density.bandwidth._replace(sigma=density.bandwidth.sigma * density.cell)
    centres = np.array(sorted([*found, *inliers.padding]))
    if not isinstance(bandwidth, CCA):
        # Join the centres that a kernel of this width cannot tell apart.
        groups = np.append(0, (np.diff(centres) > 2 * bandwidth).cumsum())
        chosen, centres = Bandwidth(bandwidth), np.bincount(groups, centres) / np.bincount(groups)
    if density is None or len(centres) == 1:
        return centres, (centres[:-1] + centres[1:]) / 2, chosen, density
    return centres, np.array(boundaries(inliers, centres.tolist())), chosen, density
