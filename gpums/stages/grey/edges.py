"""The layers of a blurred edge are no classes.

Where shapes follow the voxel grid and noise is low, blur gives the same few mixtures again and
again, and each makes a peak. Unlike real phases, they mirror each other about the midpoint, for an
edge has two sides, and they go on right up to the two phases that they mix.
"""

import numpy as np

_SMALL = 1 / 3  # of the smaller end: a layer has fewer voxels
_EVEN = 1.35  # how far the two sides may differ, as the outside of a curved edge is longer
# Places are in fractions of the way from one end to the other.
_EXACT = 0.002  # half the width of a peak with no noise
_REACH = 0.04  # half the width over which a peak is counted
_INNER = 0.25  # from here to the midpoint is the middle of the edge, and before it the rim


def without_edges(
    levels: np.ndarray, counts: np.ndarray, centres: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The classes, with the layers of each edge shared between its ends at their midpoint."""
    if len(centres) < 3:
        return centres, cuts
    running = np.concatenate([[0], counts.cumsum()])
    sizes = np.diff(running[np.concatenate([[0], levels.searchsorted(cuts, "right"), [-1]])])
    kept, new_cuts = [0], []
    while (dark := kept[-1]) < len(cuts):
        largest_layer = np.maximum.accumulate(sizes[dark + 1 : -1])
        ends = np.flatnonzero(largest_layer < _SMALL * np.minimum(sizes[dark], sizes[dark + 2 :]))
        for bright in (dark + 2 + ends[::-1]).tolist():
            if _is_edge(levels, running, centres[dark : bright + 1]):
                kept.append(bright)
                new_cuts.append((centres[dark] + centres[bright]) / 2)
                break
        else:
            kept.append(dark + 1)
            new_cuts.append(cuts[dark])
    return centres[kept], np.array(new_cuts)


def _is_edge(levels: np.ndarray, running: np.ndarray, centres: np.ndarray) -> bool:
    """Whether all that lies between the first and the last of `centres` is their edge."""
    start, span = centres[0], centres[-1] - centres[0]

    def count(low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
        first, stop = levels.searchsorted(start + span * np.array([low, high]))
        return running[stop] - running[first]

    # An edge's ends are both noisy or both clean. One clean end is padding.
    ends = np.array([0, 1])
    exact, around = count(ends - _EXACT, ends + _EXACT), count(ends - _REACH, ends + _REACH)
    if (exact > 0.8 * around).any() and (exact < 0.2 * around).any():
        return False
    places = (centres[1:-1] - start) / span
    places = places[np.abs(places - 0.5) < 0.5 - 2 * _REACH]  # clear of the ends' own peaks
    own, opposite = (count(at - _REACH, at + _REACH) for at in (places, 1 - places))
    if not len(places) or np.maximum(own, opposite).sum() > _EVEN * np.minimum(own, opposite).sum():
        return False
    # A phase at the midpoint is its own mirror image.
    middle = count(_INNER, 1 - _INNER)
    if count(0.5 - _REACH, 0.5 + _REACH) > middle * _REACH / (0.5 - _INNER):
        return False
    # Noise spreads an end both ways, so the rim is what its inner side has more than its outer.
    depths = np.linspace(0.01, _INNER, 25)
    limit = np.full_like(depths, _INNER)
    for end, inwards in ((0, 1), (1, -1)):
        inside, outside = (
            np.abs(count(end + way * depths, end + way * limit)) for way in (inwards, -inwards)
        )
        if (inside - 2 * outside).max() <= max(middle / 8, own.max() / 4):
            return False
    return True
