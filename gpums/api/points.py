"""Mean shift and its bandwidth on weighted points in any number of dimensions."""

import math
import warnings
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpums.backend import Backend, placed_like, select_backend, to_host
from gpums.base.arrays import MemoryArray
from gpums.base.errors import GpumsError, GpumsWarning
from gpums.blocks.inputs import as_array
from gpums.method.bandwidth import CCA, check_bandwidth, is_positive
from gpums.method.points.clusters import Clusters, choose_bandwidth, find_clusters, flat_radius
from gpums.method.points.modes import MAX_ITER
from gpums.method.points.nearest import nearest

MAX_EXACT_PAIRS = 1 << 44  # about four million points, each of them a seed
_GPU_PAIRS = 1 << 30  # repays starting CUDA
_DEFAULT_CCA = CCA()
_SAFE_EXPONENT = 200  # squares of numbers between 2⁻²⁰⁰ and 2²⁰⁰ are far from float64's limits


def estimate_bandwidth(
    points: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    cca: CCA = _DEFAULT_CCA,
    exact: bool = False,
    device: str = "auto",
) -> float:
    """The Gaussian kernel's σ that correlation comparison chooses.

    Parameters
    ----------
    points
        An array of shape (n, dimensions), or (n,) for one dimension.
    weights
        How much each point counts, such as the counts of a histogram.
    cca
        Where the sweep of γ starts, its step, and the correlation at which it stops.
    exact
        Sum over every pair of points. By default more than 5,000 are pooled into cells first.
    device
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    float
        σ = √(β / 2γ) in the points' units. Identical points count as β = 1.

    Examples
    --------
    >>> round(estimate_bandwidth([0, 10], weights=[3, 3]), 3)
    1.581
    """
    if not isinstance(cca, CCA):
        raise GpumsError(f"cca must be a gpums.CCA, not {cca!r}")
    cloud = _Cloud.of(points, weights)
    backend = _backend(device, points, len(cloud.points) ** 2 * exact)
    with backend.active():
        return cloud.bandwidth(backend, cca, exact)


def mean_shift(
    points: ArrayLike,
    bandwidth: CCA | float = _DEFAULT_CCA,
    *,
    weights: ArrayLike | None = None,
    kernel: str = "gaussian",
    seeds: ArrayLike | None = None,
    max_iter: int = MAX_ITER,
    exact: bool = False,
    device: str = "auto",
) -> tuple[MemoryArray, MemoryArray]:
    """Cluster points by the modes of their density.

    Parameters
    ----------
    points
        An array of shape (n, dimensions), or (n,) for one dimension.
    bandwidth
        A `CCA`, or the Gaussian kernel's σ, or the flat kernel's radius. From CCA the radius is
        σ √(d + 2), where d counts the dimensions that nearby points fill.
    weights
        How much each point counts.
    kernel
        With "gaussian" a point joins the mode that it climbs to. With "flat", as in
        scikit-learn, it joins the nearest mode.
    seeds
        Where to climb from, in place of every point. Points then join the nearest mode.
    max_iter
        The most steps that a seed takes. Reaching it gives a warning.
    exact
        Sum over every pair of points. By default more than 5,000 are pooled into cells first.
    device
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    centers
        The modes, of shape (clusters, dimensions), the densest first.
    labels
        Each point's row in `centers`. Both are CuPy arrays if the points are.

    Examples
    --------
    >>> centers, labels = mean_shift([[0, 0], [0, 1], [1, 0], [9, 9], [9, 10]], bandwidth=2)
    >>> centers.round(1), labels
    (array([[0.3, 0.3],
           [9. , 9.5]]), array([0, 0, 0, 1, 1]))
    """
    clusters, _ = cluster(points, bandwidth, weights, kernel, seeds, max_iter, exact, device)
    return placed_like(clusters.modes.centres, points), placed_like(clusters.labels, points)


def cluster(
    points: ArrayLike,
    bandwidth: CCA | float,
    weights: ArrayLike | None,
    kernel: str,
    seeds: ArrayLike | None,
    max_iter: int,
    exact: bool,
    device: str,
) -> tuple[Clusters, float]:
    """All that `mean_shift` finds, on the host, and the bandwidth that it used."""
    _check_climb(kernel, max_iter)
    cloud = _Cloud.of(points, weights)
    count, dimensions = cloud.points.shape
    if seeds is not None:
        seeds = _table(seeds, "seeds")[0] / cloud.unit
        if seeds.shape[1] != dimensions:
            raise GpumsError(f"the seeds have {seeds.shape[1]} dimensions, the points {dimensions}")
    climbers = count if seeds is None or isinstance(bandwidth, CCA) else len(seeds)
    backend = _backend(device, points, count * climbers * exact)
    with backend.active():
        chosen = cloud.bandwidth(backend, bandwidth, exact, kernel)
        within = min(max(chosen / cloud.unit, 2.0**-300), 2.0**300)
        found = find_clusters(
            backend,
            *cloud.counted,
            within,
            kernel=kernel,
            seeds=seeds,
            max_iter=max_iter,
            exact=exact,
        )
    if not len(found.modes.centres):
        raise GpumsError(f"no seed has a point within reach of the bandwidth {chosen:g}")
    if unfinished := found.modes.unfinished:
        message = f"{unfinished:,} seeds were still moving at the iteration cap; raise max_iter"
        warnings.warn(message, GpumsWarning, stacklevel=3)
    labels = found.labels
    if len(labels) < count:
        labels, idle = np.empty(count, np.intp), cloud.weights == 0
        labels[~idle] = found.labels
        labels[idle] = found.owners[nearest(cloud.points[idle], found.landmarks)]
    modes = found.modes._replace(centres=found.modes.centres * cloud.unit)
    return Clusters(modes, labels, found.landmarks * cloud.unit, found.owners), chosen


def kernel_bandwidth(
    points: ArrayLike,
    bandwidth: CCA | float,
    weights: ArrayLike | None,
    kernel: str,
    device: str,
) -> float:
    """The number that `bandwidth` comes to for this kernel."""
    backend = select_backend(device, points)
    with backend.active():
        return _Cloud.of(points, weights).bandwidth(backend, bandwidth, False, kernel)


class _Cloud(NamedTuple):
    points: np.ndarray  # in `unit`, a power of two
    weights: np.ndarray
    unit: float

    @classmethod
    def of(cls, points: ArrayLike, weights: ArrayLike | None) -> "_Cloud":
        table, size = _table(points, "points")
        unit = _unit(size)
        weights = checked_weights(weights, len(table))
        return cls(table if unit == 1 else table / unit, weights / _unit(weights.max()), unit)

    @property
    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        if self.weights.all():
            return self.points, self.weights
        return self.points[self.weights > 0], self.weights[self.weights > 0]

    def bandwidth(
        self, backend: Backend, bandwidth: CCA | float, exact: bool, kernel: str = "gaussian"
    ) -> float:
        check_bandwidth(bandwidth)
        if not isinstance(bandwidth, CCA):
            return float(bandwidth)
        sigma = choose_bandwidth(backend, *self.counted, bandwidth, exact=exact, ahead=0).sigma
        return self.unit * (flat_radius(*self.counted, sigma) if kernel == "flat" else sigma)


def checked_weights(weights: ArrayLike | None, count: int) -> np.ndarray:
    """A weight for each of `count` points, on the host. One number serves for all."""
    weights = to_host(as_array(1 if weights is None else weights, "weights")).astype(float)
    if weights.shape not in ((), (count,)):
        raise GpumsError(f"{count} points need as many weights, not shape {weights.shape}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise GpumsError("the weights must be finite and not negative")
    if not weights.any():
        raise GpumsError("every weight is zero; at least one must be positive")
    return weights if weights.ndim else np.full(count, weights)


def _table(points: ArrayLike, name: str) -> tuple[np.ndarray, float]:
    """Checked points with contiguous columns, and their largest magnitude."""
    if np.ma.is_masked(points):
        raise GpumsError(f"some of the {name} are masked; leave those rows out")
    points = to_host(as_array(points, f"array of {name}"))
    if points.ndim not in (1, 2) or not points.size:
        raise GpumsError(
            f"the {name} must have shape (n,) or (n, dimensions) and not be empty, not "
            f"{points.shape}; for an image, use gpums.segment or reshape it"
        )
    table = np.asfortranarray(points.reshape(len(points), -1), float)
    if not math.isfinite(size := np.maximum(table.max(), -table.min())):
        raise GpumsError(f"the {name} hold NaN or infinity; leave those rows out")
    return table, size


def _unit(size: float) -> float:
    exponent = math.frexp(size)[1] - 1
    return 1.0 if abs(exponent) < _SAFE_EXPONENT else math.ldexp(1, exponent)


def _check_climb(kernel: object, max_iter: object) -> None:
    if not isinstance(kernel, str) or kernel not in ("gaussian", "flat"):
        raise GpumsError(f"kernel must be 'gaussian' or 'flat', not {kernel!r}")
    if not isinstance(max_iter, Integral) or not is_positive(max_iter):
        raise GpumsError(f"max_iter must be a whole number from 1 up, not {max_iter!r}")


def _backend(device: str, points: ArrayLike, exact_pairs: int) -> Backend:
    if exact_pairs > MAX_EXACT_PAIRS:
        raise GpumsError(
            f"the exact form would sum {exact_pairs:.1e} pairs a step, past the limit of "
            f"{MAX_EXACT_PAIRS:.1e}; use exact=False or fewer seeds"
        )
    return select_backend(device, points, heavy=exact_pairs >= _GPU_PAIRS)
