"""Tell groups of points apart by the valley between them along one direction.

A density in many dimensions is too sparsely sampled to judge a valley in; a projection is not.
Points are (n, dimensions). `grain` is (dimensions, dimensions): the data's rounding step along a
direction u is √(u·grain·u).
"""

from typing import NamedTuple

import numpy as np

_BINS = 192
_WIDTHS = (3.0, 6.0, 12.0)  # of the smoothing, in bins; less would make clipping look like a class
_STEPS_A_WIDTH = 1.5  # at least: hides the comb that rounding, or JPEG's colour transform, leaves
_NEIGHBOURS = 4
# The density in a valley that parts two classes, as a share of the lower peak.
_SHALLOW = 0.9  # where mean shift has found two modes
_DEEP = 0.3  # within a class that is too narrow for mean shift to look into
_EMPTY = 0.06  # anywhere: a photograph's broad classes are full of lesser dips
_NARROW = 2.0  # such a class's root mean square radius, in σ


class Valley(NamedTuple):
    depth: float  # its density, as a share of the lower peak beside it; infinite if there is none
    direction: np.ndarray
    cut: float

    def parts(self, points: np.ndarray, own: np.ndarray) -> list[np.ndarray]:
        """The indices `own` of the `points` on each side, unless a side is empty."""
        above = points @ self.direction > self.cut
        return [own[~above], own[above]] if above.any() and not above.all() else []


def covariance(points: np.ndarray) -> np.ndarray:
    offsets = _offsets(points)
    return offsets @ offsets.T / len(points)


def _offsets(points: np.ndarray) -> np.ndarray:
    """From the mean, as (dimensions, n)."""
    return np.subtract(points.T, mean(points)[:, None], order="C")


def mean(points: np.ndarray) -> np.ndarray:
    return np.ones(len(points)) @ points / len(points)  # far quicker than along a short axis


def whitening(scatter: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """Columns along which `scatter` is 1, the widest first, but never finer than the grain."""
    scatter = scatter + grain / 12
    variances, axes = np.linalg.eigh(scatter)
    return (axes / np.sqrt(variances.clip(min=1e-12 * variances[-1] or 1)))[:, ::-1]


def members(classes: np.ndarray) -> list[np.ndarray]:
    order = classes.astype(np.min_scalar_type(classes.max())).argsort(kind="stable")
    return np.split(order, np.bincount(classes).cumsum()[:-1])


def separated(
    points: np.ndarray, classes: np.ndarray, grain: np.ndarray, least: int, sigma: float
) -> np.ndarray:
    """`classes`, each cut again and again at the valleys that a kernel of `sigma` hides."""
    pending, classes, count = members(classes), classes.copy(), 0
    while pending:
        own = pending.pop()
        group = points.take(own, 0)
        if len(own) >= 2 * least:
            valley = _deepest(group, _telling_directions(group, grain), grain, least)
            narrow = np.trace(covariance(group)) < (_NARROW * sigma) ** 2
            if valley.depth <= (_DEEP if narrow else _EMPTY) and (
                parts := valley.parts(group, own)
            ):
                pending += parts
                continue
        classes[own], count = count, count + 1
    return classes


def joined(points: np.ndarray, classes: np.ndarray, grain: np.ndarray, least: int) -> np.ndarray:
    """`classes`, with neighbours joined where no valley lies between them.

    Across a deep valley, the boundary moves to its lowest point.
    """
    groups = dict(enumerate(members(classes)))
    centres = {key: mean(points.take(own, 0)) for key, own in groups.items()}
    valleys: dict[tuple[int, int], Valley] = {}
    fresh = len(groups)
    while pairs := [pair for pair in _neighbours(centres) if pair not in valleys]:
        for a, b in pairs:
            if a not in groups or b not in groups or (a, b) in valleys:
                continue
            valley = _between(points.take(groups[a], 0), points.take(groups[b], 0), grain, least)
            if valley.depth <= _SHALLOW:
                valleys[a, b] = valley
                continue
            groups[fresh] = np.concatenate([groups.pop(a), groups.pop(b)])
            del centres[a], centres[b]
            centres[fresh], fresh = mean(points.take(groups[fresh], 0)), fresh + 1
    for (a, b), valley in reversed(valleys.items()):
        if a in groups and b in groups and valley.depth <= _DEEP:
            both = np.concatenate([groups[a], groups[b]])
            groups[a], groups[b] = valley.parts(points.take(both, 0), both) or (
                groups[a],
                groups[b],
            )
    classes = np.empty_like(classes)
    for number, own in enumerate(groups.values()):
        classes[own] = number
    return classes


def _neighbours(centres: dict[int, np.ndarray]) -> list[tuple[int, int]]:
    """Each centre with its nearest few, the closest pairs first."""
    keys, places = np.array(list(centres)), np.array(list(centres.values()))
    squares = ((places[:, None] - places) ** 2).sum(2)
    np.fill_diagonal(squares, -1)
    others = squares.argsort(1)[:, 1 : 1 + _NEIGHBOURS]
    pairs = np.column_stack([np.repeat(np.arange(len(keys)), others.shape[1]), others.ravel()])
    pairs = np.sort(keys[pairs[squares[tuple(pairs.T)].argsort(kind="stable")]], axis=1)
    return [(a, b) for a, b in pairs.tolist()]


def _telling_directions(points: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """Columns along which a mixture tends to show: its extremes of variance and of kurtosis."""
    offsets = _offsets(points)
    white = whitening(offsets @ offsets.T / len(points), grain)
    z = white.T @ offsets
    axes = rotated = np.linalg.eigh(z * (z**2).sum(0) @ z.T)[1]
    few = z[:, :: len(points) // 4096 + 1]
    for _ in range(6):  # FastICA, for a crowd of phases, whose kurtosis is alike along those axes
        along = rotated.T @ few
        rotated = np.linalg.qr(few @ (along * along * along).T / few.shape[1] - 3 * rotated)[0]
    return white @ np.column_stack([np.eye(len(z)), axes, rotated])


def _between(first: np.ndarray, second: np.ndarray, grain: np.ndarray, least: int) -> Valley:
    """The valley along Fisher's direction, which leads from `first` to `second`."""
    ends = np.array([mean(first), mean(second)])
    white = whitening(covariance(first) + covariance(second), grain)
    direction = white @ ((ends[1] - ends[0]) @ white)
    low, high = ends @ direction
    span = np.array([[low - (high - low) / 2], [high + (high - low) / 2]])
    return _deepest(np.vstack([first, second]), direction[:, None], grain, least, span)


def _deepest(
    points: np.ndarray,
    directions: np.ndarray,
    grain: np.ndarray,
    least: int,
    span: np.ndarray | None = None,
) -> Valley:
    """The deepest valley that chance does not explain, with `least` points on each side.

    With a `span`, only its middle half is searched.
    """
    along = directions.T @ points.T
    low, high = _ranges(along, least) if span is None else span
    widths = np.where(high > low, high - low, 1) / (_BINS - 2)
    counts = np.array([_histogram(*row) for row in zip(along, low, widths, strict=True)])
    below = counts.cumsum(1)
    allowed = (below >= least) & (len(points) - below >= least)
    if span is not None:
        allowed[:, : _BINS // 4] = allowed[:, -_BINS // 4 :] = False
        counts[:, [0, -1]] = 0
    # Along a direction in which the points do not vary, float64's own rounding makes a comb.
    rounding = 1e-15 * (np.abs(points[0]) @ np.abs(directions))
    steps = (np.sqrt(((grain @ directions) * directions).sum(0).clip(min=0)) + rounding) / widths
    sigmas = np.maximum(_WIDTHS, _STEPS_A_WIDTH * steps[:, None])
    kernels = np.exp(-0.5 * (np.arange(1 - _BINS, _BINS) / sigmas[..., None]).clip(-30, 30) ** 2)
    density = np.array(
        [
            [np.convolve(k, row, "valid") for k in own]
            for own, row in zip(kernels, counts, strict=True)
        ]
    )
    peaks = np.minimum(
        np.maximum.accumulate(density, 2), np.maximum.accumulate(density[..., ::-1], 2)[..., ::-1]
    )
    # Such a sum of Gaussians over random points has a variance of its mean over √2.
    errors = (peaks - density) / np.sqrt((peaks + density) / 2**0.5 + 1e-9)
    sure = allowed[:, None] & (errors >= (4 if span is None else 3))  # a wider search needs more
    depths = np.where(sure, (density + 1) / (peaks + 1), np.inf)
    row, _, place = np.unravel_index(depths.argmin(), depths.shape)
    return Valley(float(depths.min()), directions[:, row], float(low[row] + place * widths[row]))


def _ranges(along: np.ndarray, least: int) -> np.ndarray:
    """Each row's lowest and highest value, but for strays that are too few to be a class."""
    ends = []
    for row in along:
        row = np.partition(row, least // 2)  # one place a call, which NumPy vectorises
        low = row[least // 2]
        row.partition(-1 - least // 2)
        ends.append((low, row[-1 - least // 2]))
    return np.array(ends).T


def _histogram(values: np.ndarray, low: float, width: float) -> np.ndarray:
    """The first and the last bin hold all that lies beyond."""
    bins = values - (low - width)
    bins *= 1 / width
    return np.bincount(bins.clip(0, _BINS - 1, out=bins).astype(np.intp), minlength=_BINS)
