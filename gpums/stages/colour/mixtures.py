"""Blurred edges are no class.

Along straight edges, blur gives the same few mixtures again and again, and each looks like a small
phase. It lies between two larger ones, though, and unlike a real phase it is not alone there:
an edge has two sides, so the opposite mixture is as common.
"""

import numpy as np

from gpums.method.points.cells import numbered
from gpums.stages.colour.separation import members

_SMALL = 0.15  # of the smaller end: a mixture has fewer points
_TUBE = 2.5  # times the ends' median distance from the line between them
# In that line's length: what rounding moves a colour by, and the widest end that is one phase.
_ROUNDING, _WIDEST = 0.04, 0.3
_COMPANY = 0.5  # the other points in the tube, for each of the candidate's
_EVEN = 3  # how far the counts of opposite mixtures may differ
_JUDGED_POINTS = 512  # of a class, for its medians


def without_mixtures(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`classes`, with each mixture's points given to the nearer of the phases that it mixes."""
    groups = members(classes)
    sizes = np.array([len(own) for own in groups])
    few = [points[own[:: -(-len(own) // _JUDGED_POINTS)]] for own in groups]
    centres = np.array([np.median(own, axis=0) for own in few])
    unmixed, phases = classes.copy(), np.zeros(len(groups), bool)
    for candidate in np.argsort(-sizes, kind="stable"):
        larger = np.flatnonzero(phases & (sizes[candidate] < _SMALL * sizes))
        ends = larger[_ends_around(centres[candidate], centres[larger])]
        judged = ~phases  # other phases on the way are no company
        judged[ends] = True
        if len(ends) and _is_mixture(
            points, judged[classes], centres[candidate], centres[ends], [few[e] for e in ends]
        ):
            own = groups[candidate]
            shares, _ = _on_line(points[own], centres[ends])
            unmixed[own] = ends[(shares > 0.5).astype(int)]
        else:
            phases[candidate] = True
    return numbered(unmixed)


def _ends_around(centre: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The two of `others` between which the way through `centre` is straightest, or none."""
    if len(others) < 2:
        return np.zeros(0, int)
    offsets = others - centre
    offsets /= np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-300)
    cosines = offsets @ offsets.T
    return np.array(divmod(cosines.argmin(), len(others)) if cosines.min() < 0 else (), int)


def _on_line(points: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far along the line between `ends` each point is, and how far off it, in its length."""
    line = ends[1] - ends[0]
    offsets = np.subtract(points.T, ends[0, :, None], order="C")
    shares = line @ offsets / (line @ line)
    return shares, np.sqrt(((offsets**2).sum(0) / (line @ line) - shares**2).clip(min=0))


def _is_mixture(
    points: np.ndarray,
    judged: np.ndarray,
    centre: np.ndarray,
    ends: np.ndarray,
    at_ends: list[np.ndarray],
) -> bool:
    placed = [_on_line(own, ends) for own in at_ends]
    tube = max(_TUBE * max(np.median(off) for _, off in placed), _ROUNDING)
    # The outer halves of the ends hold no mixtures, so they show the noise along the line.
    outer = [np.quantile(placed[0][0], 0.16), 1 - np.quantile(placed[1][0], 0.84)]
    blur = max(-3 * min(outer), _ROUNDING / 2)
    (place,), (aside,) = _on_line(centre[None], ends)
    if blur > _WIDEST or aside > tube:
        return False
    shares, off = _on_line(points, ends)
    between = shares[judged & (off <= tube) & (shares > blur) & (shares < 1 - blur)]
    own = np.count_nonzero(np.abs(between - place) <= blur)
    mirrored = np.count_nonzero(np.abs(between - (1 - place)) <= blur)
    return bool(len(between) - own > _COMPANY * own and own / _EVEN <= mirrored <= own * _EVEN)
