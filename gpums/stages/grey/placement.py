"""Place the boundary between two phases so that their volumes come out right."""

import numpy as np

from gpums.stages.grey.distribution import Distribution
from gpums.stages.grey.phases import Phase

_STEPS = 128  # probes between two centres
_PROBES = np.linspace(0, 1, _STEPS + 1)
_REACH = 4 / _STEPS  # the density at a probe is counted this far each way
FLOOR = 1.5  # a valley's floor is where the density is within this factor of its lowest
LEAN = 0.25  # of the difference in spread: it cancels the shrinking of blurred blobs
# The density at a shoulder's last tenth over that at its median: an exponential tail, a plateau.
_TAIL, _LEVEL = 1 / 5, 2 / 3
_SHOULDER_RANKS = np.array([0.45, 0.5, 0.55, 0.85, 0.9, 0.95])  # from the foot outwards


def typical_values(data: Distribution, phases: list[Phase], clipped: tuple[int, int]) -> np.ndarray:
    """Each phase's mode or, where it has none, its median.

    A shoulder that stays level up to a cliff is the blurred edge of objects too thin to make a
    peak, and their true value is at the cliff.
    """
    values = np.array([phase.mode for phase in phases], float)
    for index, phase in enumerate(phases):
        if phase.mode is not None:
            continue
        darkest, brightest = index == 0, index == len(phases) - 1
        low, high = data.below([phase.low, phase.high]).tolist()
        low, high = low - darkest * clipped[0], high + brightest * clipped[1]
        foot, end = (high, low) if darkest else (low, high)
        at = data.value_at(foot + (end - foot) * _SHOULDER_RANKS).tolist()
        falls_to = abs(at[2] - at[0]) / max(abs(at[5] - at[3]), 1e-300)
        level = min(max((falls_to - _TAIL) / (_LEVEL - _TAIL), 0), 1) * (darkest != brightest)
        values[index] = at[1] + level * (at[4] - at[1])
    return values


def boundaries(data: Distribution, centres: np.ndarray) -> np.ndarray:
    """For each two centres, the point on the valley's floor that is nearest to halfway.

    A blurred edge is halfway at the true edge, and makes a wide floor that holds that point. Sharp
    phases of unequal spread make a narrow floor, which is where fewest voxels are wrong.
    """
    lows, spans = centres[:-1, None], (centres[1:] - centres[:-1])[:, None]
    probes, reach = lows + spans * _PROBES, spans * _REACH
    # Where the data end the density seems to fall, which is a valley only on the way to padding.
    dark_padding, bright_padding = centres[:-1] < data.low, centres[1:] > data.high
    inside = np.where(
        (dark_padding | bright_padding)[:, None],
        probes,
        np.minimum(np.maximum(probes, data.low + reach), data.high - reach),
    )
    density = data.below(inside + reach) - data.below(inside - reach)
    rims = np.minimum(
        np.where(dark_padding, np.inf, density[:, : _STEPS // 8].max(1)),
        np.where(bright_padding, np.inf, density[:, -_STEPS // 8 :].max(1)),
    )
    lowest = density.min(1)
    depth = np.maximum(1 - lowest / np.maximum(rims, 1), 1e-9)  # no valley, no constraint
    excess = density - ((FLOOR * lowest + 2) / depth)[:, None]
    aims = _halfway(data, centres)
    steps = [_nearest_on_floor(row, aim) for row, aim in zip(excess, aims.tolist(), strict=True)]
    return lows[:, 0] + spans[:, 0] * steps / _STEPS


def _halfway(data: Distribution, centres: np.ndarray) -> np.ndarray:
    """In steps from each centre: the midpoint, leaning towards the tighter phase."""
    lows, highs = centres[:-1], centres[1:]
    ranks = data.below(np.array([lows, (lows + highs) / 2, highs]))
    inner = data.value_at((ranks[:-1] + ranks[1:]) / 2)
    spreads = np.array([inner[0] - lows, highs - inner[1]]) / np.maximum(highs - lows, 1e-300)
    spreads = np.where(ranks[1:] - ranks[:-1] >= 1, np.minimum(np.maximum(spreads, 0), 0.5), 0)
    return _STEPS * (0.5 + LEAN * (spreads[0] - spreads[1]))


def _nearest_on_floor(excess: np.ndarray, aim: float) -> float:
    """The place nearest to `aim` where `excess`, read between the probes too, is not positive."""
    step, fraction = divmod(aim, 1)
    before, after = excess[int(step) : int(step) + 2].tolist()
    if before + fraction * (after - before) <= 0:
        return aim
    above = excess > 0
    edges = np.flatnonzero(above[1:] != above[:-1])
    crossings = edges + excess[edges] / (excess[edges] - excess[edges + 1])
    return float(crossings[np.abs(crossings - aim).argmin()])
