"""Mean shift as a scikit-learn estimator."""

from numbers import Integral
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from gpums.api.points import checked_weights, cluster, kernel_bandwidth
from gpums.backend import backend_of, is_device_array, placed_like, to_host
from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.method.bandwidth import CCA
from gpums.method.points.cells import distinct
from gpums.method.points.modes import MAX_ITER
from gpums.method.points.nearest import nearest


class MeanShift(ClusterMixin, BaseEstimator):
    """Mean shift clustering, with the bandwidth chosen by correlation comparison.

    With ``kernel="flat"`` and the same options it finds the clusters that
    `sklearn.cluster.MeanShift` finds.

    Parameters
    ----------
    bandwidth
        The Gaussian kernel's σ or the flat kernel's radius. By default, or from a `CCA`, the data
        decide.
    seeds
        Where to climb from, in place of every point.
    bin_seeding
        Climb from the occupied nodes of a grid as wide as the bandwidth.
    min_bin_freq
        The least weight that such a node needs.
    cluster_all
        If False, points farther than the bandwidth from their mode get the label -1.
    n_jobs
        Has no effect: gpums uses the cores that the process may use.
    max_iter
        The most steps that a seed takes after its first. Reaching it gives a warning.
    kernel
        "gaussian" or "flat".
    exact
        Whether to sum over every pair of points, not over cells. By default the flat kernel does.
    device
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    cluster_centers_
        The modes, the densest first.
    labels_
        Each point's row in `cluster_centers_`. Both are CuPy arrays if the points are.
    bandwidth_
        The bandwidth that was used.
    n_iter_
        The most steps that a seed took after its first.

    Examples
    --------
    >>> points = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10]]
    >>> MeanShift().fit(points).predict([[8, 8], [2, 1]])
    array([1, 0])
    """

    def __init__(
        self,
        *,
        bandwidth: CCA | float | None = None,
        seeds: ArrayLike | None = None,
        bin_seeding: bool = False,
        min_bin_freq: int = 1,
        cluster_all: bool = True,
        n_jobs: int | None = None,
        max_iter: int = MAX_ITER,
        kernel: str = "gaussian",
        exact: bool | None = None,
        device: str = "auto",
    ) -> None:
        self.bandwidth = bandwidth
        self.seeds = seeds
        self.bin_seeding = bin_seeding
        self.min_bin_freq = min_bin_freq
        self.cluster_all = cluster_all
        self.n_jobs = n_jobs
        self.max_iter = max_iter
        self.kernel = kernel
        self.exact = exact
        self.device = device

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters of `X`, whose rows count by `sample_weight`. `y` is ignored."""
        check_scalar(self.max_iter, "max_iter", Integral, min_val=0)
        check_scalar(self.min_bin_freq, "min_bin_freq", Integral, min_val=1)
        for name in ("bin_seeding", "cluster_all", "exact"):
            if (flag := getattr(self, name)) not in (True, False, None):
                raise GpumsError(f"{name} must be True or False, not {flag!r}")
        device = backend_of(X).name if self.device == "auto" and is_device_array(X) else self.device
        points = validate_data(self, _on_host(X), dtype=np.float64)
        weights = checked_weights(sample_weight, len(points))
        bandwidth = CCA() if self.bandwidth is None else self.bandwidth
        seeds = self.seeds
        if not self.exact or self.bin_seeding:
            bandwidth = kernel_bandwidth(points, bandwidth, weights, self.kernel, device)
            if seeds is None and self.bin_seeding:
                seeds = self._bin_seeds(points, weights, bandwidth)
        exact = self.kernel == "flat" if self.exact is None else self.exact
        found, self.bandwidth_ = cluster(
            points, bandwidth, weights, self.kernel, seeds, self.max_iter + 1, exact, device
        )
        centres, labels = found.modes.centres, found.labels
        self.n_iter_ = found.modes.steps - 1
        self._landmarks, self._owners = found.landmarks.copy(), found.owners
        if not self.cluster_all:
            distances = np.linalg.norm(points - centres[labels], axis=1)
            labels[distances > self.bandwidth_] = -1
        self.cluster_centers_, self.labels_ = placed_like(centres, X), placed_like(labels, X)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The cluster of the nearest mode; for the Gaussian kernel, of the nearest fitted point."""
        check_is_fitted(self)
        points = validate_data(self, _on_host(X), dtype=np.float64, reset=False)
        return placed_like(self._owners[nearest(points, self._landmarks)], X)

    def _bin_seeds(
        self, points: np.ndarray, weights: np.ndarray, width: float
    ) -> np.ndarray | None:
        nodes = distinct(np.round(points / width), weights)
        # Relative to the lightest point, so that weights that sum to 1 still give seeds.
        enough = nodes.weights >= self.min_bin_freq * min(weights[weights > 0].min(), 1)
        return None if enough.sum() == len(points) else nodes.points[enough] * width


def _on_host(array: ArrayLike) -> ArrayLike:
    return to_host(cast(Array, array)) if is_device_array(array) else array
