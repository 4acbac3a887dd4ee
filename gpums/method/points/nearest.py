"""Classes as the regions around a few prototypes."""

import numpy as np

from gpums.method.points.cells import centroids, numbered

_TILE_PAIRS = 1 << 16  # stays in cache
_TREE_PAIRS = 1 << 26  # repays loading SciPy
_ROUNDING = 1e-12
_MAX_ROUNDS = 24


def nearest(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The index of the target that is nearest to each point."""
    if len(targets) > 32 * points.shape[1] and len(points) * len(targets) > _TREE_PAIRS:
        from scipy.spatial import KDTree

        return KDTree(targets).query(points)[1]
    origin = np.sort(targets, axis=0)[len(targets) // 2, :, None]
    offsets = targets - origin.T
    halves = (offsets**2).sum(1, keepdims=True) / 2
    # Ranks pick the first of the best, and run along the points, which argmax does not.
    ranks = np.arange(len(targets), 0, -1, dtype=np.min_scalar_type(len(targets)))[:, None]
    found = np.empty(len(points), np.intp)
    size = max(_TILE_PAIRS // len(targets), 64)
    for start in range(0, len(points), size):
        tile = points[start : start + size]
        scores = offsets @ np.subtract(tile.T, origin, order="C")
        scores -= halves
        top = scores.max(0)
        close = (scores >= top - _ROUNDING * np.abs(top)).view(np.uint8)
        best = len(targets) - (close * ranks).max(0)
        # The product is quick, but it cannot tell close targets apart far from the origin.
        if np.count_nonzero(close) > len(tile):
            unsure = np.flatnonzero(close.sum(0) > 1)
            squares = np.zeros((len(unsure), len(targets)))
            for own, theirs in zip(tile[unsure].T, targets.T, strict=True):
                squares += (own[:, None] - theirs) ** 2
            best[unsure] = squares.argmin(1)
        found[start : start + size] = best
    return found


def prototypes(
    points: np.ndarray, weights: np.ndarray, classes: np.ndarray, tolerance: float, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Prototypes and their classes, such that the nearest one gives a point its class.

    Each class starts with its mean. More are added, up to about `limit`, while the weight that
    goes from one class to another exceeds `tolerance` times the lighter of the two.
    """
    sizes, groups = np.bincount(classes, weights), classes
    for _ in range(_MAX_ROUNDS):
        found = centroids(points, weights, groups).points
        owners = np.empty(len(found), np.intp)
        owners[groups] = classes
        closest = nearest(points, found)
        wrong = np.flatnonzero(owners[closest] != classes)
        mine, theirs = classes[wrong], owners[closest[wrong]]
        pair = np.unique(mine * len(sizes) + theirs, return_inverse=True)[1]
        lost = np.bincount(pair, weights[wrong])[pair]
        grave = lost > tolerance * np.minimum(sizes[mine], sizes[theirs])
        if not grave.any() or len(found) >= limit:
            break
        closest[wrong] = groups[wrong]
        closest[wrong[grave]] = len(found) + pair[grave]
        groups = numbered(closest)
    return found, owners
